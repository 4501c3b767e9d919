package engine

import (
	"context"
	"io"
	"sync"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"google.golang.org/protobuf/types/known/emptypb"

	"ranges/rangectl/api"
	"ranges/rangectl/engine/store"
)

// imageCaller implements [api.ImageStoreService] for one connection.
type imageCaller struct {
	e   *Engine
	uid uint32
	// connected ends with the client's connection.
	connected context.Context

	mu      sync.Mutex
	arrival *store.Arrival
	export  *io.PipeReader
}

func (c *imageCaller) Begin(ctx context.Context, req *api.Name) (_ *api.Begun, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.arrival != nil {
		return nil, api.Refusef("this connection has begun an image already")
	}
	if c.arrival, err = c.e.store.Begin(ctx, c.uid, req.GetName()); err != nil {
		return nil, err
	}
	context.AfterFunc(c.connected, c.arrival.Close)
	err = c.e.store.Check(ctx, c.uid, req.GetName())
	if _, missing := api.Missing(err); missing {
		return &api.Begun{}, nil
	}
	return &api.Begun{Present: true}, err
}

func (c *imageCaller) begun() (*store.Arrival, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.arrival == nil {
		return nil, api.Refusef("this connection has begun no image")
	}
	return c.arrival, nil
}

func (c *imageCaller) Write(_ context.Context, chunk *api.Chunk) (*emptypb.Empty, error) {
	arrival, err := c.begun()
	if err != nil {
		return nil, err
	}
	return &emptypb.Empty{}, arrival.Write(chunk)
}

func (c *imageCaller) Finish(ctx context.Context, req *api.FinishRequest) (*api.Wanted, error) {
	arrival, err := c.begun()
	if err != nil {
		return nil, err
	}
	target := req.GetTarget()
	if target == nil {
		return &api.Wanted{}, arrival.Import(ctx, req.GetDisk())
	}
	blobs, err := arrival.Pull(ctx, ocispec.Descriptor{MediaType: target.GetMediaType(), Digest: digest.Digest(target.GetDigest()), Size: target.GetSize()})
	return &api.Wanted{Blobs: blobs}, err
}

func (c *imageCaller) Export(_ context.Context, req *api.Name) (*api.Chunk, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.export == nil {
		r, w := io.Pipe()
		c.export = r
		context.AfterFunc(c.connected, func() { _ = r.Close() })
		go func() { w.CloseWithError(c.e.store.Export(c.connected, c.e.cache(nil), c.uid, req.GetName(), w)) }()
	}
	data, err := io.ReadAll(io.LimitReader(c.export, api.ChunkSize))
	return &api.Chunk{Data: data}, err
}

func (c *imageCaller) Inspect(ctx context.Context, req *api.Name) (*api.Inspected, error) {
	return c.e.store.Inspect(ctx, c.e.cache(nil), c.uid, req.GetName())
}

func (c *imageCaller) Remove(ctx context.Context, req *api.Name) (*emptypb.Empty, error) {
	return &emptypb.Empty{}, c.e.store.Remove(ctx, c.e.cache(nil), c.uid, req.GetName(), c.e.imageUses)
}

func (c *imageCaller) Prune(ctx context.Context, req *api.PruneRequest) (*api.Pruned, error) {
	return c.e.store.Prune(ctx, c.e.cache(nil), c.uid, req.GetAll(), c.e.imageUses)
}

func (e *Engine) imageUses() (uses []store.Use) {
	for _, in := range e.all() {
		for name, image := range in.Images {
			uses = append(uses, store.Use{Range: in.Name, Owner: in.Owner, Name: name, Digest: digest.Digest(image)})
		}
	}
	return uses
}
