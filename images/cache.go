// Package images owns what guests boot from: the catalog of images, the guest
// kernel and initramfs, EROFS and blank disks, and the cache that holds them all.
package images

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// CacheVariable names the environment variable that moves the cache.
const CacheVariable = "INSPECT_RANGES_IMAGE_CACHE"

// ManifestName is the file that vouches for the others of an entry.
const ManifestName = "manifest.json"

const (
	lockSuffix  = ".lock"
	draftSuffix = ".draft"
)

// Cache is a folder of things that can be made again, each made once however
// many processes ask for it. An entry is a folder, and never changes.
type Cache struct {
	Dir string
	// Progress, if not nil, is told what is being made.
	Progress func(string)
}

// DefaultCache returns the cache that the environment selects.
func DefaultCache() (Cache, error) {
	dir := os.Getenv(CacheVariable)
	if dir == "" {
		home, err := os.UserHomeDir()
		if err != nil {
			return Cache{}, fmt.Errorf("find the image cache: %w; set %s", err, CacheVariable)
		}
		dir = filepath.Join(home, ".cache", "rangectl")
	}
	dir, err := filepath.Abs(dir)
	return Cache{Dir: dir}, err
}

// Say reports progress.
func (c Cache) Say(format string, args ...any) {
	if c.Progress != nil {
		c.Progress(fmt.Sprintf(format, args...))
	}
}

// Key digests all that an entry depends on.
func Key(parts ...any) string {
	sum := sha256.New()
	if err := json.NewEncoder(sum).Encode(parts); err != nil {
		panic(fmt.Errorf("encode a cache key: %w", err))
	}
	return hex.EncodeToString(sum.Sum(nil)[:16])
}

// Get returns the folder of an entry. If there is none, or it is damaged, build
// first fills an empty folder, which is published only if that succeeds.
func (c Cache) Get(ctx context.Context, kind, key string, build func(dir string) error) (string, error) {
	dir := filepath.Join(c.Dir, kind, key)
	if Use(dir) {
		return dir, nil
	}
	// Templates hold whatever their guests knew.
	if err := os.MkdirAll(filepath.Dir(dir), 0o700); err != nil {
		return "", err
	}
	unlock, err := Lock(ctx, dir+lockSuffix)
	if err != nil {
		return "", err
	}
	defer unlock()
	if Intact(dir) {
		return dir, nil
	}
	draft := dir + draftSuffix
	if err := errors.Join(os.RemoveAll(dir), os.RemoveAll(draft), os.Mkdir(draft, 0o755)); err != nil {
		return "", err
	}
	defer os.RemoveAll(draft)
	if err := build(draft); err != nil {
		return "", err
	}
	if err := seal(draft); err != nil {
		return "", err
	}
	return dir, os.Rename(draft, dir)
}

// Discard makes the next Get build an entry anew. Guests that use it carry on.
func Discard(dir string) { _ = os.Remove(filepath.Join(dir, ManifestName)) }

// stamp shows that a file is as it was published, without reading it.
type stamp struct {
	Size     int64 `json:"size"`
	Modified int64 `json:"modified"`
}

func stampOf(info fs.FileInfo) stamp { return stamp{info.Size(), info.ModTime().UnixNano()} }

// timeGranularities are those of the filesystems and archive formats that a cache may be copied through.
var timeGranularities = []time.Duration{
	time.Nanosecond, 100 * time.Nanosecond, time.Microsecond, time.Millisecond, 10 * time.Millisecond,
	time.Second, 2 * time.Second,
}

// matches reports whether the file has the stamp's size, and its time either exactly or rounded up or down.
func (s stamp) matches(info fs.FileInfo) bool {
	actual := stampOf(info)
	difference := time.Duration(actual.Modified - s.Modified).Abs()
	return actual.Size == s.Size && slices.ContainsFunc(timeGranularities, func(granularity time.Duration) bool {
		return time.Duration(actual.Modified)%granularity == 0 && difference < granularity
	})
}

// seal puts every file on disk, and only then the manifest that vouches for them.
func seal(dir string) error {
	manifest := map[string]stamp{}
	if err := fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		file, err := os.Open(filepath.Join(dir, name))
		if err != nil {
			return err
		}
		defer file.Close()
		if err := file.Sync(); err != nil {
			return err
		}
		info, err := file.Stat()
		if err == nil {
			manifest[name] = stampOf(info)
		}
		return err
	}); err != nil {
		return err
	}
	encoded, err := json.Marshal(manifest)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, ManifestName), encoded, 0o644)
}

// Use reports whether an entry is intact, and notes that it is wanted.
func Use(dir string) bool {
	_ = os.Chtimes(dir, time.Time{}, time.Now())
	return Intact(dir)
}

// Intact reports whether an entry is complete and none of its files has changed.
func Intact(dir string) bool {
	manifest, err := readManifest(dir)
	if err != nil {
		return false
	}
	for name, expected := range manifest {
		if info, err := os.Stat(filepath.Join(dir, name)); err != nil || !expected.matches(info) {
			return false
		}
	}
	return true
}

func readManifest(dir string) (map[string]stamp, error) {
	encoded, err := os.ReadFile(filepath.Join(dir, ManifestName))
	if err != nil {
		return nil, err
	}
	var manifest map[string]stamp
	err = json.Unmarshal(encoded, &manifest)
	return manifest, err
}

// ReadPublicationTime returns the modification time that the file at a relative path had when its entry was
// published, or the zero time if there is no such file. Unlike the file's own time, copying does not round it.
func ReadPublicationTime(entryDirectory, path string) time.Time {
	manifest, _ := readManifest(entryDirectory)
	recorded, ok := manifest[path]
	if !ok {
		return time.Time{}
	}
	return time.Unix(0, recorded.Modified).UTC()
}

// Lock waits for an exclusive lock on a file, and returns what frees it.
// The kernel does so if its holder dies.
func Lock(ctx context.Context, path string) (func(), error) {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDONLY, 0o600)
	if err != nil {
		return nil, err
	}
	fd := int(file.Fd())
	locked := make(chan struct{})
	go func() {
		err = unix.Flock(fd, unix.LOCK_EX)
		close(locked)
	}()
	unlock := func() {
		// Closing is not enough while a child that is being started still has the descriptor.
		_ = unix.Flock(fd, unix.LOCK_UN)
		_ = file.Close()
	}
	select {
	case <-locked:
		if err != nil {
			unlock()
			return nil, fmt.Errorf("lock %s: %w", path, err)
		}
		return unlock, nil
	case <-ctx.Done():
		go func() {
			<-locked
			unlock()
		}()
		return nil, context.Cause(ctx)
	}
}
