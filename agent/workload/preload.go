package workload

import (
	"cmp"
	"io/fs"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// preloadShare of the workload's memory may be filled, up to maxPreload bytes, from among maxVisited files.
	preloadShare, maxPreload, maxVisited = 4, 256 << 20, 20_000
	// preloadTime bounds what a busy machine adds to a build.
	preloadTime = 20 * time.Second
)

// preloaded are the folders of programs and their settings, the likeliest first.
var preloaded = []string{"/etc", "/bin", "/sbin", "/usr/bin", "/usr/sbin", "/lib", "/usr/lib", "/usr/local", "/opt", "/root", "/home"}

// Preload reads the workload's programs into the page cache, which is for a guest that is about to be saved.
// Its clones then share that memory, where each would have read the disk into memory of its own.
// It is only for speed, so a file that cannot be read is passed over.
func (w *Workload) Preload() error {
	return w.threads.do(func() error {
		room, deadline := min(w.spec.GetMemoryBytes()/preloadShare, maxPreload), time.Now().Add(preloadTime)
		for _, f := range programFiles(deadline) {
			if room -= f.size; room < 0 || time.Now().After(deadline) {
				break
			}
			if fd, err := unix.Open(f.path, unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK|unix.O_NOATIME, 0); err == nil {
				_, _ = unix.Sendfile(int(w.null.Fd()), fd, nil, int(f.size))
				_ = unix.Close(fd)
			}
		}
		return nil
	})
}

type sizedFile struct {
	path string
	size int64
}

// programFiles lists those on the root filesystem, the smallest first.
func programFiles(deadline time.Time) (files []sizedFile) {
	var root unix.Stat_t
	_ = unix.Stat("/", &root)
	visited := 0
	for _, folder := range preloaded {
		_ = filepath.Walk(folder, func(path string, info fs.FileInfo, _ error) error {
			switch visited++; {
			case visited > maxVisited || time.Now().After(deadline):
				return fs.SkipAll
			case info == nil: // there is no such folder
			case info.IsDir() && info.Sys().(*syscall.Stat_t).Dev != root.Dev:
				return fs.SkipDir
			case info.Mode().IsRegular():
				files = append(files, sizedFile{path, info.Size()})
			}
			return nil
		})
	}
	slices.SortFunc(files, func(a, b sizedFile) int { return cmp.Compare(a.size, b.size) })
	return files
}
