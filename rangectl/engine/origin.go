package engine

import (
	"context"
	"path/filepath"

	"github.com/containerd/errdefs"
	"google.golang.org/protobuf/proto"

	"ranges/images"
	"ranges/rangectl/api"
	"ranges/rangectl/engine/snapshot"
	shim "ranges/shim/api"
)

// origin is what a range's guests start from.
type origin int

const (
	fromNothing origin = iota
	fromKernels
	fromCheckpoint
	fromSnapshot
)

func (b *blueprint) origin(req *api.UpRequest) origin {
	switch {
	case req.GetCold():
		return fromNothing
	case req.GetFreshBoot() || req.GetProvision():
		return fromKernels
	case b.snapshot != nil:
		return fromSnapshot
	case len(b.plan.Draws) > 0: // services must see them as they start
		return fromKernels
	}
	return fromCheckpoint
}

// locate finds the disks that guests are to boot, and refuses memory that was saved on another kind of machine.
func (b *blueprint) locate(from origin) error {
	if b.snapshot == nil {
		return b.requireProvisioned()
	}
	if from != fromSnapshot {
		return nil
	}
	if reason := b.snapshot.Machine.Differs(snapshot.MachineOf(b.host)); reason != "" {
		return b.unresumable(reason)
	}
	// Saved memory resumes with the kernel and the virtual hardware that it was saved with.
	b.host = proto.CloneOf(b.host)
	b.host.Modules = b.snapshot.Path(snapshot.ModulesFile)
	b.host.KernelVersion = b.snapshot.KernelVersion
	b.host.Devices = b.snapshot.Machine.Devices
	return nil
}

// onKernels leaves a guest's options as they are, which clones its kernel template.
func onKernels(*shim.Options) {}

func (e *Engine) start(ctx context.Context, b *blueprint, in *instance, from origin) error {
	switch from {
	case fromNothing:
		return e.launch(ctx, b, in, func(o *shim.Options) { o.Start = &shim.Options_Cold{Cold: true} })
	case fromKernels:
		return e.launch(ctx, b, in, onKernels)
	case fromSnapshot:
		return e.fork(ctx, b, in)
	}
	return e.clone(ctx, b, in)
}

// clone starts a range from its checkpoint, making that anew if it turns out to be damaged.
func (e *Engine) clone(ctx context.Context, b *blueprint, in *instance) error {
	for retried := false; ; retried = true {
		dir, err := e.checkpoint(ctx, b)
		if err != nil {
			return err
		}
		b.trace.done("checkpoint")
		err = e.launch(ctx, b, in, func(o *shim.Options) {
			o.Start = &shim.Options_RestoreFrom{RestoreFrom: filepath.Join(dir, o.GetGuest())}
		})
		if retried || !errdefs.IsDataLoss(err) {
			return err
		}
		b.cache.Say("the checkpoint is damaged")
		images.Discard(dir)
		if err := e.teardown(context.WithoutCancel(ctx), in); err != nil {
			return err
		}
		if err := e.save(in.record); err != nil {
			return err
		}
	}
}
