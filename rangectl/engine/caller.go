package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/containerd/ttrpc"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	agent "ranges/agent/api"
	"ranges/images"
	"ranges/rangectl/api"
	"ranges/rangectl/engine/network"
	"ranges/rangectl/plan"
	shim "ranges/shim/api"
)

// caller is the engine as one client sees it. It implements
// [api.EngineService], and passes on [agent.OperationsService].
type caller struct {
	e   *Engine
	uid uint32
	// connected ends with the client's connection.
	connected context.Context

	capturing sync.Mutex
	capture   *network.Capture
}

type eventStream interface{ Send(*api.Event) error }

// report runs something slow, sending its progress and then its last event, if it has one.
func (c *caller) report(stream eventStream, run func(progress func(string)) (*api.Event, error)) (err error) {
	defer api.RecoverPanic(&err)
	if done, ok := c.e.occupy(); ok {
		defer done()
	}
	last, err := run(func(step string) { _ = stream.Send(&api.Event{Progress: step}) })
	if err == nil && last != nil {
		err = stream.Send(last)
	}
	return api.Outward(err)
}

func (c *caller) Up(ctx context.Context, req *api.UpRequest, stream api.Engine_UpServer) error {
	return c.report(stream, func(progress func(string)) (*api.Event, error) {
		in, err := c.e.up(ctx, c.uid, req, progress)
		if err != nil || in == nil {
			return nil, err
		}
		if err := stream.Send(&api.Event{Range: c.e.describe(ctx, in)}); err != nil {
			c.e.discard(in, "its client left before learning its name")
		}
		return nil, nil
	})
}

func (c *caller) Prepare(ctx context.Context, req *api.UpRequest, stream api.Engine_PrepareServer) error {
	return c.report(stream, func(progress func(string)) (*api.Event, error) { return nil, c.e.prepare(ctx, c.uid, req, progress) })
}

func (c *caller) Probe(ctx context.Context, req *api.ProbeRequest, stream api.Engine_ProbeServer) error {
	return c.report(stream, func(progress func(string)) (*api.Event, error) {
		host, err := c.e.host(ctx, c.e.cache(progress), c.uid, req.GetAccelerator())
		if failure, ok := errors.AsType[*shim.ProbeFailure](err); ok {
			return &api.Event{ProbeFailure: failure}, nil
		}
		return &api.Event{Host: host}, err
	})
}

func (c *caller) CheckDownloads(ctx context.Context, _ *emptypb.Empty) (*shim.Text, error) {
	downloads := images.ReadDownloadSettings()
	if downloads == (images.DownloadSettings{}) {
		return &shim.Text{}, nil
	}
	const timeout = 3 * time.Minute
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("apt did not finish within %s", timeout))
	defer cancel()
	if err := c.e.Cache.CheckDebianArchive(ctx); err != nil {
		return nil, api.Refusef("%s: %v", downloads, err)
	}
	return &shim.Text{Text: []byte(downloads.String())}, nil
}

func (c *caller) BuildImage(ctx context.Context, req *api.Name, stream api.Engine_BuildImageServer) error {
	return c.report(stream, func(progress func(string)) (*api.Event, error) {
		if images.Lookup(req.GetName()) == nil {
			return nil, api.Refusef("the catalog has no image %q; see: rangectl images ls", req.GetName())
		}
		_, err := c.e.store.Resolve(ctx, c.e.cache(progress), c.uid, req.GetName())
		return nil, err
	})
}

func (c *caller) TagImage(ctx context.Context, req *api.TagRequest, stream api.Engine_TagImageServer) error {
	return c.report(stream, func(progress func(string)) (*api.Event, error) {
		return nil, c.e.store.Tag(ctx, c.e.cache(progress), c.uid, req.GetSource(), req.GetName())
	})
}

func (c *caller) ListImages(ctx context.Context, _ *emptypb.Empty) (*api.Images, error) {
	list, err := c.e.store.List(ctx, c.uid)
	return &api.Images{Images: list}, err
}

func (c *caller) Down(ctx context.Context, req *api.Name) (*emptypb.Empty, error) {
	in, err := c.e.find(c.uid, req.GetName())
	if err != nil {
		return nil, err
	}
	return &emptypb.Empty{}, c.e.remove(ctx, in)
}

func (c *caller) List(ctx context.Context, _ *emptypb.Empty) (*api.Ranges, error) {
	own := slices.DeleteFunc(c.e.all(), func(in *instance) bool { return in.Owner != c.uid || in.Scratch })
	list := &api.Ranges{Ranges: make([]*api.Range, len(own))}
	var group sync.WaitGroup
	for i, in := range own {
		group.Go(func() { list.Ranges[i] = c.e.describe(ctx, in) })
	}
	group.Wait()
	return list, nil
}

func (c *caller) Hold(_ context.Context, req *api.Name) (*emptypb.Empty, error) {
	if req.GetName() == "" {
		return nil, api.Refusef("a lease needs an id")
	}
	context.AfterFunc(c.connected, c.e.leases.hold(lease{c.uid, req.GetName()}))
	return &emptypb.Empty{}, nil
}

func (c *caller) Keep(_ context.Context, req *api.Name) (*emptypb.Empty, error) {
	in, err := c.e.find(c.uid, req.GetName())
	if err != nil {
		return nil, err
	}
	return &emptypb.Empty{}, c.e.keep(in)
}

func (c *caller) DropSpares(_ context.Context, req *api.Name) (*emptypb.Empty, error) {
	return &emptypb.Empty{}, c.e.dropSpares(func(s *spare) bool { return s.Owner == c.uid && cmp.Or(req.GetName(), s.Lease) == s.Lease })
}

func (c *caller) About(context.Context, *emptypb.Empty) (*api.Info, error) {
	capacity := c.e.queue.Capacity()
	info := &api.Info{
		Pid:      uint32(os.Getpid()),
		Cpus:     uint32(capacity.CPUs),
		MemoryMb: uint32(capacity.MemoryMB),
		Version:  api.CurrentVersion(),
	}
	if c.uid == 0 {
		info.Cache = c.e.Cache.Dir
		info.Accelerator = c.e.Accelerator
		info.Containerd, info.Namespace = c.e.daemon.Address, c.e.daemon.Namespace
	}
	return info, nil
}

// locate finds the range of a target, and makes the target name a guest of it.
func (c *caller) locate(target *agent.Target) (*instance, error) {
	in, err := c.e.find(c.uid, target.GetRange())
	if err != nil {
		return nil, err
	}
	if target.Guest = cmp.Or(target.GetGuest(), in.Plan.Foothold); in.Plan.Guest(target.GetGuest()) == nil {
		var names []string
		for _, g := range in.Plan.Guests {
			names = append(names, g.Name)
		}
		return nil, status.Errorf(agent.Unknown, "the range %s has no guest %q; it has %s", in.Name, target.GetGuest(), strings.Join(names, ", "))
	}
	if in.state() == api.Starting {
		return nil, status.Errorf(agent.Stopped, "the range %s is still starting", in.Name)
	}
	return in, nil
}

func (c *caller) Describe(ctx context.Context, target *agent.Target) (*api.Guest, error) {
	in, err := c.locate(target)
	if err != nil {
		return nil, err
	}
	return in.describeGuest(ctx, slices.IndexFunc(in.Plan.Guests, func(g plan.Guest) bool { return g.Name == target.GetGuest() })), nil
}

func forward[T any](c *caller, target *agent.Target, f func(*ttrpc.Client) (T, error)) (none T, _ error) {
	in, err := c.locate(target)
	if err != nil {
		return none, err
	}
	return ask(in, f)
}

func (c *caller) Console(ctx context.Context, target *agent.Target) (*shim.Text, error) {
	return forward(c, target, func(s *ttrpc.Client) (*shim.Text, error) { return shim.NewGuestsClient(s).Console(ctx, target) })
}

func (c *caller) Audit(ctx context.Context, target *agent.Target) (*shim.Text, error) {
	return forward(c, target, func(s *ttrpc.Client) (*shim.Text, error) { return shim.NewGuestsClient(s).Audit(ctx, target) })
}

func (c *caller) Poll(ctx context.Context, req *agent.PollRequest) (*agent.PollResponse, error) {
	return forward(c, req.GetTarget(), func(s *ttrpc.Client) (*agent.PollResponse, error) { return agent.NewOperationsClient(s).Poll(ctx, req) })
}

func (c *caller) Feed(ctx context.Context, req *agent.FeedRequest) (*agent.FeedResponse, error) {
	return forward(c, req.GetTarget(), func(s *ttrpc.Client) (*agent.FeedResponse, error) { return agent.NewOperationsClient(s).Feed(ctx, req) })
}

func (c *caller) Control(ctx context.Context, req *agent.ControlRequest) (*emptypb.Empty, error) {
	return forward(c, req.GetTarget(), func(s *ttrpc.Client) (*emptypb.Empty, error) { return agent.NewOperationsClient(s).Control(ctx, req) })
}
