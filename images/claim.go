package images

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/opencontainers/go-digest"
)

// The kinds of entry that hold an image as a guest sees it.
const (
	Filesystems = "erofs"
	DiskImages  = "disk-images"
)

// claimsSuffix names the folder, beside an entry, in which the engines that
// share a cache say that they need it. Each claim is a link to the engine's
// state folder, and so lapses when that is deleted.
const claimsSuffix = ".claims"

func claimPrefix(state string) string { return Key(state) + "-" }

// Claim says that the engine of a state folder needs an entry for an image.
func (c Cache) Claim(ctx context.Context, kind, key, state string, image digest.Digest) error {
	dir := filepath.Join(c.Dir, kind, key+claimsSuffix)
	claim := filepath.Join(dir, claimPrefix(state)+image.String())
	if _, err := os.Lstat(claim); err == nil {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(dir), 0o700); err != nil {
		return err
	}
	unlock, err := Lock(ctx, filepath.Join(c.Dir, kind, key+lockSuffix))
	if err != nil {
		return err
	}
	defer unlock()
	if err := cmp.Or(os.MkdirAll(dir, 0o700), os.Symlink(state, claim)); !errors.Is(err, os.ErrExist) {
		return err
	}
	return nil
}

// Sweep withdraws an engine's claims for the images that it no longer needs,
// removes the entries that this leaves unclaimed, and returns the bytes freed.
// An entry that was never claimed, as those of "ctr run" are not, goes once it is no longer fresh.
func (c Cache) Sweep(state string, needed func(image digest.Digest) bool) (freed int64) {
	for _, kind := range []string{Filesystems, DiskImages} {
		found, _ := os.ReadDir(filepath.Join(c.Dir, kind))
		for _, item := range found {
			dir := filepath.Join(c.Dir, kind, item.Name())
			info, err := item.Info()
			if err != nil || !item.IsDir() || strings.HasSuffix(dir, claimsSuffix) {
				continue
			}
			freed += removeEntry(dir, func() bool {
				if strings.HasSuffix(dir, draftSuffix) {
					return true
				}
				claims, err := os.ReadDir(dir + claimsSuffix)
				if err != nil {
					return time.Since(info.ModTime()) > fresh
				}
				for _, claim := range claims {
					path := filepath.Join(dir+claimsSuffix, claim.Name())
					image, own := strings.CutPrefix(claim.Name(), claimPrefix(state))
					if _, err := os.Stat(path); errors.Is(err, os.ErrNotExist) || own && !needed(digest.Digest(image)) {
						_ = os.Remove(path)
					}
				}
				return os.Remove(dir+claimsSuffix) == nil
			})
		}
	}
	return freed
}

// removeEntry removes an entry or a draft if nobody is building it and unwanted agrees, and returns the bytes freed.
func removeEntry(dir string, unwanted func() bool) int64 {
	// The lock tells a draft that is being built from one whose builder died.
	ctx, cancel := context.WithTimeout(context.Background(), 100*time.Millisecond)
	defer cancel()
	unlock, err := Lock(ctx, strings.TrimSuffix(dir, draftSuffix)+lockSuffix)
	if err != nil {
		return 0
	}
	defer unlock()
	if !unwanted() {
		return 0
	}
	size := DiskUsage(dir)
	Discard(dir)
	if os.RemoveAll(dir) != nil {
		return 0
	}
	return size
}
