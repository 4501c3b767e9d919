package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	tasks "github.com/containerd/containerd/api/services/tasks/v1"
	"github.com/containerd/ttrpc"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/types/known/emptypb"

	"ranges/images"
	"ranges/rangectl/api"
	"ranges/rangectl/engine/snapshot"
	"ranges/rangectl/plan"
	shim "ranges/shim/api"
)

const (
	// maxSpares bounds those of one lease, whose samples may all differ.
	maxSpares = 4
	// headStart leaves the CPUs to the sample that has just begun, for its set-up.
	headStart = 60 * time.Millisecond
	// maxDeferral bounds how long a busy machine keeps a spare running, and so ageing.
	maxDeferral = 2 * time.Second
)

// spare is a range that is made ahead of the sample that is to get it. It does not age while it waits:
// one that is resumed from saved memory is paused, and one on cloned kernels has run nothing of its images.
type spare struct {
	*instance
	key  string
	from origin
	// hurry skips what is only worth doing while nobody waits.
	hurry, cancel context.CancelFunc
	// made is closed once err says whether that succeeded.
	made chan struct{}
	err  error
}

// spareKey is the same for requests whose ranges can stand in for each other. It is empty for one that is to have no spare.
func (b *blueprint) spareKey(req *api.UpRequest, from origin) string {
	// A paused copy of a routed network would take traffic that is meant for a live one. Nothing can set an opaque guest's clock.
	routed := slices.ContainsFunc(b.plan.Segments, func(s plan.Segment) bool { return s.Mode == plan.Routed })
	opaque := slices.ContainsFunc(b.plan.Guests, func(g plan.Guest) bool { return g.Opaque != nil })
	if !req.GetAgain() || req.GetLease() == "" || req.GetProvision() || from == fromNothing || routed || opaque {
		return ""
	}
	// A snapshot's name can be reused after it is removed.
	var snapshotFiles map[string]snapshot.File
	if b.snapshot != nil {
		snapshotFiles = b.snapshot.Files
	}
	return images.Key(b.owner, req.GetLease(), from, snapshotFiles, b.checkpointKey(), fmt.Sprint(b.uplink))
}

// makeSpare starts on a spare, unless there is one already or no room is going unused.
func (e *Engine) makeSpare(b blueprint, req *api.UpRequest, from origin, key string) {
	b.cache.Progress, b.trace = nil, &trace{}
	r := b.newRecord("spare-" + api.RandomWord(8))
	r.Scratch, r.Owner, r.Lease, r.Draws = true, b.owner, req.GetLease(), b.draws()
	s := &spare{instance: e.newInstance(r), key: key, from: from, made: make(chan struct{})}

	// Under the lock, so that whoever finds the room taken also finds the spare.
	e.mu.Lock()
	defer e.mu.Unlock()
	if slices.ContainsFunc(e.spares, func(other *spare) bool { return other.key == key }) {
		return
	}
	if s.ticket = e.queue.Borrow(sizeOf(b.plan)); s.ticket == nil {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	leisure, hurry := context.WithCancel(ctx)
	s.hurry, s.cancel, e.spares = hurry, cancel, append(e.spares, s)
	own := slices.DeleteFunc(slices.Clone(e.spares), func(other *spare) bool { return other.lease() != s.lease() })
	go func() {
		defer close(s.made)
		_ = e.dropSpares(func(other *spare) bool { return len(own) > maxSpares && other == own[0] }) // it is tried again
		s.err = e.create(ctx, s.instance, func(ctx context.Context) error { return e.park(ctx, leisure, &b, s, req.GetPlanted()) })
		if s.err != nil && ctx.Err() == nil {
			slog.Warn("make a spare", "range", b.plan.Name, "error", s.err)
		}
	}()
	e.leases.expect(s.lease())
}

func (e *Engine) park(ctx, leisure context.Context, b *blueprint, s *spare, planted []string) error {
	select {
	case <-time.After(headStart):
	case <-leisure.Done():
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if s.from == fromKernels {
		return e.createGuests(ctx, b, s.instance, onKernels)
	}
	if err := e.wake(ctx, leisure, b, s, planted); err != nil {
		return err
	}
	// Even for a sample that is waiting, since resuming is what puts right a clock that was set late.
	return e.eachTask(ctx, s.instance, func(ctx context.Context, id string) error {
		_, err := e.daemon.TaskService().Pause(ctx, &tasks.PauseTaskRequest{ContainerID: id})
		return err
	})
}

// wake runs a spare's guests, at first only on CPUs that no sample wants.
func (e *Engine) wake(ctx, leisure context.Context, b *blueprint, s *spare, planted []string) error {
	var restored errgroup.Group
	deferring, done := context.WithCancel(leisure)
	s.created = func() {
		if deferring.Err() == nil {
			_ = s.deferGuests(ctx, true) // it is only for speed
			time.AfterFunc(maxDeferral, done)
			restored.Go(func() error { <-deferring.Done(); return s.deferGuests(ctx, false) })
		}
	}
	err := e.start(ctx, b, s.instance, s.from)
	if err == nil && s.rehearses(s.from) {
		_ = eachGuest(s.Plan, func(_ int, g *plan.Guest) error {
			s.rehearse(ctx, leisure, g, slices.Contains(planted, g.Name))
			return nil
		})
	}
	done()
	return cmp.Or(err, restored.Wait(), context.Cause(ctx))
}

func (s *spare) deferGuests(ctx context.Context, deferred bool) error {
	steady, cancel := steadily(ctx)
	defer cancel()
	return eachGuest(s.Plan, func(_ int, g *plan.Guest) error {
		_, err := ask(s.instance, func(c *ttrpc.Client) (*emptypb.Empty, error) {
			return shim.NewGuestsClient(c).Defer(steady, &shim.DeferRequest{Guest: g.Name, Deferred: deferred})
		})
		return err
	})
}

func (e *Engine) eachTask(ctx context.Context, in *instance, f func(ctx context.Context, id string) error) error {
	steady, cancel := steadily(ctx)
	defer cancel()
	return eachGuest(in.Plan, func(i int, _ *plan.Guest) error { return fromShim(f(steady, in.containerID(i))) })
}

// claimSpares takes spares off the list, after which they are the caller's to hand over or remove.
func (e *Engine) claimSpares(wanted func(*spare) bool) (claimed []*spare) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.spares = slices.DeleteFunc(e.spares, func(s *spare) bool {
		if !wanted(s) {
			return false
		}
		claimed = append(claimed, s)
		return true
	})
	return claimed
}

func (e *Engine) dropSpares(unwanted func(*spare) bool) (err error) {
	for _, s := range e.claimSpares(unwanted) {
		err = errors.Join(err, e.removeSpare(s))
	}
	return err
}

func (e *Engine) removeSpare(s *spare) error {
	s.cancel()
	if <-s.made; s.err == nil { // a failed start has removed it already
		return e.remove(context.Background(), s.instance)
	}
	return nil
}

// takeSpare returns a sound spare, or nil. It waits for one that is being made, which has a head start on any other.
func (e *Engine) takeSpare(ctx context.Context, key string) *spare {
	for _, s := range e.claimSpares(func(s *spare) bool { return s.key == key }) {
		s.hurry()
		select {
		case <-s.made:
			if s.err == nil && s.whole(ctx) {
				return s
			}
		case <-ctx.Done():
		}
		_ = e.removeSpare(s) // it is tried again
	}
	return nil
}

func (s *spare) whole(ctx context.Context) bool {
	return !slices.ContainsFunc(s.Plan.Guests, func(g plan.Guest) bool {
		status := s.guestStatus(ctx, g.Name)
		return failed(status) || status.GetUnresponsive() || status.GetWaitingForDisk()
	})
}

// handOver makes a spare the range of a record, and finishes its start.
func (e *Engine) handOver(ctx context.Context, b *blueprint, r *record, s *spare) (*instance, error) {
	defer e.removeSpare(s) //nolint:errcheck // it does nothing to one that has been ceded, and is tried again
	r.ID, r.Stem, r.Draws = s.ID, s.Name, s.Draws
	in := e.newInstance(r)
	b.trace.done(api.WarmPoolStage)
	return in, e.create(ctx, in, func(ctx context.Context) error {
		err := e.cede(s, in)
		if err == nil && s.from == fromKernels {
			err = e.startGuests(ctx, b, in, onKernels)
		} else if err == nil {
			err = e.eachTask(ctx, in, func(ctx context.Context, id string) error {
				_, err := e.daemon.TaskService().Resume(ctx, &tasks.ResumeTaskRequest{ContainerID: id})
				return err
			})
		}
		if err != nil {
			return err
		}
		return e.declareReady(ctx, b, in)
	})
}

// cede gives all that a spare holds to its heir, and forgets the spare.
func (e *Engine) cede(s *spare, heir *instance) error {
	s.changing.Lock()
	defer s.changing.Unlock()
	connection, err := s.guests()
	if err != nil {
		return err
	}
	s.removed, heir.ticket = true, s.ticket
	heir.mu.Lock()
	heir.shim = connection
	heir.mu.Unlock()
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.ranges, s.Name)
	return nil
}
