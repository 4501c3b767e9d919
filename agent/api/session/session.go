// Package session is the calling side of the agent's Operations. It runs each
// operation at most once however often the channel breaks, and believes nothing
// that the guest says without checking it.
package session

import (
	"context"
	"crypto/rand"
	"io"
	"strconv"
	"sync"
	"time"

	"ranges/agent/api"
)

// releaseDelay is how long a finished operation waits for the next request to
// carry its release, before one is sent for it alone.
const releaseDelay = 2 * time.Second

// Session runs operations in one session of one guest's agent.
type Session struct {
	service api.OperationsService
	target  *api.Target
	prefix  string

	mu       sync.Mutex
	count    uint64
	finished []string
	flush    *time.Timer
}

// New returns the session that the target names.
func New(service api.OperationsService, target *api.Target) *Session {
	return &Session{service: service, target: target, prefix: rand.Text()[:16]}
}

// Request is an operation with its streams. Any of the streams may be nil.
type Request struct {
	Operation *api.Operation
	// Stdin is read until it ends or the operation does. One with a Len method,
	// such as a bytes.Reader, is known never to block and saves a round trip.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// Batch delivers output in whole chunks, for a caller that only wants it at the end.
	Batch bool
	Retry Retry
}

// Run carries out an operation. Cancelling ctx kills it.
func (s *Session) Run(ctx context.Context, req Request) (*api.Result, error) {
	return s.newCall(req).Wait(ctx)
}

// Start returns once the operation runs, or has failed to: then the error is an
// [api.Failure]. The caller must go on to [Call.Wait].
func (s *Session) Start(ctx context.Context, req Request) (*Call, error) {
	c := s.newCall(req)
	for !c.started && c.result == nil {
		if err := c.poll(ctx, api.PollRequest_STARTED); err != nil {
			c.finish()
			return nil, err
		}
	}
	if failure := c.result.GetFailure(); failure != nil {
		c.finish()
		return nil, failure
	}
	return c, nil
}

// Init returns the call of an init that was started in an earlier session and has no streams.
func (s *Session) Init(retry Retry) *Call {
	return &Call{s: s, id: api.InitID, req: Request{Retry: retry}, started: true}
}

func (s *Session) newCall(req Request) *Call {
	c := &Call{s: s, req: req, start: req.Operation, id: api.InitID}
	if req.Operation.GetInit() == nil {
		s.mu.Lock()
		s.count++
		c.id = s.prefix + strconv.FormatUint(s.count, 36)
		s.mu.Unlock()
	}
	return c
}

func (s *Session) release(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.finished = append(s.finished, id)
	if s.flush == nil {
		s.flush = time.AfterFunc(releaseDelay, s.Flush)
	}
}

func (s *Session) takeFinished() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	ids := s.finished
	s.finished = nil
	return ids
}

// Flush lets the agent forget finished operations now. A program calls it before it exits.
func (s *Session) Flush() {
	s.mu.Lock()
	if s.flush != nil {
		s.flush.Stop()
		s.flush = nil
	}
	s.mu.Unlock()
	if ids := s.takeFinished(); len(ids) > 0 {
		ctx, cancel := context.WithTimeout(context.Background(), api.Wait)
		defer cancel()
		// If this is lost, the agent drops them itself when it needs the room.
		_ = s.control(ctx, &api.ControlRequest{Release: ids})
	}
}

func (s *Session) control(ctx context.Context, req *api.ControlRequest) error {
	req.Target = s.target
	return Retry{}.Do(ctx, replyTimeout, func(ctx context.Context) error {
		_, err := s.service.Control(ctx, req)
		return err
	})
}
