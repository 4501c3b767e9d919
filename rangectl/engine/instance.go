package engine

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/containerd/ttrpc"
	"google.golang.org/grpc/status"

	agent "ranges/agent/api"
	"ranges/rangectl/api"
	"ranges/rangectl/engine/admission"
	"ranges/rangectl/engine/network"
	"ranges/rangectl/plan"
	shim "ranges/shim/api"
)

// The files in a range's run folder.
const (
	socketFile      = "guests.sock"
	networkLockFile = "network.lock"
	// readyFile exists while the range is fit to be taken over by another engine.
	readyFile = "ready"
)

// instance is a range that exists, or is being made or removed.
type instance struct {
	*record
	dir     string
	network *network.Network
	// ticket is nil for a scratch range, which runs on its requester's.
	ticket *admission.Ticket
	// provisioning is nil unless the range exists for recipes to run in.
	provisioning *provisioning
	// These two are set before the range is running.
	stages   []*api.Stage
	warnings []string
	// created, if not nil, is called once the guests exist and before any runs.
	created func()
	// abort cancels a start that is under way.
	abort context.CancelCauseFunc
	// changing is held for the whole of a start or a removal.
	changing sync.Mutex
	removed  bool

	mu     sync.Mutex
	status string
	expiry *time.Timer
	shim   *ttrpc.Client
}

func (e *Engine) newInstance(r *record) *instance {
	in := &instance{record: r, dir: filepath.Join(e.Folders.Run, "ranges", r.ID), status: api.Starting, abort: func(error) {}}
	in.network = &network.Network{ID: r.ID, RunDir: in.dir, StateDir: filepath.Join(e.recordsDir(), r.ID), Fence: e.Fence}
	return in
}

func sizeOf(p *plan.Plan) admission.Size {
	needs := p.Resources()
	return admission.Size{CPUs: needs.CPUs, MemoryMB: needs.MemoryMB}
}

func (r *record) lease() lease { return lease{r.Owner, r.Lease} }

func (in *instance) path(name string) string { return filepath.Join(in.dir, name) }

func (in *instance) state() string {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.status
}

func (in *instance) errRemoved() error {
	return status.Errorf(agent.Unknown, "the range %s has been removed", in.Name)
}

// guests returns the connection to the range's shim.
func (in *instance) guests() (*ttrpc.Client, error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.status == api.Removing {
		return nil, in.errRemoved()
	}
	if in.shim == nil {
		conn, err := net.Dial("unix", in.path(socketFile))
		if errors.Is(err, syscall.ENOENT) || errors.Is(err, syscall.ECONNREFUSED) {
			return nil, status.Error(agent.Stopped, "the guest has stopped: its shim is gone")
		}
		if err != nil { // such as EMFILE, which says nothing about the shim
			return nil, status.Errorf(agent.Unreachable, "connect to the shim: %v", err)
		}
		in.shim = ttrpc.NewClient(conn)
	}
	return in.shim, nil
}

// ask makes a call to the range's shim.
func ask[T any](in *instance, f func(*ttrpc.Client) (T, error)) (result T, err error) {
	client, err := in.guests()
	if err != nil {
		return result, err
	}
	if result, err = f(client); err == nil {
		return result, nil
	}
	if _, answered := status.FromError(err); !answered && !errors.Is(err, context.Canceled) && !errors.Is(err, context.DeadlineExceeded) {
		in.mu.Lock()
		if in.shim == client {
			_ = client.Close()
			in.shim = nil
		}
		in.mu.Unlock()
	}
	if _, gone := in.guests(); gone != nil {
		err = gone
	}
	return result, err
}

// all returns the ranges by name.
func (e *Engine) all() []*instance {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.SortedFunc(maps.Values(e.ranges), func(a, b *instance) int { return strings.Compare(a.Name, b.Name) })
}

// find returns a range of the uid's. Another's is as good as absent.
func (e *Engine) find(uid uint32, name string) (*instance, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if in := e.ranges[name]; in != nil && in.Owner == uid && !in.Scratch {
		return in, nil
	}
	return nil, status.Errorf(agent.Unknown, "there is no range %q", name)
}

// adopt starts looking after a range that is ready.
func (e *Engine) adopt(in *instance) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.status == api.Starting {
		in.status = api.Running
	}
	if !in.Expires.IsZero() {
		in.expiry = time.AfterFunc(time.Until(in.Expires), func() { e.discard(in, "its time ran out") })
	}
	if in.Kept {
		in.ticket.Keep()
	} else if in.Lease != "" {
		e.leases.expect(in.lease())
	}
}

// keep frees a range from its lease.
func (e *Engine) keep(in *instance) error {
	in.changing.Lock()
	defer in.changing.Unlock()
	if in.removed {
		return nil
	}
	in.mu.Lock()
	in.Kept = true
	in.mu.Unlock()
	in.ticket.Keep()
	return e.save(in.record)
}

// lapse removes the ranges of a lease that nobody holds any more.
func (e *Engine) lapse(l lease) {
	_ = e.dropSpares(func(s *spare) bool { return s.lease() == l }) // one that is left is met again below
	for _, in := range e.all() {
		in.mu.Lock()
		leased := in.lease() == l && !in.Kept
		in.mu.Unlock()
		if leased {
			go e.discard(in, "its lease lapsed")
		}
	}
}

// discard removes a range for a reason of the engine's own.
func (e *Engine) discard(in *instance, reason string) {
	slog.Info("removing a range", "range", in.Name, "reason", reason)
	if err := e.remove(context.Background(), in); err != nil {
		slog.Error("remove a range", "range", in.Name, "error", err)
	}
}

func (e *Engine) describe(ctx context.Context, in *instance) *api.Range {
	r := &api.Range{
		Name: in.Name, Status: in.state(), Foothold: in.Plan.Foothold, Accelerator: in.Accelerator, Labels: in.Labels,
		CreatedUnix: in.Created.Unix(), Held: e.leases.held(in.lease()),
		KernelVersion: in.KernelVersion, EngineVersion: api.CurrentVersion(),
	}
	if r.Status == api.Running {
		r.Stages = in.stages
		r.Warnings = in.warnings
	}
	if r.Draws = in.Draws; in.provisioning != nil {
		r.Pending = in.provisioning.pending
	}
	for _, s := range in.Plan.Segments {
		if s.Pcap != nil {
			r.Recorded = append(r.Recorded, s.Name)
		}
	}
	if !in.Expires.IsZero() {
		r.ExpiresUnix = in.Expires.Unix()
	}
	for i := range in.Plan.Guests {
		guest := in.describeGuest(ctx, i)
		if r.Guests = append(r.Guests, guest); failed(guest.GetStatus()) && r.Status == api.Running {
			r.Status = api.Degraded
		}
	}
	return r
}

func (in *instance) describeGuest(ctx context.Context, i int) *api.Guest {
	g := &in.Plan.Guests[i]
	guest := &api.Guest{Name: g.Name, Image: g.Image, ImageDigest: in.Images[g.Image], Task: in.containerID(i)}
	for _, nic := range g.Interfaces {
		guest.Addresses = append(guest.Addresses, nic.IP.String())
	}
	if in.state() == api.Running {
		guest.Status = in.guestStatus(ctx, g.Name)
	}
	return guest
}

// guestStatus asks the shim. If that does not answer in time, the status is unresponsive and not stopped.
func (in *instance) guestStatus(ctx context.Context, guest string) *shim.Status {
	ctx, cancel := context.WithTimeout(ctx, agent.Wait)
	defer cancel()
	status, err := ask(in, func(c *ttrpc.Client) (*shim.Status, error) {
		return shim.NewGuestsClient(c).State(ctx, &agent.Target{Guest: guest})
	})
	if err == nil {
		return status
	}
	switch agent.Class(err) {
	case agent.Stopped:
		return &shim.Status{StopReason: shim.StopReason_SHIM_EXITED, Stopped: agent.Message(err)}
	case agent.Unknown:
		return &shim.Status{StopReason: shim.StopReason_TASK_DELETED, Stopped: agent.Message(err)}
	}
	return &shim.Status{Unresponsive: true}
}

// failed is false for a container that has finished its work.
func failed(status *shim.Status) bool { return status.GetStopped() != "" && !status.GetFinished() }
