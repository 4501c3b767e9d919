package session

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"syscall"
	"time"

	"google.golang.org/grpc/status"

	"ranges/agent/api"
)

const (
	// grace is how long past its timeout the guest has to report on an operation.
	grace = 30 * time.Second
	// maxHeld is how long an operation may wait for room in the agent.
	maxHeld = 20 * time.Minute
	// heartbeat is how often the agent hears from a caller whose output is blocked.
	heartbeat = time.Minute
)

// ErrNoResponse means that an operation's time ran out and the guest never said so.
var ErrNoResponse = errors.New("the guest did not report within the time allowed")

// Call is one operation under way.
type Call struct {
	s   *Session
	id  string
	req Request

	start          *api.Operation // until the agent has admitted it
	input          []byte         // what goes with start
	fed            uint64
	heldSince      time.Time
	deadline       time.Time
	started        bool
	stdout, stderr uint64
	result         *api.Result
}

// Wait moves the operation's streams until it ends. Cancelling ctx kills it.
func (c *Call) Wait(ctx context.Context) (*api.Result, error) {
	defer c.finish()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	until := api.PollRequest_OUTPUT
	if c.req.Batch {
		until = api.PollRequest_CHUNK
	}
	for feeding := false; c.result == nil; {
		if c.start == nil && c.req.Stdin != nil && !feeding {
			feeding = true
			go func() {
				if err := c.feed(ctx); err != nil {
					cancel(err)
				}
			}()
		}
		if err := c.poll(ctx, until); err != nil {
			return nil, err
		}
	}
	if failure := c.result.GetFailure(); failure.GetSubject() == api.Failure_WORKLOAD {
		return nil, status.Errorf(api.Stopped, "the guest has stopped: %s", failure.Error())
	}
	return c.result, nil
}

// Signal sends a signal to the command or, with all, to every process of the workload.
func (c *Call) Signal(ctx context.Context, signal syscall.Signal, all bool) error {
	// Not repeated when a reply is lost, since two signals are not the same as one.
	return within(ctx, replyTimeout, func(ctx context.Context) error {
		_, err := c.s.service.Control(ctx, &api.ControlRequest{Target: c.s.target, Id: c.id, Signal: uint32(signal), All: all})
		return err
	})
}

// Resize changes the size of the command's terminal.
func (c *Call) Resize(ctx context.Context, size *api.Size) error {
	return c.s.control(ctx, &api.ControlRequest{Id: c.id, Resize: size})
}

func (c *Call) finish() {
	if c.id == api.InitID {
		return
	}
	c.s.release(c.id)
	if c.result == nil {
		c.s.Flush() // it may still be running
	}
}

func (c *Call) poll(ctx context.Context, until api.PollRequest_Until) error {
	req := &api.PollRequest{
		Target: c.s.target, Id: c.id, Until: until, Patient: c.id == api.InitID && c.started,
		StdoutOffset: c.stdout, StderrOffset: c.stderr, Release: c.s.takeFinished(),
	}
	if c.start != nil {
		if err := c.takeInput(); err != nil {
			return err
		}
		req.Start, req.Input, req.InputEnds = c.start, c.input, c.req.Stdin == nil
		if !req.InputEnds {
			req.Until = api.PollRequest_STARTED // the rest of the input has to follow
		}
		if limit := time.Duration(c.start.GetTimeoutMs()) * time.Millisecond; limit > 0 {
			c.deadline = time.Now().Add(limit + grace)
		}
	}
	if !c.deadline.IsZero() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadlineCause(ctx, c.deadline, ErrNoResponse)
		defer cancel()
	}
	timeout := replyTimeout
	if req.Patient {
		timeout = 0
	}
	var resp *api.PollResponse
	if err := c.req.Retry.Do(ctx, timeout, func(ctx context.Context) (err error) {
		resp, err = c.s.service.Poll(ctx, req)
		return err
	}); err != nil {
		for _, id := range req.Release {
			c.s.release(id)
		}
		return err
	}
	if lie := c.impossible(resp); lie != "" {
		return status.Error(api.Tampered, api.Verdict+lie)
	}
	if resp.GetHeld() {
		return c.held()
	}
	c.start, c.input, c.started = nil, nil, resp.GetStarted()
	if err := c.deliver(ctx, resp); err != nil {
		return err
	}
	c.result = resp.GetResult()
	return nil
}

// takeInput moves input that is already at hand, and small, into the first request.
func (c *Call) takeInput() error {
	sized, ok := c.req.Stdin.(interface{ Len() int })
	if !ok || sized.Len() > api.Chunk {
		return nil
	}
	c.input = make([]byte, sized.Len())
	_, err := io.ReadFull(c.req.Stdin, c.input)
	c.req.Stdin = nil
	return err
}

func (c *Call) held() error {
	if c.heldSince.IsZero() {
		c.heldSince = time.Now()
	}
	if time.Since(c.heldSince) > maxHeld {
		return status.Errorf(api.Unreachable, "the guest has had no room for another operation for %s", maxHeld)
	}
	return nil
}

// impossible names what is wrong with a reply that no honest agent could send.
func (c *Call) impossible(resp *api.PollResponse) string {
	result, output := resp.GetResult(), len(resp.GetStdout())+len(resp.GetStderr())
	switch {
	case max(len(resp.GetStdout()), len(resp.GetStderr())) > api.Chunk:
		return "more output than was asked for"
	case resp.GetHeld() && (c.start == nil || resp.GetStarted() || result != nil):
		return "a refusal of an operation that it had accepted"
	case !resp.GetStarted() && (c.started || output > 0):
		return "news of an operation that it says never started"
	case result != nil && !resp.GetStarted() && result.GetFailure() == nil:
		return "the result of an operation that never started"
	case result.GetExitCode() > 255:
		return fmt.Sprintf("the exit status %d", result.GetExitCode())
	case result.GetTimedOut() && c.deadline.IsZero():
		return "a timeout for an operation that had none"
	case result.GetFailure().GetErrno() > 4095:
		return fmt.Sprintf("the error number %d", result.GetFailure().GetErrno())
	}
	return ""
}

func (c *Call) deliver(ctx context.Context, resp *api.PollResponse) error {
	if len(resp.GetStdout())+len(resp.GetStderr()) == 0 {
		return nil
	}
	// A reader such as a pager may stall for any length of time.
	var delivered atomic.Bool
	var beat func()
	beat = func() {
		if !delivered.Load() && c.s.control(ctx, &api.ControlRequest{Id: c.id}) == nil {
			time.AfterFunc(heartbeat, beat)
		}
	}
	defer time.AfterFunc(heartbeat, beat).Stop()
	defer delivered.Store(true)

	began := time.Now()
	err := errors.Join(write(c.req.Stdout, resp.GetStdout(), &c.stdout), write(c.req.Stderr, resp.GetStderr(), &c.stderr))
	if !c.deadline.IsZero() {
		c.deadline = c.deadline.Add(time.Since(began)) // that wait was not the guest's doing
	}
	return err
}

func write(w io.Writer, data []byte, offset *uint64) error {
	*offset += uint64(len(data))
	if w == nil || len(data) == 0 {
		return nil
	}
	_, err := w.Write(data)
	return err
}

func (c *Call) feed(ctx context.Context) error {
	buffer := make([]byte, api.Chunk)
	for {
		n, err := c.req.Stdin.Read(buffer)
		if err != nil && !errors.Is(err, io.EOF) {
			return fmt.Errorf("read input: %w", err)
		}
		req := &api.FeedRequest{Target: c.s.target, Id: c.id, Offset: c.fed, Data: buffer[:n], Ends: err != nil}
		var resp *api.FeedResponse
		for !resp.GetTaken() {
			if err := c.req.Retry.Do(ctx, replyTimeout, func(ctx context.Context) (err error) {
				resp, err = c.s.service.Feed(ctx, req)
				return err
			}); err != nil || resp.GetClosed() {
				return err
			}
		}
		if c.fed += uint64(n); req.Ends {
			return nil
		}
	}
}
