// Package task owns the shim's side of containerd's task API. A task is one VM,
// and its processes are operations of that VM's agent.
package task

import (
	"context"
	"fmt"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/containerd/containerd/api/events"
	taskapi "github.com/containerd/containerd/api/runtime/task/v3"
	tasktypes "github.com/containerd/containerd/api/types/task"
	"github.com/containerd/containerd/v2/core/runtime"
	"github.com/containerd/containerd/v2/pkg/shim"
	"github.com/containerd/containerd/v2/pkg/shutdown"
	"github.com/containerd/containerd/v2/plugins"
	"github.com/containerd/errdefs"
	"github.com/containerd/errdefs/pkg/errgrpc"
	"github.com/containerd/log"
	"github.com/containerd/plugin"
	"github.com/containerd/plugin/registry"
	"github.com/containerd/ttrpc"
	"google.golang.org/protobuf/types/known/emptypb"

	agent "ranges/agent/api"
)

// What the manager tells the shim proper.
const (
	socketVariable     = "RANGE_SHIM_SOCKET"
	containerdVariable = "RANGE_SHIM_CONTAINERD"
)

// idleTimeout is how long a shim with no task waits for one. If containerd
// dies before it has created a task, nothing else would ever end the shim.
const idleTimeout = time.Minute

type service struct {
	shutdown  shutdown.Service
	events    chan any
	idleTimer *time.Timer

	mu    sync.Mutex
	tasks map[string]*task
	// guests are the tasks that have a name in their range.
	guests      map[string]*task
	guestSocket net.Listener

	saving sync.Mutex
}

// Register makes shim.RunShim serve the task API.
func Register() {
	registry.Register(&plugin.Registration{
		Type: plugins.TTRPCPlugin, ID: "task", Requires: []plugin.Type{plugins.EventPlugin, plugins.InternalPlugin},
		InitFn: func(ic *plugin.InitContext) (any, error) {
			publisher, err := ic.GetByID(plugins.EventPlugin, "publisher")
			if err != nil {
				return nil, err
			}
			stopper, err := ic.GetByID(plugins.InternalPlugin, "shutdown")
			if err != nil {
				return nil, err
			}
			return newService(ic.Context, publisher.(shim.Publisher), stopper.(shutdown.Service)), nil
		},
	})
}

func newService(ctx context.Context, publisher shim.Publisher, stopper shutdown.Service) *service {
	s := &service{shutdown: stopper, events: make(chan any, 1024), tasks: map[string]*task{}, guests: map[string]*task{}}
	s.idleTimer = time.AfterFunc(idleTimeout, s.shutDownIfEmpty)
	flushed := make(chan struct{})
	go func() { // one at a time, so that they arrive in order
		for event := range s.events {
			if event == nil {
				close(flushed)
			} else if err := publisher.Publish(context.WithoutCancel(ctx), runtime.GetTopic(event), event); err != nil {
				log.G(ctx).WithError(err).Warn("publish an event")
			}
		}
	}()
	stopper.RegisterCallback(func(ctx context.Context) error {
		s.mu.Lock()
		if s.guestSocket != nil {
			_ = s.guestSocket.Close()
		}
		s.mu.Unlock()
		s.events <- nil
		select {
		case <-flushed:
		case <-ctx.Done():
		}
		return shim.RemoveSocket(os.Getenv(socketVariable))
	})
	return s
}

func (s *service) RegisterTTRPC(server *ttrpc.Server) error {
	taskapi.RegisterTTRPCTaskService(server, s)
	return nil
}

// UnaryServerInterceptor gives every error containerd's class for it.
func (s *service) UnaryServerInterceptor() ttrpc.UnaryServerInterceptor {
	return func(ctx context.Context, unmarshal ttrpc.Unmarshaler, _ *ttrpc.UnaryServerInfo, method ttrpc.Method) (any, error) {
		resp, err := method(ctx, unmarshal)
		if err != nil {
			return nil, errgrpc.ToGRPC(err)
		}
		return resp, nil
	}
}

// task returns a task that has been created.
func (s *service) task(ctx context.Context, id string) (*task, error) {
	s.mu.Lock()
	t := s.tasks[id]
	s.mu.Unlock()
	if t == nil || !t.awaitCreated(ctx) {
		return nil, fmt.Errorf("task %s: %w", id, errdefs.ErrNotFound)
	}
	return t, nil
}

func (s *service) process(ctx context.Context, id, execID string) (*process, error) {
	t, err := s.task(ctx, id)
	if err != nil {
		return nil, err
	}
	return t.process(execID)
}

func (s *service) Create(ctx context.Context, req *taskapi.CreateTaskRequest) (*taskapi.CreateTaskResponse, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	t, err := newTask(req, s.events, cancel)
	if err != nil {
		return nil, err
	}
	if err := s.add(t); err != nil {
		return nil, err
	}
	if err := t.create(ctx, req); err != nil {
		s.remove(t)
		return nil, err
	}
	s.events <- &events.TaskCreate{
		ContainerID: t.id, Bundle: t.bundle, Rootfs: req.GetRootfs(), Pid: t.pid(),
		IO: &events.TaskIO{Stdin: req.GetStdin(), Stdout: req.GetStdout(), Stderr: req.GetStderr(), Terminal: req.GetTerminal()},
	}
	go t.watch()
	return &taskapi.CreateTaskResponse{Pid: t.pid()}, nil
}

func (s *service) add(t *task) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tasks[t.id] != nil {
		return fmt.Errorf("task %s: %w", t.id, errdefs.ErrAlreadyExists)
	}
	if path := t.options.GetSocket(); path != "" {
		if err := s.serveGuests(path); err != nil {
			return err
		}
		s.guests[t.options.GetGuest()] = t
	}
	s.tasks[t.id] = t
	return nil
}

func (s *service) remove(t *task) {
	s.idleTimer.Reset(idleTimeout)
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.tasks, t.id)
	delete(s.guests, t.options.GetGuest())
}

func (s *service) Start(ctx context.Context, req *taskapi.StartRequest) (*taskapi.StartResponse, error) {
	p, err := s.process(ctx, req.GetID(), req.GetExecID())
	if err != nil {
		return nil, err
	}
	return &taskapi.StartResponse{Pid: p.task.pid()}, p.start(ctx)
}

func (s *service) Exec(ctx context.Context, req *taskapi.ExecProcessRequest) (*emptypb.Empty, error) {
	t, err := s.task(ctx, req.GetID())
	if err != nil {
		return nil, err
	}
	return &emptypb.Empty{}, t.addExec(req)
}

func (s *service) Delete(ctx context.Context, req *taskapi.DeleteRequest) (*taskapi.DeleteResponse, error) {
	s.mu.Lock()
	if t := s.tasks[req.GetID()]; t != nil && req.GetExecID() == "" {
		t.abort() // containerd deletes a task whose creation it has given up on
	}
	s.mu.Unlock()
	p, err := s.process(ctx, req.GetID(), req.GetExecID())
	if err != nil {
		return nil, err
	}
	if err := p.task.delete(ctx, p); err != nil {
		return nil, err
	}
	if req.GetExecID() == "" {
		s.remove(p.task)
		s.events <- &events.TaskDelete{ContainerID: p.task.id, Pid: p.task.pid(), ExitStatus: p.exitCode, ExitedAt: p.exitedAt}
	}
	return &taskapi.DeleteResponse{Pid: p.task.pid(), ExitStatus: p.exitCode, ExitedAt: p.exitedAt}, nil
}

func (s *service) State(ctx context.Context, req *taskapi.StateRequest) (*taskapi.StateResponse, error) {
	p, err := s.process(ctx, req.GetID(), req.GetExecID())
	if err != nil {
		return nil, err
	}
	resp := &taskapi.StateResponse{
		ID: req.GetID(), ExecID: req.GetExecID(), Bundle: p.task.bundle, Pid: p.task.pid(), Status: p.status(),
		Stdin: p.paths.stdin, Stdout: p.paths.stdout, Stderr: p.paths.stderr, Terminal: p.terminal,
	}
	if req.GetExecID() != "" {
		resp.ID = req.GetExecID()
	}
	if resp.Status == tasktypes.Status_STOPPED {
		resp.ExitStatus, resp.ExitedAt = p.exitCode, p.exitedAt
	}
	return resp, nil
}

func (s *service) Wait(ctx context.Context, req *taskapi.WaitRequest) (*taskapi.WaitResponse, error) {
	p, err := s.process(ctx, req.GetID(), req.GetExecID())
	if err != nil {
		return nil, err
	}
	select {
	case <-p.exited:
		return &taskapi.WaitResponse{ExitStatus: p.exitCode, ExitedAt: p.exitedAt}, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (s *service) Kill(ctx context.Context, req *taskapi.KillRequest) (*emptypb.Empty, error) {
	p, err := s.process(ctx, req.GetID(), req.GetExecID())
	if err != nil {
		return nil, err
	}
	return &emptypb.Empty{}, p.signal(ctx, syscall.Signal(req.GetSignal()), req.GetAll())
}

func (s *service) ResizePty(ctx context.Context, req *taskapi.ResizePtyRequest) (*emptypb.Empty, error) {
	p, err := s.process(ctx, req.GetID(), req.GetExecID())
	if err != nil {
		return nil, err
	}
	return &emptypb.Empty{}, p.resize(ctx, &agent.Size{Rows: req.GetHeight(), Columns: req.GetWidth()})
}

func (s *service) CloseIO(ctx context.Context, req *taskapi.CloseIORequest) (*emptypb.Empty, error) {
	p, err := s.process(ctx, req.GetID(), req.GetExecID())
	if err == nil && req.GetStdin() {
		p.fifos.closeInput()
	}
	return &emptypb.Empty{}, err
}

func (s *service) Pause(ctx context.Context, req *taskapi.PauseRequest) (*emptypb.Empty, error) {
	t, err := s.task(ctx, req.GetID())
	if err != nil {
		return nil, err
	}
	return &emptypb.Empty{}, t.setPaused(ctx, true)
}

func (s *service) Resume(ctx context.Context, req *taskapi.ResumeRequest) (*emptypb.Empty, error) {
	t, err := s.task(ctx, req.GetID())
	if err != nil {
		return nil, err
	}
	return &emptypb.Empty{}, t.setPaused(ctx, false)
}

func (s *service) Connect(ctx context.Context, req *taskapi.ConnectRequest) (*taskapi.ConnectResponse, error) {
	resp := &taskapi.ConnectResponse{ShimPid: uint32(os.Getpid())}
	if t, err := s.task(ctx, req.GetID()); err == nil {
		resp.TaskPid = t.pid()
	}
	return resp, nil
}

func (s *service) Shutdown(context.Context, *taskapi.ShutdownRequest) (*emptypb.Empty, error) {
	s.shutDownIfEmpty()
	return &emptypb.Empty{}, nil
}

func (s *service) shutDownIfEmpty() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.tasks) == 0 {
		s.shutdown.Shutdown()
	}
}

func (s *service) Checkpoint(context.Context, *taskapi.CheckpointTaskRequest) (*emptypb.Empty, error) {
	return nil, unsupported("a checkpoint of one task")
}

func (s *service) Update(context.Context, *taskapi.UpdateTaskRequest) (*emptypb.Empty, error) {
	return nil, unsupported("changing the resources of a running task")
}

// unsupported is not ErrNotImplemented, which containerd takes for an old shim and asks again.
func unsupported(what string) error {
	return fmt.Errorf("this runtime does not support %s: %w", what, errdefs.ErrInvalidArgument)
}
