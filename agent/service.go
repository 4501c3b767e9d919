package main

import (
	"context"
	"sync"

	"github.com/containerd/ttrpc"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"ranges/agent/api"
	"ranges/agent/api/link"
	"ranges/agent/boot"
	"ranges/agent/network"
	"ranges/agent/operation"
	"ranges/agent/workload"
)

// service implements [api.AgentService].
type service struct {
	link       *link.Listener
	workload   *workload.Workload
	operations *operation.Store
	windows    []uint64
	// reload, in a router, loads its rules again once its services have started.
	reload func() error
}

func serve() error {
	// The kernel's default is too few for the pipes of a full store, and for many workloads.
	if err := unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 1 << 16, Max: 1 << 19}); err != nil {
		return err
	}
	if err := boot.Machine(); err != nil {
		return err
	}
	tuneRuntime()
	api.Warm()
	if err := network.Prepare(); err != nil {
		return err
	}
	w, err := workload.New()
	if err != nil {
		return err
	}
	port, err := boot.OpenPort()
	if err != nil {
		return err
	}
	server, err := ttrpc.NewServer()
	if err != nil {
		return err
	}
	s := &service{workload: w}
	s.link, s.operations = link.Listen(port, s.answer), operation.NewStore(s.run)
	operations, err := newWindowed(s.operations)
	if err != nil {
		return err
	}
	s.windows = operations.addresses
	api.RegisterAgentService(server, s)
	api.RegisterOperationsService(server, operations)
	return server.Serve(context.Background(), s.link)
}

// run rings when init ends, since the shim does not follow that of a guest that it has had no call for.
func (s *service) run(ctx context.Context, op *api.Operation, h *operation.Handle) *api.Result {
	if op.GetInit() != nil {
		defer func() { go s.link.Ring() }()
	}
	return s.workload.Run(ctx, op, h)
}

// answer is Hello for a request that comes as a connection's note. After a failure the shim makes the call, and so learns why.
func (s *service) answer(note []byte) []byte {
	req := &api.HelloRequest{}
	if proto.Unmarshal(note, req) != nil {
		return nil
	}
	resp, _ := s.Hello(context.Background(), req)
	answer, _ := proto.Marshal(resp)
	return answer
}

func (s *service) Hello(_ context.Context, req *api.HelloRequest) (*api.HelloResponse, error) {
	if req.GetUnixNanos() != 0 {
		if err := boot.SetClock(req.GetUnixNanos()); err != nil {
			return nil, err
		}
		defer boot.Thaw()
	}
	if len(req.GetEntropy()) > 0 {
		if err := boot.Reseed(req.GetEntropy()); err != nil {
			return nil, err
		}
		s.operations.Renew()
	}
	return &api.HelloResponse{Session: s.operations.Session(), Windows: s.windows}, nil
}

func (s *service) Create(ctx context.Context, spec *api.Workload) (*emptypb.Empty, error) {
	if router := spec.GetSetup().GetRouter(); router != nil {
		// An image's own start-up may flush the rules, as nftables.service does.
		s.reload = sync.OnceValue(func() error { return network.LoadRules(router) })
	}
	if err := network.Configure(ctx, spec.GetSetup()); err != nil {
		return nil, err
	}
	return &emptypb.Empty{}, s.workload.Create(spec)
}

func (s *service) Ready(ctx context.Context, req *api.ReadyRequest) (*emptypb.Empty, error) {
	err := s.workload.Ready(ctx)
	if err == nil && req.GetPreload() {
		err = s.workload.Preload()
	}
	if err == nil && req.GetSettle() {
		boot.Settle()
	}
	if err == nil && s.reload != nil {
		err = s.reload()
	}
	return &emptypb.Empty{}, err
}

func (s *service) Flush(_ context.Context, req *api.FlushRequest) (*emptypb.Empty, error) {
	return &emptypb.Empty{}, boot.Flush(req.GetFreeze())
}

func (s *service) Measure(context.Context, *emptypb.Empty) (*api.Usage, error) {
	return s.workload.Usage(), nil
}
