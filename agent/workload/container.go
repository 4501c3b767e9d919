package workload

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"ranges/agent/api"
	"ranges/agent/operation"
	"ranges/agent/volume"
)

// Docker's pause before a restart doubles from the first to the longest, until a run has lasted.
const firstPause, longestPause, lasting = 100 * time.Millisecond, time.Minute, 10 * time.Second

// container runs a workload as Docker would. Each restart is a new [Workload] on the same disk.
type container struct {
	*api.Container
	spec    *api.Workload
	console *console

	mu   sync.Mutex
	life *life
	// result is how the last life ended, once there will be no other.
	result *api.Result
}

// life is one run of a container's init.
type life struct {
	*Workload
	restarts int
	// over is closed once the next life has started, or the container has its result.
	over chan struct{}
}

// contain makes a new workload a container. The caller holds w.mu.
func (w *Workload) contain(spec *api.Workload) error {
	c := &container{
		Container: spec.GetSetup().GetContainer(), spec: spec, console: &console{},
		life: &life{Workload: w, over: make(chan struct{})},
	}
	w.container = c
	if err := c.limit(w); err != nil {
		return err
	}
	if !volume.Any(c.Container) {
		return c.assemble(w)
	}
	return volume.Prepare(c.Container)
}

func (c *container) current() (*life, *api.Result) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.life, c.result
}

func (c *container) run(ctx context.Context, op *api.Operation, h *operation.Handle) *api.Result {
	var result *api.Result
	var err error
	switch {
	case op.GetStep() != nil:
		h.Started(nil)
		result, err = &api.Result{}, c.step(ctx, op.GetStep(), h)
	case op.GetInit() != nil:
		result, err = c.supervise(ctx, op, h)
	case op.GetListen() != nil || op.GetProbe() != nil:
		l, _ := c.current()
		return l.run(ctx, op, h) // these are about the network, which outlasts the container
	default:
		result, err = c.join(ctx, op, h)
	}
	if err != nil {
		return &api.Result{Failure: fail(api.Failure_OTHER, err)}
	}
	return result
}

// join carries out an operation in the life that is running, waiting for one during a restart.
func (c *container) join(ctx context.Context, op *api.Operation, h *operation.Handle) (*api.Result, error) {
	l, ended := c.current()
	for ended == nil && l.stub.ending() {
		if err := l.await(ctx); err != nil {
			return nil, err
		}
		l, ended = c.current()
	}
	if ended == nil {
		result := l.run(ctx, op, h)
		if result.GetFailure().GetSubject() != api.Failure_WORKLOAD {
			return result, nil
		}
		if err := l.await(ctx); err != nil {
			return nil, err
		}
		if _, ended = c.current(); ended == nil {
			if op.GetCommand() == nil {
				return nil, errors.New("the service was restarted meanwhile")
			}
			h.Started(nil)
			return &api.Result{ExitCode: 128 + uint32(unix.SIGKILL)}, nil
		}
	}
	return nil, fail(api.Failure_WORKLOAD, errors.New(ended.Ending()))
}

func (l *life) await(ctx context.Context) error {
	select {
	case <-l.over:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// supervise runs init, again and again if the restart policy says so.
func (c *container) supervise(ctx context.Context, op *api.Operation, h *operation.Handle) (result *api.Result, err error) {
	init := op.GetInit()
	if init.Console = false; c.GetTerminal() {
		init.Terminal = &api.Size{}
	}
	l, _ := c.current()
	if l.threads == nil {
		return nil, errors.New("the container has not been assembled")
	}
	// A life takes its predecessor's place only once it runs, since nothing can join it sooner.
	publish := func(next *life, result *api.Result) {
		c.mu.Lock()
		defer c.mu.Unlock()
		if next != c.life || result != nil {
			close(c.life.over)
		}
		c.life, c.result = next, result
	}
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		began := time.Now()
		running, stop := context.WithCancel(ctx)
		result, err = l.runInit(ctx, op, &journal{console: c.console, open: c.GetStdin(), until: running.Done(), started: func(p operation.Process) {
			publish(l, nil)
			h.Started(p)
		}})
		stop()
		c.console.flush()
		if err != nil || !c.restarts(result, l.restarts) {
			break
		}
		if time.Since(began) > lasting {
			pause = firstPause
		}
		fmt.Fprintf(c.console, "range-agent: %s, so the service is restarted\n", result.Ending())
		time.Sleep(pause)
		var next *life
		if next, err = c.revive(l); err != nil {
			break
		}
		l = next
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "range-agent:", err)
		result = &api.Result{ExitCode: uint32(fail(api.Failure_OTHER, err).ExitCode())}
	}
	publish(l, result)
	return result, err
}

func (c *container) restarts(result *api.Result, sofar int) bool {
	policy := c.GetRestart()
	return policy != nil && (policy.GetAlways() || result.GetExitCode() != 0) && (policy.GetLimit() == 0 || sofar < int(policy.GetLimit()))
}

// revive prepares the life after one that has ended, in new namespaces.
func (c *container) revive(old *life) (*life, error) {
	old.threads.retire()
	_ = old.stub.process.pidfd.Close()
	next := &life{Workload: &Workload{groups: old.groups, null: old.null, ready: make(chan struct{})}, restarts: old.restarts + 1, over: make(chan struct{})}
	// The old group may have been given children, and could then hold no process.
	group, err := newGroup("init" + strconv.Itoa(next.restarts))
	if err != nil {
		return nil, err
	}
	_ = errors.Join(unix.Close(old.groups.init.fd), unix.Rmdir(old.groups.init.path))
	next.groups.init = group
	if next.stub, err = startStub(group); err != nil {
		return nil, err
	}
	return next, errors.Join(c.showLimits(group), c.assemble(next.Workload))
}
