package vm

import (
	"context"
	"crypto/rand"
	"errors"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/containerd/ttrpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	agent "ranges/agent/api"
	"ranges/agent/api/link"
	"ranges/shim/api"
)

// channel is the connection to the agent, made again whenever it breaks.
type channel struct {
	address *os.File
	// stirred ends when the connection stops being dormant, which is for good. See [VM.Stirred].
	stirred context.Context
	stir    func()

	mu      sync.Mutex
	current *connection
	// dialling is closed when the attempt under way, if any, ends.
	dialling chan struct{}
	session  string
	windows  []uint64
}

type connection struct {
	client *ttrpc.Client
	guard  *guard
	// replaced means that its end is no news.
	replaced atomic.Bool
}

// drop ends a connection or, given nil, whichever is current.
func (c *channel) drop(broken *connection) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current != nil && (broken == nil || broken == c.current) {
		_ = c.current.client.Close()
		c.current = nil
	}
}

func (c *channel) close() {
	c.stir()
	c.drop(nil)
	c.mu.Lock()
	defer c.mu.Unlock()
	_ = c.address.Close()
}

// connect returns the connection, making one if need be. Given a greeting, it also replaces
// one that is dormant, and reports whether the agent has had that greeting.
func (c *channel) connect(ctx context.Context, hello func() *agent.HelloRequest) (_ *connection, greeted bool, _ error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.current == nil && c.dialling != nil {
		dialling := c.dialling
		c.mu.Unlock()
		select {
		case <-dialling:
		case <-ctx.Done():
		}
		if c.mu.Lock(); ctx.Err() != nil {
			return nil, false, context.Cause(ctx)
		}
	}
	if hello == nil {
		c.stir()
		hello = func() *agent.HelloRequest { return &agent.HelloRequest{} }
	} else if c.current != nil && c.stirred.Err() == nil {
		c.current.replaced.Store(true)
		_ = c.current.client.Close()
		c.current = nil
	}
	if c.current != nil {
		return c.current, false, nil
	}
	socket, err := net.Dial("unix", fdPath(c.address))
	if err != nil {
		c.stir()
		return nil, false, err
	}
	c.dialling = make(chan struct{})
	c.mu.Unlock()
	conn, greeting, err := c.greet(ctx, socket, hello)
	c.mu.Lock()
	close(c.dialling)
	if c.dialling = nil; err != nil {
		_ = socket.Close()
		c.stir() // or nobody would be listening for the bell
		return nil, false, err
	}
	c.current, c.session, c.windows = conn, greeting.GetSession(), greeting.GetWindows()
	return conn, true, nil
}

func (c *channel) greet(ctx context.Context, socket net.Conn, hello func() *agent.HelloRequest) (*connection, *agent.HelloResponse, error) {
	note, err := proto.Marshal(hello())
	if err != nil {
		return nil, nil, err
	}
	framed, err := link.Connect(ctx, socket, note)
	if errors.Is(err, link.ErrFlood) {
		return nil, nil, tampered(err.Error())
	} else if err != nil {
		return nil, nil, err
	}
	conn, resp := &connection{guard: &guard{Conn: framed}}, &agent.HelloResponse{}
	framed.Stirred = func() {
		if !conn.replaced.Load() {
			c.stir()
		}
	}
	conn.client = ttrpc.NewClient(conn.guard, ttrpc.WithUnaryClientInterceptor(conn.guard.intercept))
	if len(framed.Answer) > 0 {
		err = proto.Unmarshal(framed.Answer, resp)
	} else {
		resp, err = agent.NewAgentClient(conn.client).Hello(ctx, hello())
	}
	if id := resp.GetSession(); err == nil && (id == "" || len(id) > 64 || agent.Printable(id) != id) {
		err = tampered("a malformed session id")
	}
	if err != nil {
		_ = conn.client.Close()
		return nil, nil, err
	}
	return conn, resp, nil
}

// call makes one call to the agent, and gives any error one of the classes of [agent.Class].
func call[T any](ctx context.Context, v *VM, f func(*ttrpc.Client) (T, error)) (result T, err error) {
	if err := v.Err(); err != nil {
		return result, err
	}
	if v.Opaque() {
		return result, status.Error(codes.Unimplemented, "the guest is opaque: it has no agent, and can be reached only over its networks")
	}
	conn, _, err := v.channel.connect(ctx, nil)
	if err == nil {
		if result, err = f(conn.client); err == nil {
			return result, nil
		}
	}
	return result, v.classify(ctx, conn, err)
}

func (v *VM) classify(ctx context.Context, conn *connection, err error) error {
	if errors.Is(err, proto.Error) {
		err = tampered("a reply that does not decode")
	}
	switch agent.Class(err) {
	case agent.Tampered:
		// The guard gives an agent's own errors another code, so this one is the shim's.
		v.Stop(api.StopReason_PROTOCOL_VIOLATION, err)
	case agent.Unreachable:
		if conn != nil {
			v.channel.drop(conn)
		} else if ctx.Err() == nil {
			// QEMU closes its sockets a moment before it can be seen to have exited.
			v.awaitExit(200 * time.Millisecond)
		}
		err = status.Error(agent.Unreachable, agent.Message(err))
	case codes.Canceled:
		return err
	}
	if stopped := v.Err(); stopped != nil {
		return stopped
	}
	return err
}

// Wake runs a VM that has just been started, and makes it an individual: it
// gets the time, randomness of its own and a new session.
func (v *VM) Wake(ctx context.Context) error {
	if err := v.proceed(ctx); err != nil || v.Opaque() {
		return err
	}
	entropy, began := make([]byte, 64), time.Now()
	_, _ = rand.Read(entropy)
	// A boot, or a clone's first steps on a busy machine, leave the clock that far behind. A second greeting is quick.
	if err := v.hello(ctx, entropy); err != nil || v.machine.state != nil && time.Since(began) < 500*time.Millisecond {
		return err
	}
	return v.hello(ctx, nil)
}

// Resume runs a paused VM and puts its clock right.
func (v *VM) Resume(ctx context.Context) error {
	if err := v.proceed(ctx); err != nil || v.Opaque() {
		return err
	}
	return v.hello(ctx, nil)
}

func (v *VM) hello(ctx context.Context, entropy []byte) error {
	now := func() *agent.HelloRequest {
		return &agent.HelloRequest{UnixNanos: time.Now().UnixNano(), Entropy: entropy}
	}
	conn, greeted, err := v.channel.connect(ctx, now)
	if err == nil && !greeted {
		_, err = agent.NewAgentClient(conn.client).Hello(ctx, now())
	}
	if err != nil {
		return v.classify(ctx, conn, err)
	}
	return nil
}

// Stirred is closed once the agent has been called, has rung or is out of reach. Until then
// a call would only make an emulator translate code that the guest may never need.
func (v *VM) Stirred() <-chan struct{} { return v.channel.stirred.Done() }

// Session is the id of the agent's session when it was last connected to.
func (v *VM) Session() string {
	v.channel.mu.Lock()
	defer v.channel.mu.Unlock()
	return v.channel.session
}

// Create has the agent prepare the workload.
func (v *VM) Create(ctx context.Context, workload *agent.Workload) error {
	_, err := call(ctx, v, func(c *ttrpc.Client) (*emptypb.Empty, error) { return agent.NewAgentClient(c).Create(ctx, workload) })
	return err
}

// Ready waits until the workload has started its services, and has done what else is asked.
func (v *VM) Ready(ctx context.Context, req *agent.ReadyRequest) error {
	_, err := call(ctx, v, func(c *ttrpc.Client) (*emptypb.Empty, error) { return agent.NewAgentClient(c).Ready(ctx, req) })
	return err
}

// Measure asks the agent what the workload is using.
func (v *VM) Measure(ctx context.Context) (*agent.Usage, error) {
	ctx, cancel := context.WithTimeout(ctx, monitorTimeout)
	defer cancel()
	return call(ctx, v, func(c *ttrpc.Client) (*agent.Usage, error) {
		return agent.NewAgentClient(c).Measure(ctx, &emptypb.Empty{})
	})
}

// Control is part of [agent.OperationsService].
func (v *VM) Control(ctx context.Context, req *agent.ControlRequest) (*emptypb.Empty, error) {
	return call(ctx, v, func(c *ttrpc.Client) (*emptypb.Empty, error) { return agent.NewOperationsClient(c).Control(ctx, req) })
}
