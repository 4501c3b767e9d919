package client

import (
	"cmp"
	"context"
	"fmt"
	"io"

	ctrimages "github.com/containerd/containerd/v2/core/images"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/singleflight"

	agent "ranges/agent/api"
	"ranges/images"
	"ranges/rangectl/api"
	"ranges/rangectl/registry"
)

// parallelBlobs is how many blobs move to or from a registry at once.
const parallelBlobs = 4

// pulls lets the samples of one process share a failure too. Across processes, the engine has them take turns.
var pulls singleflight.Group

// PullImage pulls an image unless the caller has it or it is in the catalog.
func (c *Client) PullImage(ctx context.Context, ref string, progress func(string)) error {
	for {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case result := <-pulls.DoChan(c.endpoint.socket+" "+ref, func() (any, error) {
			err := c.pull(ctx, ref, false, progress)
			return err != nil && ctx.Err() != nil, err
		}):
			if abandoned := result.Val.(bool); !abandoned || ctx.Err() != nil {
				return result.Err
			}
		}
	}
}

// RefreshImage pulls what a reference names now, even if the caller has an image of that name.
func (c *Client) RefreshImage(ctx context.Context, ref string, progress func(string)) error {
	if images.Lookup(images.ShortName(ref)) != nil {
		return api.Refusef("%s is in the catalog, and is built instead: rangectl images build %[1]s", images.ShortName(ref))
	}
	return c.pull(ctx, ref, true, progress)
}

func (c *Client) pull(ctx context.Context, ref string, refresh bool, progress func(string)) error {
	err := c.imageStore(ctx, func(store api.ImageStoreService) error {
		begun, err := store.Begin(ctx, &api.Name{Name: ref})
		if err != nil || begun.GetPresent() && !refresh {
			return err
		}
		remote, err := registry.Open(ctx, ref, progress)
		if err != nil {
			return err
		}
		progress("pulling the image " + ref)
		target, err := remote.Resolve(ctx)
		if err != nil {
			return err
		}
		req := &api.FinishRequest{Target: &api.Blob{MediaType: target.MediaType, Digest: target.Digest.String(), Size: target.Size}}
		for asked := map[string]bool{}; ; {
			wanted, err := store.Finish(ctx, req)
			if err != nil || len(wanted.GetBlobs()) == 0 {
				return err
			}
			for _, blob := range wanted.GetBlobs() {
				if asked[blob.GetDigest()] {
					return fmt.Errorf("it gives its part %s two sizes", blob.GetDigest())
				}
				asked[blob.GetDigest()] = true
			}
			if err := relay(ctx, remote, store, ref, wanted.GetBlobs(), progress); err != nil {
				return err
			}
		}
	})
	return failed(ctx, "pull the image "+ref, err)
}

// failed words the error, if there is one, of an exchange with a registry, whose text may be in it.
func failed(ctx context.Context, what string, err error) error {
	if err == nil {
		return nil
	}
	return cmp.Or(context.Cause(ctx), api.Refusef("%s: %s", what, agent.Printable(agent.Message(err))))
}

// relay passes blobs from a registry to the engine.
func relay(ctx context.Context, remote *registry.Remote, store api.ImageStoreService, ref string, blobs []*api.Blob, progress func(string)) error {
	var done, total int64
	for _, blob := range blobs {
		done, total = done+blob.GetOffset(), total+blob.GetSize()
	}
	if done > 0 {
		progress(fmt.Sprintf("  %s: resuming at %s of %s", ref, size(done), size(total)))
	} else if ctrimages.IsLayerType(blobs[0].GetMediaType()) {
		progress(fmt.Sprintf("  %s: %s to download", ref, size(total)))
	}
	moved := newMeter(ref, done, total, progress)
	group, fetching := errgroup.WithContext(ctx)
	group.SetLimit(parallelBlobs)
	for _, blob := range blobs {
		group.Go(func() error {
			return upload(ctx, store, blob.GetDigest(), blob.GetOffset(), func(to io.Writer) error {
				wanted := ocispec.Descriptor{MediaType: blob.GetMediaType(), Digest: digest.Digest(blob.GetDigest()), Size: blob.GetSize()}
				return remote.Fetch(fetching, wanted, blob.GetOffset(), io.MultiWriter(to, moved))
			})
		})
	}
	err := group.Wait()
	if err == nil {
		moved.checking()
	}
	return err
}

// withImages makes a request, and makes it again after pulling each image that it turns out to lack.
func (c *Client) withImages(ctx context.Context, progress func(string), request func() error) error {
	for pulled := map[string]bool{}; ; {
		err := request()
		name, missing := api.Missing(err)
		if !missing || pulled[name] {
			return err
		}
		pulled[name] = true
		if pullErr := c.PullImage(ctx, name, progress); ctx.Err() != nil {
			return context.Cause(ctx)
		} else if pullErr != nil {
			return api.Missingf(name, "%s\nCould not %s\nIf Docker has it, run: rangectl images import docker-daemon:%s",
				agent.Message(err), agent.Message(pullErr), name)
		}
	}
}
