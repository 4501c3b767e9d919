// Package store owns the images in containerd: the catalog's, and each user's tags.
//
// containerd keeps content by digest and unpacked layers by chain id, for all
// users at once. So nothing is tagged for a uid until that uid has supplied every
// byte of it, and the bytes have been found to be what the image says they are.
package store

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/containerd/containerd/v2/core/leases"

	containerd "github.com/containerd/containerd/v2/client"
	ctrimages "github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/defaults"
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/identity"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"ranges/images"
	"ranges/rangectl/api"
)

// Store is the images of one engine.
type Store struct {
	Client *containerd.Client
	// Dir is a folder for locks.
	Dir string
	// State is the engine's state folder.
	State string

	known sync.Map // of an image's digest to its *parts

	mu sync.Mutex
	// held counts the requests under way that use each image.
	held map[digest.Digest]int
}

// Image is an image that is ready to boot.
type Image struct {
	Digest digest.Digest
	Config ocispec.ImageConfig
	// Disk is the path of its EROFS or, if it has a Format, of the disk that it is.
	Disk string
	// Format is [images.Qcow2] or [images.Raw] for a whole disk, which names no other file.
	// QEMU must be told it, since a raw disk's content is the user's.
	Format string
	// VirtualSize is the size in bytes that a guest sees of a whole disk.
	VirtualSize int64
}

// Resolve returns an image with its disk, making whatever is missing.
func (s *Store) Resolve(ctx context.Context, cache images.Cache, uid uint32, name string) (*Image, error) {
	record, p, err := s.read(ctx, cache, uid, name)
	if err != nil {
		return nil, err
	}
	image := &Image{Digest: record.Target.Digest, Config: p.config.Config}
	s.Hold(ctx, image.Digest)
	kind, key := p.entry()
	if err := cache.Claim(ctx, kind, key, s.State, image.Digest); err != nil {
		return nil, err
	}
	if p.isDisk() {
		err = s.expand(ctx, cache, name, p, image)
	} else {
		image.Disk, err = cache.EROFS(ctx, p.chain(), func(path string) error {
			cache.Say("packing the image %s", name)
			return s.pack(ctx, cache, containerd.NewImageWithPlatform(s.Client, record, platform), p, path)
		})
	}
	if err != nil {
		return nil, fmt.Errorf("pack the image %s: %w", name, err)
	}
	return image, nil
}

// Inspect describes an image without unpacking it.
func (s *Store) Inspect(ctx context.Context, cache images.Cache, uid uint32, name string) (*api.Inspected, error) {
	record, p, err := s.read(ctx, cache, uid, name)
	if err != nil {
		return nil, err
	}
	config, err := json.Marshal(p.config.Config)
	return &api.Inspected{Digest: record.Target.Digest.String(), Config: config, Disk: p.isDisk()}, err
}

func (s *Store) read(ctx context.Context, cache images.Cache, uid uint32, name string) (ctrimages.Image, *parts, error) {
	record, err := s.find(ctx, cache, uid, name)
	if err != nil {
		return record, nil, err
	}
	p, err := s.partsOf(ctx, record)
	if err != nil {
		return record, nil, fmt.Errorf("read the image %s: %w", name, err)
	}
	return record, p, nil
}

func (s *Store) partsOf(ctx context.Context, record ctrimages.Image) (*parts, error) {
	if p, ok := s.known.Load(record.Target.Digest); ok {
		return p.(*parts), nil
	}
	p, err := readParts(ctx, s.Client.ContentStore(), record.Target)
	if err == nil {
		s.known.Store(record.Target.Digest, p)
	}
	return p, err
}

// runLabel marks each lease with the run of the engine that took it, which tells those of an engine that was killed.
const runLabel = "rangectl/run"

var run = rand.Text()

// lease keeps containerd from collecting what is made under the context until it is released.
func (s *Store) lease(ctx context.Context) (_ context.Context, release func(), _ error) {
	ctx, done, err := s.Client.WithLease(ctx, leases.WithRandomID(), leases.WithExpiration(24*time.Hour), leases.WithLabel(runLabel, run))
	// A lease that cannot be released expires by itself.
	return ctx, func() { _ = done(context.WithoutCancel(ctx)) }, err
}

func (s *Store) pack(ctx context.Context, cache images.Cache, image containerd.Image, p *parts, path string) error {
	ctx, release, err := s.lease(ctx)
	if err != nil {
		return err
	}
	defer release()
	// Unpack does not lease the layers that it finds already there, which a prune could take from under it.
	for _, chain := range identity.ChainIDs(slices.Clone(p.config.RootFS.DiffIDs)) {
		if err := s.addToLease(ctx, "snapshots/"+defaults.DefaultSnapshotter, chain); err != nil {
			return err
		}
	}
	if err := image.Unpack(ctx, defaults.DefaultSnapshotter); err != nil {
		return err
	}
	snapshots, view := s.Client.SnapshotService(defaults.DefaultSnapshotter), "pack-"+images.Key(path)
	_ = snapshots.Remove(ctx, view) // left by an engine that was killed
	mounts, err := snapshots.View(ctx, view, p.chain().String())
	if err != nil {
		return err
	}
	return errors.Join(cache.Pack(ctx, mounts, path), snapshots.Remove(context.WithoutCancel(ctx), view))
}
