// Package volume owns a container's volumes. Each is a folder of one guest's
// private disk, so a saved range holds them all. Guests that share one mount it from its keeper.
//
// Everything here happens in the agent's own namespaces. Call [Prepare] in every
// guest, then [Fill] in the keepers, and then [Open].
package volume

import (
	"archive/tar"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	continuity "github.com/containerd/continuity/fs"
	"golang.org/x/sys/unix"

	"ranges/agent/api"
	"ranges/agent/boot"
)

func folder(name string) string { return filepath.Join("/disk", name) }

// Any reports whether a container has volumes.
func Any(c *api.Container) bool {
	return slices.ContainsFunc(c.GetAttachments(), func(a *api.Attachment) bool { return a.GetVolume() != "" })
}

// Prepare makes a container's volumes, empty, and joins its shares.
func Prepare(c *api.Container) error {
	if err := boot.MountDisks(); err != nil {
		return err
	}
	for _, a := range c.GetAttachments() {
		if err := os.MkdirAll(folder(a.GetVolume()), 0o755); err != nil {
			return err
		}
	}
	for _, s := range c.GetShares() {
		if err := join(s); err != nil {
			return fmt.Errorf("share volumes: %w", err)
		}
	}
	return nil
}

// Open returns a mount of what is to be attached, which is not yet anywhere.
func Open(a *api.Attachment) (*os.File, error) {
	if err := mountShares(); err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(folder(a.GetVolume()))
	if err != nil {
		return nil, err
	}
	defer root.Close()
	part, err := root.OpenFile(cmp.Or(a.GetSubpath(), "."), os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer part.Close()
	if _, err := part.Readdirnames(1); a.GetSeed() && errors.Is(err, io.EOF) {
		if err := seed(part.Name(), a.GetTarget()); err != nil {
			return nil, err
		}
	}
	a.Seed = false // a restart finds it as it was left
	tree, err := unix.OpenTree(int(part.Fd()), "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_EMPTY_PATH)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(tree), a.GetTarget()), nil
}

// seed copies what the image has at a path, with that folder's owner and mode.
func seed(volume, target string) error {
	source, err := continuity.RootPath("/image", target)
	if err != nil {
		return err
	}
	if info, err := os.Stat(source); err != nil || !info.IsDir() {
		return nil //nolint:nilerr // the image has nothing there
	}
	return continuity.CopyDir(volume, source, continuity.WithAllowXAttrErrors())
}

// Fill extracts an archive of files, folders and links into a volume, with their owners and modes.
func Fill(volume string, from io.Reader) error {
	root, err := os.OpenRoot(folder(volume))
	if err != nil {
		return err
	}
	defer root.Close()
	buffer := make([]byte, api.Chunk)
	for archive := tar.NewReader(from); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := extract(root, header, archive, buffer); err != nil {
			return err
		}
	}
}

func extract(root *os.Root, header *tar.Header, content io.Reader, buffer []byte) error {
	name, err := filepath.Rel(api.VolumeFolder, header.Name)
	if err != nil {
		return err
	}
	switch header.Typeflag {
	case tar.TypeSymlink:
		return cmp.Or(root.Symlink(header.Linkname, name), root.Lchown(name, header.Uid, header.Gid))
	case tar.TypeDir:
		if err := root.Mkdir(name, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	flags := os.O_WRONLY | os.O_CREATE | os.O_EXCL
	if header.Typeflag == tar.TypeDir {
		flags = os.O_RDONLY
	}
	file, err := root.OpenFile(name, flags, 0o600)
	if err != nil {
		return err
	}
	_, err = io.CopyBuffer(struct{ io.Writer }{file}, content, buffer)
	// The mode comes after the owner, whose change clears setuid.
	return errors.Join(err, file.Chown(header.Uid, header.Gid), file.Chmod(header.FileInfo().Mode()), file.Close(), root.Chtimes(name, time.Time{}, header.ModTime))
}
