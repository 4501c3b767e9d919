// Package tree is the archive in which files and folders are copied to and from
// a guest: a tar whose first entry is the thing copied, under its own name.
// Owners, hard links, special files and setuid bits do not travel.
package tree

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Pack archives a file or folder. A link is followed if it is the thing named,
// and otherwise kept as a link. A path that ends in "/." stands for the contents of a folder.
func Pack(w io.Writer, path string) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	name := filepath.Base(path)
	if !filepath.IsLocal(name) {
		name = "."
	}
	archive := tar.NewWriter(w)
	if err := add(archive, path, name, info); err != nil {
		return err
	}
	return archive.Close()
}

func add(archive *tar.Writer, path, name string, info fs.FileInfo) (err error) {
	header := &tar.Header{Name: name, Mode: int64(info.Mode().Perm()), ModTime: info.ModTime()}
	switch info.Mode().Type() {
	case fs.ModeDir:
		return addFolder(archive, path, header)
	case 0:
		return addFile(archive, path, header, info.Size())
	case fs.ModeSymlink:
		header.Typeflag = tar.TypeSymlink
		if header.Linkname, err = os.Readlink(path); err != nil {
			return err
		}
		return archive.WriteHeader(header)
	}
	return fmt.Errorf("%s is not a file, folder or link", path)
}

func addFolder(archive *tar.Writer, path string, header *tar.Header) error {
	entries, err := os.ReadDir(path)
	if err != nil {
		return err
	}
	header.Typeflag = tar.TypeDir
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	for _, entry := range entries {
		info, err := entry.Info()
		if err != nil {
			return err
		}
		if err := add(archive, path+"/"+entry.Name(), header.Name+"/"+entry.Name(), info); err != nil {
			return err
		}
	}
	return nil
}

func addFile(archive *tar.Writer, path string, header *tar.Header, size int64) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	header.Typeflag, header.Size = tar.TypeReg, size
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	if _, err := io.CopyBuffer(archive, io.LimitReader(file, size), make([]byte, min(size+1, 128<<10))); err != nil {
		return fmt.Errorf("copy %s: %w", path, err)
	}
	return nil
}

// Unpack extracts an archive as cp would copy it: into path if that is a
// folder, and otherwise as path. If name is not empty, it replaces the name that
// the archive gives itself. Whatever the archive holds, nothing is written
// outside that one file or folder.
func Unpack(r io.Reader, path, name string) error {
	archive := tar.NewReader(r)
	top, err := archive.Next()
	if err != nil {
		return fmt.Errorf("read archive: %w", err)
	}
	if name == "" {
		name = top.Name
	}
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		if !filepath.IsLocal(name) {
			name = "."
		}
		path = filepath.Join(path, name)
	} else if strings.HasSuffix(path, "/") && top.Typeflag != tar.TypeDir {
		return &fs.PathError{Op: "copy into", Path: path, Err: syscall.ENOTDIR}
	}
	switch top.Typeflag {
	case tar.TypeReg:
		return extractFile(os.OpenFile, path, top, archive)
	case tar.TypeDir:
		return extractFolder(archive, path, top)
	}
	return errors.New("the archive is of neither a file nor a folder")
}

func extractFolder(archive *tar.Reader, path string, top *tar.Header) error {
	if err := os.Mkdir(path, mode(top)|0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	root, err := os.OpenRoot(path)
	if err != nil {
		return err
	}
	defer root.Close()
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("read archive: %w", err)
		}
		name, ok := strings.CutPrefix(header.Name, top.Name+"/")
		if !ok || !filepath.IsLocal(name) {
			return fmt.Errorf("the archive's entry %q lies outside it", header.Name)
		}
		if err := extract(root, name, header, archive); err != nil {
			return err
		}
	}
}

func extract(root *os.Root, name string, header *tar.Header, content io.Reader) error {
	switch header.Typeflag {
	case tar.TypeDir:
		return root.MkdirAll(name, mode(header)|0o700)
	case tar.TypeReg:
		if err := extractFile(root.OpenFile, name, header, content); err != nil {
			return err
		}
		return root.Chtimes(name, time.Time{}, header.ModTime)
	case tar.TypeSymlink:
		if err := root.Remove(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return root.Symlink(header.Linkname, name)
	}
	return fmt.Errorf("the archive's entry %q is not a file, folder or link", header.Name)
}

func extractFile(open func(string, int, fs.FileMode) (*os.File, error), name string, header *tar.Header, content io.Reader) error {
	// O_NOFOLLOW: the link may have come from a guest in an earlier copy.
	file, err := open(name, os.O_WRONLY|os.O_CREATE|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, mode(header))
	if err != nil {
		return err
	}
	err = overwriteFile(file, header.Size, content)
	return errors.Join(err, file.Close())
}

// overwriteFile writes in place, which keeps a file's owner, mode and links.
// It first allocates the space, so that a full disk leaves the existing content intact.
func overwriteFile(file *os.File, size int64, content io.Reader) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	hasContent := info.Mode().IsRegular() && info.Size() > 0
	if hasContent && size > 0 {
		err := unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, size)
		if err != nil && !errors.Is(err, unix.EOPNOTSUPP) {
			// Truncating releases what was allocated beyond the end.
			return errors.Join(&fs.PathError{Op: "write", Path: file.Name(), Err: err}, file.Truncate(info.Size()))
		}
	}
	written, err := io.CopyBuffer(struct{ io.Writer }{file}, content, make([]byte, min(max(size, 0), 128<<10)+1))
	if !hasContent {
		return err
	}
	if err != nil && written == 0 {
		return errors.Join(err, file.Truncate(info.Size()))
	}
	return errors.Join(err, file.Truncate(written))
}

func mode(header *tar.Header) fs.FileMode { return fs.FileMode(header.Mode).Perm() }
