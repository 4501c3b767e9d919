package images

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"
)

// The kinds of entry that each upgrade or edit leaves more of.
const (
	Checkpoints     = "checkpoints"
	Provisioned     = "provisioned"
	KernelTemplates = "kernel-templates"
	Jails           = "jails"
	// Cargo is the snapshots and volumes that have been brought to a node of a cluster.
	Cargo = "cargo"
)

// fresh is how long after its use an entry is safe from Trim, which covers a start that is under way.
const fresh = time.Hour

// Trim removes templates, the least recently used first, until they take no more
// than limit bytes. A running guest holds its files open, and does not notice.
func (c Cache) Trim(limit int64) {
	type entry struct {
		dir  string
		used time.Time
	}
	var entries []entry
	var total int64
	for _, kind := range []string{Checkpoints, Provisioned, KernelTemplates, Jails, Cargo} {
		found, _ := os.ReadDir(filepath.Join(c.Dir, kind))
		for _, item := range found {
			if info, err := item.Info(); err == nil && item.IsDir() {
				dir := filepath.Join(c.Dir, kind, item.Name())
				entries = append(entries, entry{dir, info.ModTime()})
				total += DiskUsage(dir)
			}
		}
	}
	slices.SortFunc(entries, func(a, b entry) int { return a.used.Compare(b.used) })
	for _, e := range entries {
		if total <= limit || time.Since(e.used) < fresh {
			return
		}
		total -= removeEntry(e.dir, func() bool { return true })
	}
}

// DiskUsage is the space that a folder takes. It leaves out the holes, which most of a memory file is.
func DiskUsage(dir string) (bytes int64) {
	_ = filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil {
			bytes += info.Sys().(*syscall.Stat_t).Blocks * 512
		}
		return nil
	})
	return bytes
}
