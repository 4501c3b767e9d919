// Package operation owns the operations that a guest is carrying out: it starts
// each id once, buffers its streams, and keeps its result until the caller has it.
package operation

import (
	"context"
	"crypto/rand"
	"sync"
	"syscall"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"ranges/agent/api"
)

const (
	// Capacity is how many operations the store holds before it holds back new ones.
	Capacity = 512
	// abandoned is the silence after which a full store takes a caller for dead.
	// A live one is heard from every minute.
	abandoned = 10 * time.Minute
	// remembered is how many released ids, at least, cannot be started again by a late duplicate.
	remembered = 4096
)

// Runner carries out an operation. It stops when ctx ends.
type Runner func(ctx context.Context, op *api.Operation, h *Handle) *api.Result

// Store implements [api.OperationsService].
type Store struct {
	run Runner

	mu      sync.Mutex // guards the store and all its handles
	room    sync.Cond
	session string
	ops     map[string]*Handle
	// released[1] is the older of two generations of ids.
	released [2]map[string]bool
}

// NewStore returns an empty store in a session of its own.
func NewStore(run Runner) *Store {
	s := &Store{run: run, ops: map[string]*Handle{}}
	s.room.L = &s.mu
	s.Renew()
	return s
}

// Renew starts a new session, forgetting every operation but init. A command
// that is running carries on with nobody listening, as it must in a copy of a running guest.
func (s *Store) Renew() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, h := range s.ops {
		if id != api.InitID && h.process != nil && h.result == nil {
			h.orphaned = true
			h.changed.Broadcast()
			delete(s.ops, id)
		}
		s.release(id)
	}
	s.released = [2]map[string]bool{{}, {}}
	s.session = rand.Text()
}

// Session returns the id of the current session.
func (s *Store) Session() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.session
}

// Poll starts an operation if asked to, and fetches its output and result.
func (s *Store) Poll(ctx context.Context, req *api.PollRequest) (*api.PollResponse, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.release(req.GetRelease()...)
	if req.GetStart() != nil && !s.admit(ctx, req) {
		return &api.PollResponse{Held: true}, nil
	}
	h, err := s.find(req.GetTarget(), req.GetId())
	if err != nil {
		return nil, err
	}
	if !h.stdout.acknowledge(req.GetStdoutOffset()) || !h.stderr.acknowledge(req.GetStderrOffset()) {
		return nil, status.Error(api.Stale, "that part of the output is gone")
	}
	h.changed.Broadcast()
	limit := api.Wait
	if req.GetPatient() {
		limit = 0
	}
	wait(ctx, &h.changed, limit, func() bool { return h.reached(req.GetUntil()) })
	// The wait gave up the lock, and a repeat of this call may have got ahead of it.
	if _, err := s.find(req.GetTarget(), req.GetId()); err != nil {
		return nil, err
	}
	if h.stdout.offset != req.GetStdoutOffset() || h.stderr.offset != req.GetStderrOffset() {
		return nil, status.Error(api.Stale, "that part of the output is gone")
	}
	resp := &api.PollResponse{Started: h.started}
	if req.GetUntil() != api.PollRequest_STARTED {
		resp.Stdout, resp.Stderr = h.stdout.chunk(), h.stderr.chunk()
	}
	if len(resp.Stdout) == h.stdout.size && len(resp.Stderr) == h.stderr.size {
		resp.Result = h.result
	}
	return resp, nil
}

// admit starts the operation unless it has been before. It reports false if there is no room.
func (s *Store) admit(ctx context.Context, req *api.PollRequest) bool {
	id := req.GetId()
	settled := func() bool {
		return s.ops[id] != nil || s.released[0][id] || s.released[1][id] || req.GetTarget().GetSession() != s.session
	}
	if len(s.ops) >= Capacity && !settled() {
		for other, h := range s.ops {
			if time.Since(h.heard) > abandoned {
				s.release(other)
			}
		}
	}
	if !wait(ctx, &s.room, api.Wait, func() bool { return len(s.ops) < Capacity || settled() }) {
		return false
	}
	if settled() {
		return true
	}
	opCtx, cancel := context.WithCancel(context.Background())
	h := &Handle{cancel: cancel, stdin: stream{ended: req.GetInputEnds()}}
	h.stdin.push(req.GetInput())
	h.changed.L = &s.mu
	s.ops[id] = h
	go func() { h.finish(s.run(opCtx, req.GetStart(), h)) }()
	return true
}

func (s *Store) find(target *api.Target, id string) (*Handle, error) {
	if target.GetSession() != s.session {
		return nil, status.Error(api.SessionChanged, "the guest's agent has restarted and forgotten what it was doing")
	}
	h := s.ops[id]
	if h == nil {
		return nil, status.Error(api.Stale, "the operation's result is gone (ESTALE)")
	}
	h.heard = time.Now()
	return h, nil
}

func (s *Store) release(ids ...string) {
	for _, id := range ids {
		if id == api.InitID {
			continue
		}
		if h := s.ops[id]; h != nil {
			h.released = true
			h.cancel()
			h.changed.Broadcast()
			delete(s.ops, id)
		}
		if len(s.released[0]) >= remembered {
			s.released = [2]map[string]bool{{}, s.released[0]}
		}
		s.released[0][id] = true
		s.room.Broadcast()
	}
}

// Feed adds to an operation's input.
func (s *Store) Feed(ctx context.Context, req *api.FeedRequest) (*api.FeedResponse, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	h, err := s.find(req.GetTarget(), req.GetId())
	if err != nil {
		return nil, err
	}
	in := &h.stdin
	if !wait(ctx, &h.changed, api.Wait, func() bool { return in.size <= api.Chunk || h.deaf() }) {
		return &api.FeedResponse{}, nil
	}
	if h.deaf() {
		return &api.FeedResponse{Closed: true}, nil
	}
	switch end := in.offset + uint64(in.size); {
	case req.GetOffset() > end:
		return nil, status.Error(codes.InvalidArgument, "the input has a gap")
	case req.GetOffset() == end:
		in.push(req.GetData())
		in.ended = in.ended || req.GetEnds()
		h.changed.Broadcast()
	}
	return &api.FeedResponse{Taken: true}, nil
}

// Control signals, resizes or releases operations.
func (s *Store) Control(_ context.Context, req *api.ControlRequest) (*emptypb.Empty, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.release(req.GetRelease()...)
	if req.GetId() == "" {
		return &emptypb.Empty{}, nil
	}
	h, err := s.find(req.GetTarget(), req.GetId())
	if err != nil {
		return nil, err
	}
	if h.process != nil && h.result == nil {
		if req.GetSignal() != 0 {
			h.process.Signal(syscall.Signal(req.GetSignal()), req.GetAll())
		}
		if req.GetResize() != nil {
			h.process.Resize(req.GetResize())
		}
	}
	return &emptypb.Empty{}, nil
}

// wait reports whether ready came true before ctx ended or the limit, unless that is 0, passed.
func wait(ctx context.Context, changed *sync.Cond, limit time.Duration, ready func() bool) bool {
	if ready() {
		return true
	}
	expired := false
	expire := func() {
		changed.L.Lock()
		defer changed.L.Unlock()
		expired = true
		changed.Broadcast()
	}
	defer context.AfterFunc(ctx, expire)()
	if limit > 0 {
		defer time.AfterFunc(limit, expire).Stop()
	}
	for !expired && !ready() {
		changed.Wait()
	}
	return ready()
}
