package session

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"
	"gotest.tools/v3/assert"

	"ranges/agent/api"
)

// fake is an agent that answers every poll in one way.
type fake struct {
	api.OperationsService
	answer func(context.Context) (*api.PollResponse, error)
	polls  int
}

func (f *fake) Poll(ctx context.Context, _ *api.PollRequest) (*api.PollResponse, error) {
	f.polls++
	return f.answer(ctx)
}

func (*fake) Control(context.Context, *api.ControlRequest) (*emptypb.Empty, error) { return nil, nil }

func (f *fake) run(t *testing.T, timeout time.Duration, retry Retry) error {
	_, err := New(f, &api.Target{}).Run(t.Context(), Request{Operation: &api.Operation{TimeoutMs: timeout.Milliseconds()}, Retry: retry})
	return err
}

func TestImpossibleRepliesAreTamperingAndNeverRetried(t *testing.T) {
	for name, resp := range map[string]*api.PollResponse{
		"too much output":      {Started: true, Stdout: make([]byte, api.Chunk+1)},
		"held, and yet run":    {Held: true, Started: true},
		"output from nothing":  {Stderr: []byte("x")},
		"result from nothing":  {Result: &api.Result{}},
		"no such status":       {Started: true, Result: &api.Result{ExitCode: 256}},
		"timeout without one":  {Started: true, Result: &api.Result{TimedOut: true}},
		"no such error number": {Result: &api.Result{Failure: &api.Failure{Errno: 1 << 20}}},
	} {
		agent := &fake{answer: func(context.Context) (*api.PollResponse, error) { return resp, nil }}
		assert.Equal(t, api.Class(agent.run(t, 0, Retry{Attempts: 3})), api.Tampered, name)
		assert.Equal(t, agent.polls, 1, name)
	}
}

func TestOnlyAnUnreachableGuestIsTriedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		perAttempt := len(resends) + 1
		for _, c := range []struct {
			err             error
			attempts, polls int
		}{
			{errors.New("broken pipe"), 1, perAttempt},
			{errors.New("broken pipe"), 3, 3 * perAttempt},
			{status.Error(api.Stale, ""), 3, 1},
			{status.Error(api.SessionChanged, ""), 3, 1},
			{status.Error(api.Stopped, ""), 3, 1},
		} {
			agent := &fake{answer: func(context.Context) (*api.PollResponse, error) { return nil, c.err }}
			assert.Equal(t, api.Class(agent.run(t, 0, Retry{c.attempts, time.Second, 10 * time.Second})), api.Class(c.err))
			assert.Equal(t, agent.polls, c.polls)
		}
	})
}

func TestASilentOrEndlessAgentCannotHoldACallForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		silent := &fake{answer: func(ctx context.Context) (*api.PollResponse, error) { <-ctx.Done(); return nil, ctx.Err() }}
		assert.ErrorIs(t, silent.run(t, time.Second, Retry{Attempts: 3}), ErrNoResponse)
		assert.Equal(t, api.Class(silent.run(t, 0, Retry{Attempts: 3})), api.Unreachable)

		slowly := func(resp *api.PollResponse) *fake {
			return &fake{answer: func(ctx context.Context) (*api.PollResponse, error) { time.Sleep(time.Second); return resp, ctx.Err() }}
		}
		assert.ErrorIs(t, slowly(&api.PollResponse{Started: true, Stdout: []byte("y")}).run(t, time.Second, Retry{}), ErrNoResponse)
		assert.Equal(t, api.Class(slowly(&api.PollResponse{Held: true}).run(t, time.Second, Retry{})), api.Unreachable)
	})
}
