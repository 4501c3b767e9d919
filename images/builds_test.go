package images

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"gotest.tools/v3/assert"
)

func TestTrimBuildsCountsASharedLayerOnce(t *testing.T) {
	cache := Cache{Dir: t.TempDir()}
	layer := filepath.Join(cache.Dir, Builds, "old", "layer")
	var dirs []string
	for i, key := range []string{"old", "older", "new"} {
		dir, err := cache.Get(t.Context(), Builds, key, func(dir string) error {
			if i == 0 {
				return os.WriteFile(filepath.Join(dir, "layer"), make([]byte, 3<<20), 0o600)
			}
			return os.Link(layer, filepath.Join(dir, "layer"))
		})
		assert.NilError(t, err)
		assert.NilError(t, os.Chtimes(dir, time.Time{}, time.Now().AddDate(0, 0, []int{-2, -3, 0}[i])))
		dirs = append(dirs, dir)
	}
	assert.NilError(t, os.Mkdir(filepath.Join(cache.Dir, Builds, "killed"+draftSuffix), 0o700))
	assert.Assert(t, cache.Building("killed"))
	left := func(limit int64) [3]bool {
		cache.TrimBuilds(limit)
		return [3]bool{Intact(dirs[0]), Intact(dirs[1]), Intact(dirs[2])}
	}
	assert.Equal(t, left(4<<20), [3]bool{true, true, true})
	assert.Assert(t, !cache.Building("killed"))
	assert.Equal(t, left(5<<19), [3]bool{true, false, true})
	assert.Equal(t, left(0), [3]bool{false, false, true})
}
