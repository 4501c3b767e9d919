package engine

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/opencontainers/go-digest"

	"ranges/images"
	"ranges/rangectl/api"
	"ranges/rangectl/engine/mirror"
	"ranges/rangectl/engine/snapshot"
	"ranges/rangectl/engine/store"
	"ranges/rangectl/plan"
)

// library is where a range's images are from: the engine's own store, or a cargo.
type library interface {
	Check(ctx context.Context, uid uint32, name string) error
	Resolve(ctx context.Context, cache images.Cache, uid uint32, name string) (*store.Image, error)
	Health(ctx context.Context, uid uint32, name string) (plan.Health, error)
	Layer(ctx context.Context, uid uint32, name string) (digest.Digest, error)
	OpenLayer(ctx context.Context, cache images.Cache, layer digest.Digest) (io.ReadCloser, error)
}

// cargo is what one engine tells another of a request's images, whose files are in their mirror.
type cargo struct {
	// Images have each Disk relative to the cache.
	Images  map[string]store.Image
	Healths map[string]plan.Health
	Layers  map[string]digest.Digest
	// Snapshot stands in for all the rest.
	Snapshot *snapshot.Manifest

	mirror mirror.Mirror
}

// layerFile is a volume's archive in its cache entry.
const layerFile = "layer"

func (c *caller) Ship(ctx context.Context, req *api.UpRequest, stream api.Engine_ShipServer) error {
	return c.report(stream, func(progress func(string)) (*api.Event, error) {
		if c.e.Mirror == "" {
			return nil, api.Refusef("this engine is not a cluster's")
		}
		b, err := c.e.review(ctx, c.uid, req, progress)
		if err != nil {
			return nil, err
		}
		loaded, err := c.e.load(ctx, b)
		if err != nil {
			return nil, err
		}
		encoded, err := json.Marshal(loaded)
		size := sizeOf(b.plan)
		return &api.Event{Shipment: &api.Shipment{Cargo: encoded, Name: b.plan.Name, Cpus: uint32(size.CPUs), MemoryMb: uint32(size.MemoryMB)}}, err
	})
}

// load puts a blueprint's images in the mirror.
func (e *Engine) load(ctx context.Context, b *blueprint) (*cargo, error) {
	if s := b.snapshot; s != nil {
		return &cargo{Snapshot: s.Manifest}, e.Mirror.Share(ctx, s.Dir, images.Cargo, images.Key(s.Files), b.cache.Progress)
	}
	c := &cargo{Images: map[string]store.Image{}, Healths: map[string]plan.Health{}, Layers: map[string]digest.Digest{}}
	for name := range b.images {
		image, err := e.store.Resolve(ctx, b.cache, b.owner, name)
		if err != nil {
			return nil, err
		}
		dir := filepath.Dir(image.Disk)
		kind, key := entryOf(image.Disk)
		image.Disk = filepath.Join(kind, key, filepath.Base(image.Disk))
		c.Images[name] = *image
		if b.plan.HasContainers() {
			c.Healths[name], err = e.store.Health(ctx, b.owner, name)
		}
		if err == nil {
			err = e.Mirror.Share(ctx, dir, kind, key, b.cache.Progress)
		}
		if err != nil {
			return nil, err
		}
	}
	for _, v := range b.plan.Volumes {
		if v.Image == "" {
			continue
		}
		layer, err := e.store.Layer(ctx, b.owner, v.Image)
		if c.Layers[v.Image] = layer; err == nil {
			err = e.loadLayer(ctx, b, layer)
		}
		if err != nil {
			return nil, err
		}
	}
	return c, nil
}

func entryOf(file string) (kind, key string) {
	dir := filepath.Dir(file)
	return filepath.Base(filepath.Dir(dir)), filepath.Base(dir)
}

func (e *Engine) loadLayer(ctx context.Context, b *blueprint, layer digest.Digest) error {
	dir, err := b.cache.Get(ctx, images.Cargo, layer.Encoded(), func(dir string) error {
		b.cache.Trim(e.templateBytes)
		from, err := e.store.OpenLayer(ctx, b.cache, layer)
		if err != nil {
			return err
		}
		defer from.Close()
		to, err := os.Create(filepath.Join(dir, layerFile))
		if err != nil {
			return err
		}
		_, err = io.Copy(to, from)
		return errors.Join(err, to.Close())
	})
	if err != nil {
		return err
	}
	return e.Mirror.Share(ctx, dir, images.Cargo, layer.Encoded(), b.cache.Progress)
}

// unload makes a request's cargo the blueprint's library, or its snapshot.
func (e *Engine) unload(ctx context.Context, b *blueprint, req *api.UpRequest) error {
	c := &cargo{mirror: e.Mirror}
	// It names paths, which is for root to do.
	if b.owner != 0 || e.Mirror == "" || json.Unmarshal(req.GetCargo(), c) != nil {
		return api.Refusef("this engine cannot take that cargo")
	}
	if b.library = c; c.Snapshot == nil {
		return nil
	}
	dir, err := e.Mirror.Get(ctx, b.cache, images.Cargo, images.Key(c.Snapshot.Files), nil)
	b.useSnapshot(&snapshot.Snapshot{Manifest: c.Snapshot, Name: req.GetSnapshot(), Dir: dir})
	return err
}

// Check has nothing to find that the engine which shipped the cargo has not.
func (c *cargo) Check(context.Context, uint32, string) error { return nil }

func (c *cargo) Resolve(ctx context.Context, cache images.Cache, _ uint32, name string) (*store.Image, error) {
	image, ok := c.Images[name]
	if !ok {
		return nil, api.Refusef("the cargo lacks the image %s", name)
	}
	kind, key := entryOf(image.Disk)
	dir, err := c.mirror.Get(ctx, cache, kind, key, nil)
	image.Disk = filepath.Join(dir, filepath.Base(image.Disk))
	return &image, err
}

func (c *cargo) Health(_ context.Context, _ uint32, name string) (plan.Health, error) {
	return c.Healths[name], nil
}

func (c *cargo) Layer(_ context.Context, _ uint32, name string) (digest.Digest, error) {
	return c.Layers[name], c.Layers[name].Validate()
}

func (c *cargo) OpenLayer(ctx context.Context, cache images.Cache, layer digest.Digest) (io.ReadCloser, error) {
	dir, err := c.mirror.Get(ctx, cache, images.Cargo, layer.Encoded(), nil)
	if err != nil {
		return nil, err
	}
	return os.Open(filepath.Join(dir, layerFile))
}
