package task

import (
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/containerd/ttrpc"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	agent "ranges/agent/api"
	"ranges/shim/api"
	"ranges/shim/vm"
)

// guests implements [api.GuestsService], and passes on [agent.OperationsService].
type guests struct{ *service }

var errTaskDeleted = status.Error(agent.Stopped, "the guest has stopped: its task was deleted")

// serveGuests starts the guest service, once for the group. The caller holds s.mu.
func (s *service) serveGuests(path string) error {
	if s.guestSocket != nil {
		return nil
	}
	server, err := ttrpc.NewServer(ttrpc.WithServerHandshaker(ttrpc.UnixSocketRequireSameUser()))
	if err != nil {
		return err
	}
	api.RegisterGuestsService(server, guests{s})
	agent.RegisterOperationsService(server, guests{s})
	if s.guestSocket, err = net.Listen("unix", path); err != nil {
		return fmt.Errorf("serve the guests: %w", err)
	}
	go server.Serve(context.Background(), s.guestSocket) //nolint:errcheck // it ends when the socket is closed
	return nil
}

func (g guests) named(target *agent.Target) *task {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.guests[target.GetGuest()]
}

func with[T any](ctx context.Context, g guests, target *agent.Target, f func(*vm.VM) (T, error)) (T, error) {
	return withTask(ctx, g, target, func(t *task) (T, error) { return f(t.vm) })
}

func withTask[T any](ctx context.Context, g guests, target *agent.Target, f func(*task) (T, error)) (none T, _ error) {
	t := g.named(target)
	if t != nil && t.awaitCreated(ctx) {
		return f(t)
	}
	if ctx.Err() != nil {
		return none, context.Cause(ctx)
	}
	return none, errTaskDeleted
}

func (g guests) Ready(ctx context.Context, target *agent.Target) (*api.Status, error) {
	return withTask(ctx, g, target, func(t *task) (*api.Status, error) {
		if t.vm.Opaque() {
			return &api.Status{}, t.vm.Err()
		}
		if err := t.vm.Ready(ctx, &agent.ReadyRequest{Settle: t.options.GetSettle()}); err != nil {
			return nil, fmt.Errorf("wait for its services: %w", t.vm.Fail(err))
		}
		if err := t.noteEnd(ctx); err != nil {
			return nil, err
		}
		return t.status(), nil
	})
}

func (g guests) Preload(ctx context.Context, target *agent.Target) (*emptypb.Empty, error) {
	return with(ctx, g, target, func(v *vm.VM) (*emptypb.Empty, error) {
		return &emptypb.Empty{}, v.Ready(ctx, &agent.ReadyRequest{Preload: true, Settle: true})
	})
}

func (g guests) State(ctx context.Context, target *agent.Target) (*api.Status, error) {
	state, err := withTask(ctx, g, target, func(t *task) (*api.Status, error) { return t.status(), nil })
	if errors.Is(err, errTaskDeleted) {
		return &api.Status{StopReason: api.StopReason_TASK_DELETED, Stopped: agent.Message(err)}, nil
	}
	return state, err
}

func (g guests) Console(ctx context.Context, target *agent.Target) (*api.Text, error) {
	return with(ctx, g, target, func(v *vm.VM) (*api.Text, error) { return &api.Text{Text: v.Console()}, nil })
}

func (g guests) Audit(ctx context.Context, target *agent.Target) (*api.Text, error) {
	return with(ctx, g, target, func(v *vm.VM) (*api.Text, error) {
		found, err := v.Audit()
		return &api.Text{Text: []byte(found)}, err
	})
}

func (g guests) Defer(ctx context.Context, req *api.DeferRequest) (*emptypb.Empty, error) {
	return withTask(ctx, g, &agent.Target{Guest: req.GetGuest()}, func(t *task) (*emptypb.Empty, error) {
		return &emptypb.Empty{}, t.cgroup.Defer(req.GetDeferred())
	})
}

func (g guests) Save(ctx context.Context, req *api.SaveRequest) (*api.Saved, error) {
	g.saving.Lock()
	defer g.saving.Unlock()
	saved, folders := &api.Saved{Images: map[string]string{}}, map[*vm.VM]string{}
	for name, dir := range req.GetFolders() {
		v, err := with(ctx, g, &agent.Target{Guest: name}, func(v *vm.VM) (*vm.VM, error) { return v, v.Err() })
		if err != nil {
			return nil, fmt.Errorf("guest %s: %w", name, err)
		}
		folders[v] = dir
		saved.Images[name], saved.Modules = v.Disks()
	}
	paused, err := vm.Save(ctx, folders, req)
	saved.PausedNs = paused.Nanoseconds()
	return saved, err
}

func (g guests) Poll(ctx context.Context, req *agent.PollRequest) (*agent.PollResponse, error) {
	return with(ctx, g, req.GetTarget(), func(v *vm.VM) (*agent.PollResponse, error) { return v.Poll(ctx, req) })
}

func (g guests) Feed(ctx context.Context, req *agent.FeedRequest) (*agent.FeedResponse, error) {
	return with(ctx, g, req.GetTarget(), func(v *vm.VM) (*agent.FeedResponse, error) { return v.Feed(ctx, req) })
}

func (g guests) Control(ctx context.Context, req *agent.ControlRequest) (*emptypb.Empty, error) {
	return with(ctx, g, req.GetTarget(), func(v *vm.VM) (*emptypb.Empty, error) { return v.Control(ctx, req) })
}
