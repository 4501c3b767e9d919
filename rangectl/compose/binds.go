package compose

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/compose-spec/compose-go/v2/types"
)

// SingleFile is the name that a copy of one file has in its volume.
const SingleFile = "file"

// Copy is what a volume starts with. It gets to the engine as an image, since the engine opens no path for a user.
type Copy struct {
	Image string
	// Path is a file or a folder. Without it there is one file, with the rest of the fields.
	Path     string
	Content  string
	Mode     int64
	UID, GID int
}

// machineParts cannot be copied: they are of use only as the real thing.
var machineParts = []string{"/proc", "/sys", "/dev", "/var/lib/docker", "/run/docker.sock", "/var/run/docker.sock", "/tmp/.X11-unix"}

func within(folder, path string) (subpath string, ok bool) {
	subpath, err := filepath.Rel(folder, path)
	return subpath, err == nil && filepath.IsLocal(subpath)
}

// bind returns the volume that stands for a path of the machine, and where in it that is.
func (m *mounter) bind(at string, v types.ServiceVolumeConfig) (volume, subpath string) {
	source := filepath.Clean(v.Source)
	info, err := os.Stat(source)
	special := err == nil && !info.IsDir() && !info.Mode().IsRegular()
	switch {
	case special || source == "/" || slices.ContainsFunc(machineParts, func(part string) bool { _, ok := within(part, source); return ok }):
		m.refuse(true, at, "access to the machine's "+source)
	case errors.Is(err, fs.ErrNotExist) && (v.Bind == nil || bool(v.Bind.CreateHostPath)):
		m.warnf(at, "missing-source", "%s does not exist, so an empty folder is mounted", source)
	case err != nil:
		m.errorf(at, "missing-source", "%v", err)
	default:
		// What is written through one mount must show in another that contains it.
		root := source
		for _, other := range m.binds {
			if _, inside := within(filepath.Clean(other.Source), root); inside && m.written(filepath.Clean(other.Source)) {
				root = filepath.Clean(other.Source)
			}
		}
		if subpath, _ = within(root, source); root == source && !info.IsDir() {
			subpath = SingleFile
		}
		return m.copy(filepath.Base(root), Copy{Path: root}), subpath
	}
	volume, _ = m.volume("path "+source, filepath.Base(source))
	return volume, ""
}

// written reports whether any service can write to any part of a folder.
func (m *mounter) written(folder string) bool {
	return slices.ContainsFunc(m.binds, func(v types.ServiceVolumeConfig) bool {
		_, inside := within(folder, filepath.Clean(v.Source))
		return inside && !v.ReadOnly
	})
}

func (m *mounter) copy(like string, c Copy) string {
	name, isNew := m.volume(fmt.Sprintf("copy %#v", c), like)
	if isNew {
		c.Image = m.tag(name, c)
		m.Plan.Volumes[len(m.Plan.Volumes)-1].Image, m.Copies = c.Image, append(m.Copies, c)
	}
	return name
}
