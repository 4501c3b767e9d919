package engine

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/containerd/ttrpc"
	"google.golang.org/protobuf/types/known/emptypb"

	agent "ranges/agent/api"
	"ranges/images"
	"ranges/rangectl/api"
	"ranges/rangectl/plan"
	shim "ranges/shim/api"
)

// checkpointKey covers all that the saved state depends on: the machine, the
// plan, the images, and all that each guest is told when it starts.
func (b *blueprint) checkpointKey() string {
	parts := []any{b.host.GetFingerprint(), b.plan.Hash()}
	for i := range b.plan.Guests {
		g := &b.plan.Guests[i]
		image := b.images[g.Image]
		// The guest's kernel knows where things are on the disk, which packing again may change.
		packed := images.ReadPublicationTime(filepath.Dir(image.Disk), filepath.Base(image.Disk))
		parts = append(parts, image.Digest, packed, guestSpec(g, image.Config), guestSetup(b.plan, g), b.diskIdentity(g))
	}
	return images.Key(parts...)
}

func (b *blueprint) hasCheckpoint() bool {
	return images.Use(filepath.Join(b.cache.Dir, images.Checkpoints, b.checkpointKey()))
}

// checkpoint returns the folder of the range's checkpoint, which has a folder
// for each guest. The caller has been admitted, and so has room to make it.
func (e *Engine) checkpoint(ctx context.Context, b *blueprint) (string, error) {
	return b.mirror.Get(ctx, b.cache, images.Checkpoints, b.checkpointKey(), func(dir string) error {
		b.cache.Trim(e.templateBytes)
		if len(b.plan.Draws) > 0 {
			b.cache.Say("booting %s once, to check its services", b.plan.Name)
		} else {
			b.cache.Say("booting %s once, to clone it from now on", b.plan.Name)
		}
		in := e.newInstance(b.newRecord("checkpoint-" + api.RandomWord(8)))
		in.Scratch = true
		return e.create(ctx, in, func(ctx context.Context) error {
			if err := e.launch(ctx, b, in, func(o *shim.Options) { o.Settle = true }); err != nil {
				return err
			}
			// Such a range boots for each sample. All that the empty entry says is that its services have been seen to start.
			if len(b.plan.Draws) > 0 {
				return e.removeLocked(ctx, in)
			}
			b.cache.Say("saving the checkpoint")
			if err := in.preload(ctx); err != nil {
				return err
			}
			managed := slices.DeleteFunc(slices.Clone(in.Plan.Guests), func(g plan.Guest) bool { return g.Opaque != nil })
			_, err := in.save(ctx, dir, managed, &shim.SaveRequest{Memory: true})
			return errors.Join(err, e.removeLocked(ctx, in))
		})
	})
}

// preload takes seconds, and so is only for guests that have taken longer to provision.
func (in *instance) preload(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	return eachGuest(in.Plan, func(_ int, g *plan.Guest) error {
		if !g.Provisioned() {
			return nil
		}
		_, err := ask(in, func(c *ttrpc.Client) (*emptypb.Empty, error) {
			return shim.NewGuestsClient(c).Preload(ctx, &agent.Target{Guest: g.Name})
		})
		return err
	})
}

// save writes guests into folders of their names.
func (in *instance) save(ctx context.Context, dir string, guests []plan.Guest, req *shim.SaveRequest) (*shim.Saved, error) {
	req.Folders = map[string]string{}
	for _, g := range guests {
		req.Folders[g.Name] = filepath.Join(dir, g.Name)
		if err := os.Mkdir(req.Folders[g.Name], 0o700); err != nil {
			return nil, err
		}
	}
	// Seen through, or the shim would still be writing while the folder was removed.
	ctx, cancel := steadily(ctx)
	defer cancel()
	saved, err := ask(in, func(c *ttrpc.Client) (*shim.Saved, error) { return shim.NewGuestsClient(c).Save(ctx, req) })
	if err != nil {
		return nil, fmt.Errorf("save the range: %w", err)
	}
	return saved, nil
}
