package images

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

// Builds is the kind of entry that holds what a Dockerfile made, or a base for one.
const Builds = "builds"

// Building reports whether a build has been begun and not finished.
func (c Cache) Building(key string) bool {
	_, err := os.Stat(filepath.Join(c.Dir, Builds, key+draftSuffix))
	return err == nil
}

// TrimBuilds removes the drafts of builds that were killed. Then it removes
// builds that have gone unused for a day, oldest first, until the rest fit a limit.
func (c Cache) TrimBuilds(limit int64) {
	used, size := map[string]time.Time{}, map[string]int64{}
	var entries []string
	var total int64
	found, _ := os.ReadDir(filepath.Join(c.Dir, Builds))
	for _, item := range found {
		dir := filepath.Join(c.Dir, Builds, item.Name())
		if info, err := item.Info(); strings.HasSuffix(dir, draftSuffix) {
			removeEntry(dir, func() bool { return true })
		} else if err == nil && item.IsDir() {
			entries, used[dir], size[dir] = append(entries, dir), info.ModTime(), sharedUsage(dir)
			total += size[dir]
		}
	}
	slices.SortFunc(entries, func(a, b string) int { return used[a].Compare(used[b]) })
	for _, dir := range entries {
		if total > limit && time.Since(used[dir]) > 24*time.Hour && removeEntry(dir, func() bool { return true }) > 0 {
			total -= size[dir]
		}
	}
}

// sharedUsage is a folder's share of the space, where builds have a layer in common as hard links.
func sharedUsage(dir string) (bytes int64) {
	_ = filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil {
			bytes += info.Size() / int64(max(1, info.Sys().(*syscall.Stat_t).Nlink))
		}
		return nil
	})
	return bytes
}
