package task

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/containerd/containerd/api/events"
	tasktypes "github.com/containerd/containerd/api/types/task"
	"github.com/containerd/errdefs"
	"github.com/opencontainers/runtime-spec/specs-go"
	"google.golang.org/protobuf/types/known/timestamppb"

	agent "ranges/agent/api"
	"ranges/agent/api/session"
	"ranges/shim/api"
	"ranges/shim/vm"
)

// killedStatus is the exit status of a process that went with its VM.
const killedStatus = 128 + 9

// persistent keeps following a process for as long as its VM exists, which may be paused for days.
var persistent = session.Retry{Attempts: 1 << 30, Wait: time.Second, MaxWait: time.Second}

// process is a task's init, or one that was added to it.
type process struct {
	task     *task
	id       string
	spec     *specs.Process
	terminal bool
	paths    stdio
	fifos    *fifos

	starting sync.Mutex
	size     *agent.Size
	call     atomic.Pointer[session.Call]

	exit     sync.Once
	exited   chan struct{}
	exitCode uint32
	exitedAt *timestamppb.Timestamp
}

type withStdio interface {
	GetStdin() string
	GetStdout() string
	GetStderr() string
	GetTerminal() bool
}

func newProcess(t *task, id string, spec *specs.Process, req withStdio) (p *process, err error) {
	p = &process{
		task: t, id: id, spec: spec, terminal: req.GetTerminal() || spec.Terminal,
		paths: stdio{req.GetStdin(), req.GetStdout(), req.GetStderr()}, exited: make(chan struct{}),
		size: &agent.Size{Rows: 24, Columns: 80},
	}
	if box := spec.ConsoleSize; box != nil {
		p.size = &agent.Size{Rows: uint32(box.Height), Columns: uint32(box.Width)}
	}
	p.fifos, err = p.paths.open()
	return p, err
}

func (p *process) status() tasktypes.Status {
	select {
	case <-p.exited:
		return tasktypes.Status_STOPPED
	default:
	}
	switch {
	case p.call.Load() == nil:
		return tasktypes.Status_CREATED
	case p.task.paused.Load():
		return tasktypes.Status_PAUSED
	}
	return tasktypes.Status_RUNNING
}

func (p *process) request() session.Request {
	command := &agent.Command{Argv: agent.Bytes(p.spec.Args), Groups: p.spec.User.AdditionalGids}
	if p.terminal {
		command.Terminal = p.size
	}
	op := &agent.Operation{
		User: cmp.Or(p.spec.User.Username, fmt.Sprintf("%d:%d", p.spec.User.UID, p.spec.User.GID)), Directory: []byte(p.spec.Cwd),
		Kind: &agent.Operation_Command{Command: command},
	}
	if p.id == "" {
		command.Console = p.paths == stdio{} && !p.terminal
		op.Kind = &agent.Operation_Init{Init: command}
	} else {
		command.Env = agent.Bytes(p.spec.Env)
	}
	req := session.Request{Operation: op, Retry: persistent}
	p.fifos.attach(&req)
	return req
}

func (p *process) start(ctx context.Context) error {
	p.starting.Lock()
	defer p.starting.Unlock()
	t := p.task
	if status := p.status(); status != tasktypes.Status_CREATED {
		return fmt.Errorf("a process that is %s cannot be started: %w", status, errdefs.ErrFailedPrecondition)
	}
	ctx, cancel := context.WithTimeout(ctx, vm.BootTimeout)
	defer cancel()
	var call *session.Call
	var err error
	switch {
	case p.id != "":
		if call, err = t.session().Start(ctx, p.request()); err != nil {
			p.fifos.close()
			return fmt.Errorf("start the process: %s", agent.Message(err))
		}
		t.events <- &events.TaskExecStarted{ContainerID: t.id, ExecID: p.id, Pid: t.pid()}
	case t.vm.Opaque():
		// There is no process to follow, and the task ends with its VM.
		if err := t.vm.Wake(ctx); err != nil {
			return t.vm.Fail(err)
		}
		t.events <- &events.TaskStart{ContainerID: t.id, Pid: t.pid()}
		p.call.Store(t.session().Init(session.Retry{}))
		return nil
	case t.restored():
		if err := t.vm.Wake(ctx); err != nil {
			return fmt.Errorf("resume the clone: %w: %w", t.vm.Fail(err), errdefs.ErrDataLoss)
		}
		call = t.session().Init(persistent)
	default:
		if t.options.GetSocket() == "" {
			if err := t.refuseLateNetwork(); err != nil {
				return err
			}
		}
		if call, err = t.session().Start(ctx, p.request()); err != nil {
			return fmt.Errorf("start init: %w", t.vm.Fail(err))
		}
		if err := t.guest.hooks.run(ctx, t.guest.hooks.Poststart, specs.StateRunning, t.vm.Pid()); err != nil {
			return t.vm.Fail(err)
		}
	}
	if p.id == "" {
		t.events <- &events.TaskStart{ContainerID: t.id, Pid: t.pid()}
	}
	p.call.Store(call)
	go p.follow(context.WithoutCancel(ctx), call)
	return nil
}

// follow moves the process's streams until it ends. The VM ends with its init, unless that is a container's.
func (p *process) follow(ctx context.Context, call *session.Call) {
	t := p.task
	<-t.vm.Stirred()
	result, err := call.Wait(ctx)
	for p.id == "" && agent.Class(err) == agent.SessionChanged && t.vm.Err() == nil {
		call = t.session().Init(persistent)
		p.call.Store(call)
		result, err = call.Wait(ctx)
	}
	code := result.GetExitCode()
	if err != nil {
		code = killedStatus
	}
	if p.id != "" {
		if result.GetOutOfMemory() {
			t.events <- &events.TaskOOM{ContainerID: t.id}
		}
		p.finish(code)
		return
	}
	reason := api.StopReason_INIT_EXITED
	switch {
	case err == nil && t.isContainer():
		t.ended.Store(result)
		return
	case result.GetOutOfMemory():
		t.events <- &events.TaskOOM{ContainerID: t.id}
		err = errors.New(result.Ending())
	case code == 128+uint32(syscall.SIGHUP) || code == 128+uint32(syscall.SIGINT):
		// The kernel reports reboot(2) in a PID namespace as one of these.
		reason = api.StopReason_POWERED_OFF
		err = errors.New("it was shut down or restarted from inside")
	case err == nil:
		err = errors.New(result.Ending())
	case agent.Class(err) == agent.Tampered:
		reason = api.StopReason_PROTOCOL_VIOLATION
	default:
		reason = api.StopReason_AGENT_FAILED
		err = errors.New("its agent failed: " + agent.Message(err))
	}
	t.exitCode.Store(code)
	t.vm.Stop(reason, err)
}

// abandon ends a process that cannot end by itself any more.
func (p *process) abandon(code uint32) {
	p.starting.Lock() // no exit may be reported before its start
	defer p.starting.Unlock()
	p.finish(code)
}

func (p *process) finish(code uint32) { p.exit.Do(func() { p.report(code) }) }

func (p *process) report(code uint32) {
	p.fifos.close()
	p.exitCode, p.exitedAt = code, timestamppb.Now()
	if p.id == "" || p.call.Load() != nil {
		p.task.events <- &events.TaskExit{
			ContainerID: p.task.id, ID: cmp.Or(p.id, p.task.id), Pid: p.task.pid(), ExitStatus: code, ExitedAt: p.exitedAt,
		}
	}
	close(p.exited)
}

func (p *process) signal(ctx context.Context, signal syscall.Signal, all bool) error {
	switch status := p.status(); {
	case status == tasktypes.Status_STOPPED:
		return fmt.Errorf("process already finished: %w", errdefs.ErrNotFound)
	case p.id == "" && signal == syscall.SIGKILL:
		// From outside, which works whatever state the guest is in.
		p.task.vm.Stop(api.StopReason_TASK_KILLED, errors.New("its task was killed"))
		<-p.exited
		return nil
	case status != tasktypes.Status_RUNNING:
		return fmt.Errorf("a process that is %s cannot be signalled: %w", status, errdefs.ErrFailedPrecondition)
	}
	return p.call.Load().Signal(ctx, signal, all)
}

func (p *process) resize(ctx context.Context, size *agent.Size) error {
	p.starting.Lock()
	p.size = size
	p.starting.Unlock()
	if p.status() != tasktypes.Status_RUNNING {
		return nil
	}
	return p.call.Load().Resize(ctx, size)
}
