package engine

import (
	"context"
	"errors"
	"os"
	"slices"
	"time"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"ranges/rangectl/api"
	"ranges/rangectl/engine/admission"
	"ranges/rangectl/engine/snapshot"
	"ranges/rangectl/plan"
)

// prepare makes all that up would clone from.
func (e *Engine) prepare(ctx context.Context, uid uint32, req *api.UpRequest, progress func(string)) error {
	b, err := e.outfit(ctx, uid, req, progress)
	if err != nil {
		return err
	}
	from := b.origin(req)
	// A provisioned range that is to boot for each sample is still booted once now, to check its services.
	wanted := from == fromCheckpoint || from == fromKernels && b.snapshot == nil && slices.ContainsFunc(b.plan.Guests, func(g plan.Guest) bool { return g.Provisioned() })
	if err := b.locate(from); err != nil || !wanted || b.hasCheckpoint() {
		return err
	}
	ticket := e.queue.Join(sizeOf(b.plan), req.GetLease() == "")
	defer ticket.Release()
	if err := e.admit(ctx, b, ticket); err != nil {
		return err
	}
	_, err = e.checkpoint(ctx, b)
	return err
}

func (e *Engine) admit(ctx context.Context, b *blueprint, ticket *admission.Ticket) error {
	if ticket.Waiting() {
		_ = e.dropSpares(func(*spare) bool { return true }) // one that is left is tried again, and the wait goes on
	}
	err := ticket.Wait(ctx, func(used admission.Size) {
		b.cache.Say("waiting for room: other ranges hold %s of %s", used, e.queue.Capacity())
	})
	if errors.Is(err, admission.ErrNoRoom) {
		return api.Refusef("%v", err)
	}
	return err
}

// up starts a range. If it cannot, nothing of the range is left. Asked to provision what needs none, it returns nil.
func (e *Engine) up(ctx context.Context, uid uint32, req *api.UpRequest, progress func(string)) (*instance, error) {
	b, err := e.outfit(ctx, uid, req, progress)
	if err != nil {
		return nil, err
	}
	from := b.origin(req)
	var build *provisioning
	if req.GetProvision() && b.snapshot == nil {
		if build, err = e.beginProvisioning(ctx, b, req.GetUplink()); build == nil {
			return nil, err
		}
	} else if err := b.locate(from); err != nil {
		return nil, err
	}
	r := b.newRecord(req.GetName())
	if build == nil {
		r.Draws = b.draws()
	}
	r.Owner, r.Labels, r.Lease = uid, req.GetLabels(), req.GetLease()
	if ttl := req.GetTtlMs(); ttl > 0 {
		r.Expires = r.Created.Add(time.Duration(ttl) * time.Millisecond)
	}
	b.trace.done("plan and images")
	key := b.spareKey(req, from)
	var in *instance
	if s := e.takeSpare(ctx, key); s != nil {
		in, err = e.handOver(ctx, b, r, s)
	} else {
		in, err = e.startAnew(ctx, b, r, from, build)
	}
	if err == nil && key != "" {
		e.makeSpare(*b, req, from, key)
	}
	return in, err
}

func (e *Engine) startAnew(ctx context.Context, b *blueprint, r *record, from origin, build *provisioning) (*instance, error) {
	in := e.newInstance(r)
	in.provisioning = build
	// Someone who runs "rangectl up" is there to make room; an eval is not.
	in.ticket = e.queue.Join(sizeOf(b.plan), r.Lease == "")
	return in, e.create(ctx, in, func(ctx context.Context) error {
		if err := e.admit(ctx, b, in.ticket); err != nil {
			return err
		}
		b.trace.done("record and admission")
		if err := e.start(ctx, b, in, from); err != nil {
			return err
		}
		if in.rehearses(from) {
			in.rehearseBehind()
		}
		return e.declareReady(ctx, b, in)
	})
}

func (e *Engine) declareReady(ctx context.Context, b *blueprint, in *instance) error {
	if err := context.Cause(ctx); err != nil {
		return err
	}
	if err := os.WriteFile(in.path(readyFile), nil, 0o600); err != nil {
		return err
	}
	in.stages = b.trace.stages
	in.warnings = b.trace.listWarnings()
	e.adopt(in)
	return nil
}

func (b *blueprint) newRecord(name string) *record {
	r := &record{
		Version: recordVersion, ID: api.RandomWord(16), Name: name, Plan: b.plan,
		Images: map[string]string{}, Accelerator: b.host.GetAccelerator(), Created: time.Now(),
		Configs: map[string]ocispec.ImageConfig{}, Machine: snapshot.MachineOf(b.host), Draws: draw(b.plan.Draws, usual),
		KernelVersion: b.host.GetKernelVersion(),
	}
	for name, image := range b.images {
		r.Images[name], r.Configs[name] = image.Digest.String(), image.Config
	}
	return r
}

// create registers a range and runs start, removing the range again if that fails.
func (e *Engine) create(ctx context.Context, in *instance, start func(context.Context) error) error {
	ctx, in.abort = context.WithCancelCause(ctx)
	defer in.abort(nil)
	in.changing.Lock()
	defer in.changing.Unlock()
	if err := e.register(in); err != nil {
		if in.ticket != nil {
			in.ticket.Release()
		}
		in.provisioning.end()
		return err
	}
	err := e.save(in.record)
	if err == nil {
		err = start(ctx)
	}
	if err != nil {
		return errors.Join(err, e.removeLocked(ctx, in))
	}
	return nil
}

// register gives a range its name: the one asked for, or the plan's made unique.
func (e *Engine) register(in *instance) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.ranges[in.Name] != nil {
		return api.Refusef("the name %s is taken; choose another, or remove that range first", in.Name)
	}
	if in.Name == "" {
		in.Name = in.Plan.Name
	}
	for e.ranges[in.Name] != nil {
		in.Name = in.Plan.Name + "-" + api.RandomWord(4)
	}
	e.ranges[in.Name] = in
	return nil
}
