// Package client owns the way to the engine: finding it, starting it on demand,
// and connecting again when it has restarted.
package client

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/containerd/ttrpc"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	agent "ranges/agent/api"
	"ranges/agent/api/session"
	"ranges/rangectl/api"
	"ranges/rangectl/plan"
	"ranges/rangectl/settings"
	"ranges/rangectl/source"
	shim "ranges/shim/api"
)

// Client is a user's engine. It implements [agent.OperationsService].
type Client struct {
	endpoint endpoint
	// lease, if not empty, is held on every connection.
	lease string

	mu      sync.Mutex
	current *connection
	closed  bool
}

type connection struct {
	socket *net.UnixConn
	rpc    *ttrpc.Client
	info   *api.Info
}

// Dial connects to the engine that the environment selects. With a lease, the
// client holds it for as long as it is open, through restarts of the engine.
func Dial(ctx context.Context, lease string) (*Client, error) {
	endpoint, err := selectEndpoint()
	if err != nil {
		return nil, err
	}
	c := &Client{endpoint: endpoint, lease: lease}
	if _, err := c.connection(ctx); err != nil {
		return nil, err
	}
	return c, nil
}

// Lease is the lease that the client holds, if any.
func (c *Client) Lease() string { return c.lease }

// Close disconnects, giving up the lease.
func (c *Client) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed = true; c.current != nil {
		_ = c.current.rpc.Close()
	}
}

func (c *Client) connection(ctx context.Context) (*connection, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil, context.Canceled
	}
	if c.current != nil {
		return c.current, nil
	}
	conn, err := c.endpoint.connect(ctx, c.lease)
	if err != nil {
		return nil, err
	}
	c.current = conn
	go c.watch(conn)
	return conn, nil
}

// watch notices a lost connection even while nothing is being asked, since the lease needs one.
func (c *Client) watch(conn *connection) {
	ctx := context.Background()
	_ = conn.rpc.UserOnCloseWait(ctx)
	c.mu.Lock()
	c.current = nil
	c.mu.Unlock()
	for attempt := 1; c.lease != ""; attempt++ {
		if _, err := c.connection(ctx); err == nil || errors.Is(err, context.Canceled) {
			return
		}
		_ = reconnect.Pause(ctx, attempt)
	}
}

// Call makes one of the engine's calls, given as a method of [api.EngineClient].
func Call[Req, Resp any](ctx context.Context, c *Client, method func(api.EngineClient, context.Context, Req) (Resp, error), req Req) (resp Resp, err error) {
	conn, err := c.connection(ctx)
	if err != nil {
		return resp, err
	}
	resp, err = method(api.NewEngineClient(conn.rpc), ctx, req)
	return resp, explain(err)
}

type events interface{ Recv() (*api.Event, error) }

// Follow makes one of the engine's streaming calls and returns its last event.
// It has a connection of its own, because closing that is what cancels it.
func Follow[Req any, Stream events](ctx context.Context, c *Client,
	method func(api.EngineClient, context.Context, Req) (Stream, error), req Req, progress func(string),
) (last *api.Event, _ error) {
	conn, err := c.endpoint.connect(ctx, c.lease)
	if err != nil {
		return nil, err
	}
	defer conn.rpc.Close()
	stream, err := method(api.NewEngineClient(conn.rpc), ctx, req)
	if err == nil {
		last, err = api.Follow(stream.Recv, progress)
	}
	if err != nil {
		return nil, explain(err)
	}
	return last, nil
}

func explain(err error) error {
	if errors.Is(err, ttrpc.ErrClosed) {
		return status.Error(agent.Unreachable, "the connection to the engine was lost")
	}
	return err
}

// Accelerator is what the environment asks guests to run on. Empty leaves it to the engine.
func Accelerator() string { return os.Getenv(shim.AcceleratorVariable) }

// Request returns the request to start a plan, as the environment would have it.
func Request(ctx context.Context, p *plan.Plan) (req *api.UpRequest, err error) {
	if err := source.CompileFilters(ctx, p); err != nil {
		return nil, err
	}
	req = Fork("")
	req.Plan, err = json.Marshal(p)
	return req, err
}

// Fork returns the request to start a copy of a snapshot, as the environment would have it.
func Fork(snapshot string) *api.UpRequest {
	return &api.UpRequest{Snapshot: snapshot, Accelerator: Accelerator(), Uplink: os.Getenv(settings.UplinkVariable)}
}

// Recording writes what a network's pcap key has recorded so far.
func (c *Client) Recording(ctx context.Context, rangeName, network string, to io.Writer) error {
	for req := (&api.CaptureRequest{Range: rangeName, Network: network}); ; {
		part, err := Call(ctx, c, api.EngineClient.Recording, req)
		if err != nil || len(part.GetData()) == 0 {
			return err
		}
		if _, err := to.Write(part.GetData()); err != nil {
			return err
		}
		req.Offset += int64(len(part.GetData()))
	}
}

// Info describes the engine, and returns a copy of the connection to it that
// keeps it running for as long as it is open.
func (c *Client) Info(ctx context.Context) (*api.Info, *os.File, error) {
	conn, err := c.connection(ctx)
	if err != nil {
		return nil, nil, err
	}
	socket, err := conn.socket.File()
	return conn.info, socket, err
}

// Session opens the current session of a guest, or of the foothold if it names none.
func (c *Client) Session(ctx context.Context, rangeName, guestName string) (*session.Session, error) {
	var guest *api.Guest
	// With a timeout, the repeats are bounded.
	if err := (session.Retry{}).Do(ctx, 3*time.Minute, func(ctx context.Context) (err error) {
		guest, err = Call(ctx, c, api.EngineClient.Describe, &agent.Target{Range: rangeName, Guest: guestName})
		if guest.GetStatus().GetUnresponsive() {
			return status.Error(agent.Unreachable, "its shim does not answer")
		}
		return err
	}); err != nil {
		return nil, err
	}
	return session.New(c, &agent.Target{Range: rangeName, Guest: guest.GetName(), Session: guest.GetStatus().GetSession()}), nil
}

func operate[Req, Resp any](ctx context.Context, c *Client, method func(agent.OperationsService, context.Context, Req) (Resp, error), req Req) (resp Resp, err error) {
	conn, err := c.connection(ctx)
	if err != nil {
		return resp, err
	}
	return method(agent.NewOperationsClient(conn.rpc), ctx, req)
}

// Poll is part of [agent.OperationsService].
func (c *Client) Poll(ctx context.Context, req *agent.PollRequest) (*agent.PollResponse, error) {
	return operate(ctx, c, agent.OperationsService.Poll, req)
}

// Feed is part of [agent.OperationsService].
func (c *Client) Feed(ctx context.Context, req *agent.FeedRequest) (*agent.FeedResponse, error) {
	return operate(ctx, c, agent.OperationsService.Feed, req)
}

// Control is part of [agent.OperationsService].
func (c *Client) Control(ctx context.Context, req *agent.ControlRequest) (*emptypb.Empty, error) {
	return operate(ctx, c, agent.OperationsService.Control, req)
}

// Down removes ranges, several at a time, and returns what went wrong with each.
// With ifPresent, a range that is gone already counts as removed.
func (c *Client) Down(ctx context.Context, names []string, ifPresent bool) []error {
	errs := make([]error, len(names))
	var group errgroup.Group
	group.SetLimit(16)
	for i, name := range names {
		group.Go(func() error {
			if _, err := Call(ctx, c, api.EngineClient.Down, &api.Name{Name: name}); err != nil && (!ifPresent || agent.Class(err) != agent.Unknown) {
				errs[i] = errors.New(agent.Message(err))
			}
			return nil
		})
	}
	_ = group.Wait()
	return errs
}
