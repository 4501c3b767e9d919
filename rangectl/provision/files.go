package provision

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"ranges/images"
)

// The limits on what a build reads.
const (
	maxSmall = 16 << 20
	maxFiles = 100_000
)

func readSmall(path string) ([]byte, error) {
	if info, err := os.Stat(path); err == nil && (!info.Mode().IsRegular() || info.Size() > maxSmall) {
		return nil, fmt.Errorf("%s is not a file of at most %d MiB", path, maxSmall>>20)
	}
	return os.ReadFile(path)
}

// digestFolder covers the name, content and execute bit of each file, through links.
func digestFolder(dir string) (string, error) {
	var parts []any
	var walk func(name string) error
	walk = func(name string) error {
		path := filepath.Join(dir, name)
		info, err := os.Stat(path)
		switch {
		case len(parts) > maxFiles:
			return fmt.Errorf("%s has more than %d files", dir, maxFiles)
		case errors.Is(err, fs.ErrNotExist):
			return nil // a link to nowhere, as editors leave
		case err != nil:
			return err
		case info.Mode().IsRegular():
			sum, err := images.Digest(path)
			parts = append(parts, []any{name, info.Mode()&0o100 != 0, sum})
			return err
		case !info.IsDir() || info.Name() == ".git" || info.Name() == "__pycache__":
			return nil
		}
		parts = append(parts, name)
		entries, err := os.ReadDir(path)
		for _, entry := range entries {
			if err == nil {
				err = walk(filepath.Join(name, entry.Name()))
			}
		}
		return err
	}
	err := walk(".")
	return images.Key(parts...), err
}
