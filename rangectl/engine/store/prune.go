package store

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/core/leases"
	"github.com/containerd/containerd/v2/core/snapshots"
	"github.com/containerd/containerd/v2/defaults"
	"github.com/containerd/errdefs"
	"github.com/opencontainers/go-digest"

	"ranges/images"
	"ranges/rangectl/api"
)

// Use is a range's use of an image.
type Use struct {
	Range  string
	Owner  uint32
	Name   string
	Digest digest.Digest
}

// Hold keeps an image's disk in the cache until ctx ends, which covers a range that has no record yet.
func (s *Store) Hold(ctx context.Context, image digest.Digest) {
	count := func(change int) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.held == nil {
			s.held = map[digest.Digest]int{}
		}
		if s.held[image] += change; s.held[image] == 0 {
			delete(s.held, image)
		}
	}
	count(1)
	context.AfterFunc(ctx, func() { count(-1) })
}

// user returns a range of the uid's that was started from an image under that name.
func user(uses []Use, uid uint32, name string, image digest.Digest) string {
	for _, use := range uses {
		if use.Owner == uid && use.Digest == image && (images.ShortName(use.Name) == images.ShortName(name) || images.Pin(use.Name) == image) {
			return use.Range
		}
	}
	return ""
}

// Remove takes a name from a uid, and frees what only that name needed. Root may also remove a catalog image that has been built.
func (s *Store) Remove(ctx context.Context, cache images.Cache, uid uint32, name string, uses func() []Use) error {
	record, err := s.findTag(ctx, uid, name)
	if short := images.ShortName(name); errdefs.IsNotFound(err) && images.Lookup(short) != nil {
		if uid != 0 {
			return api.Refusef("%s is in the catalog, which all users share; only root may remove it", name)
		}
		for _, use := range uses() {
			if images.ShortName(use.Name) == short {
				return api.Refusef("the range %s uses the image %s", use.Range, name)
			}
		}
		record, err = s.Client.ImageService().Get(ctx, short)
	} else if _, own := ownName(uid, record.Name); err == nil && !own {
		err = errdefs.ErrNotFound
	}
	if errdefs.IsNotFound(err) {
		return api.Missingf(name, "you have no image %q; see: rangectl images ls", name)
	} else if err != nil {
		return err
	}
	own, _ := ownName(uid, record.Name)
	if user := user(uses(), uid, own, record.Target.Digest); user != "" {
		return api.Refusef("the range %s uses the image %s; remove the range first", user, name)
	}
	if err := s.Client.ImageService().Delete(ctx, record.Name); err != nil {
		return err
	}
	// ctr may have stored it under a second spelling.
	if _, err := s.untag(ctx, uid, spellings(name)); err != nil {
		return err
	}
	_, err = s.collect(ctx, cache, uses)
	return err
}

// Prune frees all that no image or range needs. With all, it first removes the uid's tags that none of its ranges uses.
func (s *Store) Prune(ctx context.Context, cache images.Cache, uid uint32, all bool, uses func() []Use) (*api.Pruned, error) {
	before := s.usage(ctx)
	records, err := s.Client.ImageService().List(ctx)
	if err != nil {
		return nil, err
	}
	pruned, running := &api.Pruned{}, uses()
	for _, record := range records {
		if name, own := ownName(uid, record.Name); all && own && user(running, uid, name, record.Target.Digest) == "" {
			if err := s.Client.ImageService().Delete(ctx, record.Name); err != nil && !errdefs.IsNotFound(err) {
				return nil, err
			}
			pruned.Removed = append(pruned.Removed, name)
		}
	}
	// Unpacked layers only make the packing of a similar image quicker. A container of ctr's holds on to its own.
	const unpacked = "containerd.io/gc.ref.snapshot." + defaults.DefaultSnapshotter
	store := s.Client.ContentStore()
	if err := store.Walk(ctx, func(info content.Info) error {
		if _, err := store.Update(ctx, content.Info{Digest: info.Digest}, "labels."+unpacked); !errdefs.IsNotFound(err) {
			return err
		}
		return nil
	}, fmt.Sprintf("labels.%q", unpacked)); err != nil {
		return nil, err
	}
	pruned.FreedBytes = s.abandonArrivals(ctx, uid)
	swept, err := s.collect(ctx, cache, uses)
	pruned.FreedBytes += swept + max(0, before-s.usage(ctx))
	return pruned, err
}

// abandonArrivals removes what the uid's interrupted pulls have left, or anybody's for root.
func (s *Store) abandonArrivals(ctx context.Context, uid uint32) (freed int64) {
	found, _ := os.ReadDir(s.arrivalsDir())
	for _, item := range found {
		if uid != 0 && !strings.HasPrefix(item.Name(), fmt.Sprint(uid, "-")) {
			continue
		}
		ctx, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
		unlock, err := s.lockArrival(ctx, item.Name())
		if cancel(); err == nil {
			dir := filepath.Join(s.arrivalsDir(), item.Name())
			if size := images.DiskUsage(dir); os.RemoveAll(dir) == nil {
				freed += size
			}
			unlock()
		}
	}
	return freed
}

// collect has containerd drop what no image refers to, and then sweeps the cache. It returns the bytes freed there.
func (s *Store) collect(ctx context.Context, cache images.Cache, uses func() []Use) (int64, error) {
	taken, err := s.Client.LeasesService().List(ctx, fmt.Sprintf("labels.%q", runLabel))
	if err != nil {
		return 0, err
	}
	for _, lease := range taken {
		if lease.Labels[runLabel] != run {
			_ = s.Client.LeasesService().Delete(ctx, lease) // another collection may have come first
		}
	}
	// Deleting a lease is the one way to ask for a collection and wait for it.
	lease, err := s.Client.LeasesService().Create(ctx, leases.WithRandomID(), leases.WithExpiration(time.Minute))
	if err == nil {
		err = s.Client.LeasesService().Delete(ctx, lease, leases.SynchronousDelete)
	}
	if err != nil {
		return 0, err
	}
	records, err := s.Client.ImageService().List(ctx)
	if err != nil {
		return 0, err
	}
	needed := map[digest.Digest]bool{}
	for _, record := range records {
		needed[record.Target.Digest] = true
		// It may share its disk with an image that is going, and not have been started itself.
		if p, err := s.partsOf(ctx, record); err == nil {
			if kind, key := p.entry(); images.Intact(filepath.Join(cache.Dir, kind, key)) {
				if err := cache.Claim(ctx, kind, key, s.State, record.Target.Digest); err != nil {
					return 0, err
				}
			}
		}
	}
	return cache.Sweep(s.State, func(image digest.Digest) bool {
		s.mu.Lock()
		held := s.held[image] > 0
		s.mu.Unlock()
		// In this order, since a request holds an image until its range has a record.
		return needed[image] || held || slices.ContainsFunc(uses(), func(use Use) bool { return use.Digest == image })
	}), nil
}

// usage is the space that containerd's content and unpacked layers take.
func (s *Store) usage(ctx context.Context) (bytes int64) {
	_ = s.Client.ContentStore().Walk(ctx, func(info content.Info) error {
		bytes += info.Size
		return nil
	})
	layers := s.Client.SnapshotService(defaults.DefaultSnapshotter)
	_ = layers.Walk(ctx, func(ctx context.Context, info snapshots.Info) error {
		used, _ := layers.Usage(ctx, info.Name)
		bytes += used.Size
		return nil
	})
	return bytes
}
