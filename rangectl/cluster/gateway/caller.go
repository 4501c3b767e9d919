package gateway

import (
	"cmp"
	"context"
	"sync"

	"github.com/containerd/ttrpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/known/emptypb"

	agent "ranges/agent/api"
	"ranges/rangectl/api"
)

const engineService = "ranges.engine.v1.Engine"

// services are all that an engine serves.
var services = []protoreflect.FullName{
	engineService, "ranges.engine.v1.ImageStore", "ranges.engine.v1.SnapshotTransfer", "ranges.engine.v1.Prober", "ranges.agent.v1.Operations",
}

// caller is one connection of the client's. It has one of its own to each engine that it uses, since an engine ties work to those.
type caller struct {
	g         *gateway
	connected context.Context

	mu      sync.Mutex
	engines map[place]*engine
}

type engine struct {
	*ttrpc.Client
	link *link
}

// handler answers one call, and may report its progress first.
type handler func(ctx context.Context, req proto.Message, progress func(string)) (proto.Message, error)

func typed[Req, Resp proto.Message](f func(context.Context, Req, func(string)) (Resp, error)) handler {
	return func(ctx context.Context, req proto.Message, progress func(string)) (proto.Message, error) {
		return f(ctx, req.(Req), progress)
	}
}

// register serves each method of the contract, by passing it on unless the gateway has an answer of its own.
func (c *caller) register(server *ttrpc.Server) {
	own := map[protoreflect.FullName]handler{}
	for name, h := range map[string]handler{
		"About": typed(c.about), "Hold": typed(c.hold), "Keep": typed(c.keep), "List": typed(c.list), "Down": typed(c.down), "DropSpares": typed(c.dropSpares),
		"Up": typed(c.up), "Prepare": typed(c.prepare), "Probe": typed(c.probe), "Commit": typed(c.commit), "Snapshot": typed(c.snapshot),
	} {
		own[protoreflect.FullName(engineService+"."+name)] = h
	}
	for _, name := range services {
		found, _ := protoregistry.GlobalFiles.FindDescriptorByName(name) // it is compiled in
		methods := found.(protoreflect.ServiceDescriptor).Methods()
		service := &ttrpc.ServiceDesc{Methods: map[string]ttrpc.Method{}, Streams: map[string]ttrpc.Stream{}}
		for i := range methods.Len() {
			method := methods.Get(i)
			h := own[method.FullName()]
			if h == nil {
				h = c.passOn(method)
			}
			describe(service, method, h)
		}
		server.RegisterService(string(name), service)
	}
}

func describe(service *ttrpc.ServiceDesc, method protoreflect.MethodDescriptor, h handler) {
	input, _ := protoregistry.GlobalTypes.FindMessageByName(method.Input().FullName())
	handle := func(ctx context.Context, read func(any) error, progress func(string)) (proto.Message, error) {
		req := input.New().Interface()
		if err := read(req); err != nil {
			return nil, err
		}
		return h(ctx, req, progress)
	}
	if !method.IsStreamingServer() {
		service.Methods[string(method.Name())] = func(ctx context.Context, read func(any) error) (any, error) { return handle(ctx, read, nil) }
		return
	}
	service.Streams[string(method.Name())] = ttrpc.Stream{StreamingServer: true, Handler: func(ctx context.Context, stream ttrpc.StreamServer) (any, error) {
		last, err := handle(ctx, stream.RecvMsg, func(step string) { _ = stream.SendMsg(&api.Event{Progress: step}) })
		if err == nil {
			err = stream.SendMsg(last)
		}
		return nil, api.Outward(err)
	}}
}

func (c *caller) passOn(method protoreflect.MethodDescriptor) handler {
	service, name := string(method.Parent().FullName()), string(method.Name())
	return func(ctx context.Context, req proto.Message, progress func(string)) (proto.Message, error) {
		if method.IsStreamingServer() {
			return c.follow(ctx, destination(name, req), name, req, progress)
		}
		resp := &emptypb.Empty{} // which keeps the fields that it does not know
		return resp, c.with(destination(name, req), func(rpc *ttrpc.Client) error { return rpc.Call(ctx, service, name, req, resp) })
	}
}

func destination(method string, req proto.Message) place {
	switch req := req.(type) {
	case interface{ GetTarget() *agent.Target }:
		return rangeAt(req.GetTarget().GetRange())
	case interface{ GetRange() string }:
		return rangeAt(req.GetRange())
	case *api.Name:
		if method == "Plan" {
			return rangeAt(req.GetName())
		}
	}
	return store
}

// with calls an engine. If its Pod has gone, the error says why.
func (c *caller) with(p place, f func(*ttrpc.Client) error) error {
	e, err := c.engine(p)
	if err != nil {
		return err
	}
	if err := e.checkVersion(c.connected, p); err != nil {
		return e.link.failure(err)
	}
	if err := f(e.Client); err != nil {
		return e.link.failure(err)
	}
	return nil
}

// checkVersion refuses a Pod whose image is incompatible with this client. It makes one call for each link.
func (e *engine) checkVersion(ctx context.Context, p place) error {
	if e.link.compatible.Load() {
		return nil
	}
	info, err := api.NewEngineClient(e.Client).About(ctx, &emptypb.Empty{})
	if err != nil {
		return err
	}
	const remedy = `run "make image" at this client's version, push the image, and apply the manifests with its tag`
	if err := api.CheckEngineVersion(info.GetVersion(), "the image of the Pod "+p.pod(), remedy); err != nil {
		return err
	}
	e.link.compatible.Store(true)
	return nil
}

func (c *caller) engine(p place) (*engine, error) {
	c.mu.Lock()
	e := c.engines[p]
	c.mu.Unlock()
	if e != nil && !e.link.session.IsClosed() {
		return e, nil
	}
	// Without the lock, since one Pod that is slow to reach must not hold up the others.
	conn, l, err := c.g.open(p)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if first := c.engines[p]; first != nil && first.link == l {
		_ = conn.Close()
		return first, nil
	}
	e = &engine{ttrpc.NewClient(conn), l}
	c.engines[p] = e
	go func() {
		_ = e.UserOnCloseWait(c.connected)
		_ = e.Close()
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.engines[p] == e {
			delete(c.engines, p)
		}
	}()
	return e, nil
}

// follow makes one of an engine's streaming calls, and returns its last event.
func (c *caller) follow(ctx context.Context, p place, method string, req proto.Message, progress func(string)) (last *api.Event, _ error) {
	err := c.with(p, func(rpc *ttrpc.Client) error {
		stream, err := rpc.NewStream(ctx, &ttrpc.StreamDesc{StreamingServer: true}, engineService, method, req)
		if err != nil {
			return err
		}
		last, err = api.Follow(func() (*api.Event, error) {
			event := &api.Event{}
			return event, stream.RecvMsg(event)
		}, progress)
		return err
	})
	return cmp.Or(last, &api.Event{}), err
}
