package supply

import (
	"archive/tar"
	"cmp"
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	agent "ranges/agent/api"
	"ranges/rangectl/api"
	"ranges/rangectl/client"
	"ranges/rangectl/compose"
)

// The most of one bind mount, since every sample gets a copy.
const (
	maxBytes = 2 << 30
	maxFiles = 500_000
)

func send(ctx context.Context, c *client.Client, content compose.Copy) error {
	entries, err := list(content)
	if err != nil {
		return api.Refusef("copy the bind mount %s: %v", content.Path, err)
	}
	archive, w := io.Pipe()
	defer archive.Close()
	go func() { w.CloseWithError(pack(w, entries)) }()
	if err := c.ImportImage(ctx, content.Image, archive, func(string) {}); err != nil {
		return fmt.Errorf("copy %s: %w", cmp.Or(content.Path, "a config"), err)
	}
	return nil
}

type entry struct {
	*tar.Header
	// A file's content is at path, if it has one.
	path, content string
}

// list looks at everything before anything is read, so that too much is refused quickly.
func list(c compose.Copy) ([]entry, error) {
	top := entry{Header: &tar.Header{Typeflag: tar.TypeDir, Name: agent.VolumeFolder, Mode: 0o755}}
	single := path.Join(agent.VolumeFolder, compose.SingleFile)
	if c.Path == "" {
		return []entry{top, {Header: &tar.Header{Name: single, Mode: c.Mode, Uid: c.UID, Gid: c.GID, Size: int64(len(c.Content))}, content: c.Content}}, nil
	}
	root, err := filepath.EvalSymlinks(c.Path)
	if err != nil {
		return nil, err
	}
	var entries []entry
	var size int64
	err = filepath.Walk(root, func(file string, info fs.FileInfo, err error) error {
		// A socket or a pipe would lead nowhere.
		if err != nil || info.Mode().Type()&^(fs.ModeDir|fs.ModeSymlink) != 0 {
			return err
		}
		target, _ := os.Readlink(file)
		header, err := tar.FileInfoHeader(nameless{info}, target)
		if err != nil {
			return err
		}
		if header.Name = agent.VolumeFolder + strings.TrimPrefix(file, root); file == root && !info.IsDir() {
			entries, header.Name = append(entries, top), single
		}
		if entries, size = append(entries, entry{Header: header, path: file}), size+header.Size; size > maxBytes || len(entries) > maxFiles {
			return fmt.Errorf("it is larger than %d GiB or %d files; put it in the image instead", maxBytes>>30, maxFiles)
		}
		return nil
	})
	return entries, err
}

// nameless keeps owners as numbers, which is all that they are to a guest.
type nameless struct{ fs.FileInfo }

func (nameless) Uname() (string, error) { return "", nil }
func (nameless) Gname() (string, error) { return "", nil }

func pack(w io.Writer, entries []entry) error {
	archive := tar.NewWriter(w)
	for _, e := range entries {
		if err := cmp.Or(archive.WriteHeader(e.Header), e.write(archive)); err != nil {
			return err
		}
	}
	return archive.Close()
}

func (e entry) write(to io.Writer) error {
	if e.path == "" || e.Typeflag != tar.TypeReg {
		_, err := io.WriteString(to, e.content)
		return err
	}
	file, err := os.Open(e.path)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := io.CopyN(to, file, e.Size); err != nil {
		return fmt.Errorf("read %s: %w", e.path, err)
	}
	return nil
}
