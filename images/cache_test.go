package images

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"gotest.tools/v3/assert"
)

func TestCacheBuildsOnceAndAgainOnlyIfDamaged(t *testing.T) {
	cache := Cache{Dir: t.TempDir()}
	var builds atomic.Int32
	get := func() string {
		dir, err := cache.Get(t.Context(), "kind", "key", func(dir string) error {
			builds.Add(1)
			return os.WriteFile(filepath.Join(dir, "file"), []byte("content"), 0o600)
		})
		assert.Check(t, err)
		return filepath.Join(dir, "file")
	}
	var group sync.WaitGroup
	for range 20 {
		group.Go(func() { get() })
	}
	group.Wait()
	assert.Equal(t, builds.Load(), int32(1))

	assert.NilError(t, os.Truncate(get(), 1))
	assert.NilError(t, os.Remove(get()))
	Discard(filepath.Dir(get()))
	content, err := os.ReadFile(get())
	assert.NilError(t, err)
	assert.Equal(t, string(content), "content")
	assert.Equal(t, builds.Load(), int32(4))
}

func TestFailedBuildLeavesNothingAndWaitersCanGiveUp(t *testing.T) {
	cache, failure := Cache{Dir: t.TempDir()}, errors.New("failed")
	_, err := cache.Get(t.Context(), "kind", "key", func(dir string) error {
		cancelled, cancel := context.WithCancel(t.Context())
		cancel()
		_, err := cache.Get(cancelled, "kind", "key", nil)
		assert.ErrorIs(t, err, context.Canceled)
		return errors.Join(failure, os.WriteFile(filepath.Join(dir, "half"), nil, 0o600))
	})
	assert.ErrorIs(t, err, failure)
	left, _ := filepath.Glob(cache.Dir + "/kind/*/*")
	assert.Equal(t, len(left), 0)
}

func FuzzUnpackKernel(f *testing.F) {
	header := make([]byte, 0x400)
	copy(header[0x202:], "HdrS")
	f.Add(header)
	f.Fuzz(func(t *testing.T, bzImage []byte) {
		if _, err := unpackKernel(bzImage); err == nil {
			assert.Equal(t, string(bzImage[0x202:0x206]), "HdrS")
		}
	})
}

func TestTrimDropsTheLeastRecentlyUsedTemplates(t *testing.T) {
	cache := Cache{Dir: t.TempDir()}
	add := func(kind, key string, age time.Duration) string {
		dir, err := cache.Get(t.Context(), kind, key, func(dir string) error {
			return os.WriteFile(filepath.Join(dir, "file"), bytes.Repeat([]byte{1}, 1<<20), 0o600)
		})
		assert.NilError(t, errors.Join(err, os.Chtimes(dir, time.Time{}, time.Now().Add(-age))))
		return dir
	}
	image, oldest, older := add("erofs", "a", 99*time.Hour), add(Jails, "b", 9*time.Hour), add(Checkpoints, "c", 8*time.Hour)
	old, reused := add(KernelTemplates, "d", 7*time.Hour), add(Checkpoints, "e", 10*time.Hour)
	assert.Assert(t, Use(reused))
	left := func() []bool {
		return []bool{Intact(image), Intact(oldest), Intact(older), Intact(old), Intact(reused)}
	}
	cache.Trim(5 << 19)
	assert.DeepEqual(t, left(), []bool{true, false, false, true, true})
	cache.Trim(0)
	assert.DeepEqual(t, left(), []bool{true, false, false, false, true})
}

func TestEntryStaysValidWhenACopyRoundsItsTimes(t *testing.T) {
	published := time.Unix(1_800_000_001, 987_654_321)
	directory, err := Cache{Dir: t.TempDir()}.Get(t.Context(), "kind", "key", func(directory string) error {
		path := filepath.Join(directory, "file")
		return errors.Join(os.WriteFile(path, []byte("content"), 0o600), os.Chtimes(path, published, published))
	})
	assert.NilError(t, err)
	for modified, expected := range map[time.Time]bool{
		published.Truncate(100 * time.Nanosecond): true,
		published.Truncate(time.Microsecond):      true,
		published.Truncate(time.Second):           true,
		published.Round(time.Second):              true,
		published.Truncate(2 * time.Second):       true,
		published.Add(time.Millisecond):           false, // a later write
		published.Add(time.Hour).Round(time.Hour): false,
		time.Unix(1_800_000_003, 0):               false,
	} {
		assert.NilError(t, os.Chtimes(filepath.Join(directory, "file"), modified, modified))
		assert.Equal(t, Intact(directory), expected, "modified at %s", modified)
		assert.Assert(t, ReadPublicationTime(directory, "file").Equal(published))
	}
}
