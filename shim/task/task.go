package task

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/containerd/containerd/api/events"
	taskapi "github.com/containerd/containerd/api/runtime/task/v3"
	tasktypes "github.com/containerd/containerd/api/types/task"
	"github.com/containerd/errdefs"
	"github.com/opencontainers/runtime-spec/specs-go"

	agent "ranges/agent/api"
	"ranges/agent/api/session"
	"ranges/images"
	"ranges/shim/api"
	"ranges/shim/vm"
	"ranges/shim/vm/jail"
)

// task is one VM.
type task struct {
	id, bundle string
	options    *api.Options
	guest      *guestSpec
	events     chan<- any

	abort   context.CancelFunc
	created chan struct{}
	// These are set once created is closed, unless creation failed.
	vm     *vm.VM
	init   *process
	cgroup *jail.Cgroup

	// exitCode is what init reported before the VM stopped, if it did.
	exitCode atomic.Uint32
	// ended is the result of a container that its VM has outlived.
	ended  atomic.Pointer[agent.Result]
	usage  atomic.Pointer[agent.Usage]
	paused atomic.Bool
	mu     sync.Mutex
	execs  map[string]*process
}

// newTask refuses whatever cannot be honoured, before anything is made.
func newTask(req *taskapi.CreateTaskRequest, events chan<- any, abort context.CancelFunc) (*task, error) {
	t := &task{
		id: req.GetID(), bundle: req.GetBundle(), options: &api.Options{}, events: events,
		abort: abort, created: make(chan struct{}), execs: map[string]*process{},
	}
	t.exitCode.Store(killedStatus)
	if req.GetCheckpoint() != "" {
		return nil, unsupported("restoring one task from a checkpoint")
	}
	if options := req.GetOptions(); len(options.GetValue()) > 0 {
		if err := options.UnmarshalTo(t.options); err != nil {
			return nil, unsupported("runtime options of the type " + options.GetTypeUrl())
		}
	}
	var spec specs.Spec
	err := readJSON(filepath.Join(t.bundle, "config.json"), &spec)
	if err == nil {
		t.guest, err = translate(&spec, t.options, t.id, t.bundle)
	}
	return t, err
}

func (t *task) awaitCreated(ctx context.Context) bool {
	select {
	case <-t.created:
		return t.vm != nil
	case <-ctx.Done():
		return false
	}
}

func (t *task) pid() uint32 { return uint32(t.vm.Pid()) }

// restored reports whether the task's init is already running in the state that it starts from.
func (t *task) restored() bool { return t.options.GetRestoreFrom() != "" }

func (t *task) session() *session.Session {
	return session.New(t.vm, &agent.Target{Session: t.vm.Session()})
}

func (t *task) create(ctx context.Context, req *taskapi.CreateTaskRequest) (err error) {
	defer close(t.created)
	if t.init, err = newProcess(t, "", t.guest.process, req); err != nil {
		return err
	}
	defer func() {
		if err != nil {
			t.init.fifos.close()
			if t.cgroup != nil {
				err = errors.Join(err, t.cgroup.Remove())
			}
			t.release(ctx)
		}
	}()
	c := &vm.Config{
		Host: t.options.GetHost(), Shape: t.guest.shape, Dir: filepath.Join(t.bundle, "work"), DiskGB: cmp.Or(t.options.GetDiskGb(), defaultDiskGB),
		Cold: t.options.GetCold(), RestoreFrom: t.options.GetRestoreFrom(), BootFrom: t.options.GetBootFrom(),
		DiskFullTimeout: time.Duration(t.options.GetDiskFullTimeoutMs()) * time.Millisecond,
	}
	if info, err := os.Stat(filepath.Join(c.RestoreFrom, api.MemoryFile)); err == nil && t.restored() {
		c.MemoryMB = int(info.Size() >> 20) // a snapshot may be from a release that gave kernels another share
	}
	if c.Appliance = t.options.GetAppliance(); c.Appliance != nil {
		c.MemoryMB = int(c.Appliance.GetMemoryMb())
	}
	if c.Host == nil {
		cache, err := images.DefaultCache()
		if err != nil {
			return err
		}
		if c.Host, err = vm.Probe(ctx, cache, cmp.Or(t.guest.accelerator, os.Getenv(api.AcceleratorVariable))); err != nil {
			return err
		}
	}
	if c.Image, err = t.image(ctx, images.Cache{Dir: c.Host.GetCache()}, req.GetRootfs()); err != nil {
		return fmt.Errorf("pack the image: %w", err)
	}
	defer c.Image.Close()
	c.Taps, err = t.joinNetwork(ctx)
	for _, tap := range c.Taps {
		defer tap.Close()
	}
	if c.NICs = len(c.Taps); err != nil {
		return fmt.Errorf("join the network: %w", err)
	}
	if err := t.makeCgroup(c.Limits()); err != nil {
		return err
	}
	c.Cgroup = t.cgroup
	t.vm, err = t.boot(ctx, c)
	return err
}

func (t *task) makeCgroup(limits jail.Limits) (err error) {
	// A bundle's path is unique among all the machine's containerds.
	if t.cgroup, err = jail.PlaceCgroup("rangectl-" + images.Key(t.bundle)); err != nil {
		return err
	}
	place, err := json.Marshal(t.cgroup)
	if err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(t.bundle, cgroupFile), place, 0o600); err != nil {
		return err
	}
	return t.cgroup.Create(limits)
}

// boot takes a VM as far as it can go without running the workload.
func (t *task) boot(ctx context.Context, c *vm.Config) (*vm.VM, error) {
	v, err := vm.Start(ctx, c)
	switch {
	case errors.Is(err, vm.ErrInvalidSavedState) && t.restored():
		// The class tells the engine to discard the checkpoint.
		return nil, fmt.Errorf("load the checkpoint: %w: %w", err, errdefs.ErrDataLoss)
	case err != nil:
		return nil, fmt.Errorf("start the machine: %w", err)
	case t.restored() || v.Opaque():
		return v, nil
	}
	ctx, cancel := context.WithTimeout(ctx, vm.BootTimeout)
	defer cancel()
	if !c.Cold {
		if err := v.Wake(ctx); err != nil {
			return nil, fmt.Errorf("reach the agent: %w", v.Fail(err))
		}
	}
	if err := t.serveBinds(ctx, v); err != nil {
		return nil, fmt.Errorf("serve the bind mounts: %w", v.Fail(err))
	}
	if err := v.Create(ctx, t.guest.workload); err != nil {
		return nil, fmt.Errorf("set up the guest: %w", v.Fail(err))
	}
	return v, nil
}

// watch ends every process once the VM has stopped, init last.
func (t *task) watch() {
	<-t.vm.Done()
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, p := range t.execs {
		p.abandon(killedStatus)
	}
	t.init.abandon(t.exitCode.Load())
}

func (t *task) process(execID string) (*process, error) {
	if execID == "" {
		return t.init, nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if p := t.execs[execID]; p != nil {
		return p, nil
	}
	return nil, fmt.Errorf("process %s: %w", execID, errdefs.ErrNotFound)
}

func (t *task) addExec(req *taskapi.ExecProcessRequest) error {
	var spec specs.Process
	if err := json.Unmarshal(req.GetSpec().GetValue(), &spec); err != nil {
		return fmt.Errorf("read the process's spec: %w: %w", err, errdefs.ErrInvalidArgument)
	}
	if err := t.guest.admit(&spec); err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.execs[req.GetExecID()] != nil {
		return fmt.Errorf("process %s: %w", req.GetExecID(), errdefs.ErrAlreadyExists)
	}
	if t.init.status() != tasktypes.Status_RUNNING || t.vm.Err() != nil {
		return fmt.Errorf("task %s is not running: %w", t.id, errdefs.ErrFailedPrecondition)
	}
	p, err := newProcess(t, req.GetExecID(), &spec, req)
	if err != nil {
		return err
	}
	t.execs[p.id] = p
	t.events <- &events.TaskExecAdded{ContainerID: t.id, ExecID: p.id}
	return nil
}

func (t *task) setPaused(ctx context.Context, paused bool) error {
	want, change, event := tasktypes.Status_PAUSED, t.vm.Resume, any(&events.TaskResumed{ContainerID: t.id})
	if paused {
		want, change, event = tasktypes.Status_RUNNING, t.vm.Pause, &events.TaskPaused{ContainerID: t.id}
	}
	if status := t.init.status(); status != want {
		return fmt.Errorf("task %s is %s: %w", t.id, status, errdefs.ErrFailedPrecondition)
	}
	if err := change(ctx); err != nil {
		return err
	}
	t.paused.Store(paused)
	t.events <- event
	return nil
}

// delete removes a process that is not running, and with init the whole task.
func (t *task) delete(ctx context.Context, p *process) error {
	if status := p.status(); status != tasktypes.Status_STOPPED && status != tasktypes.Status_CREATED {
		return fmt.Errorf("a process that is %s cannot be deleted: %w", status, errdefs.ErrFailedPrecondition)
	}
	if p != t.init {
		p.abandon(killedStatus)
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.execs, p.id)
		return nil
	}
	t.vm.Stop(api.StopReason_TASK_DELETED, errors.New("its task was deleted"))
	<-p.exited
	t.release(ctx)
	return t.cgroup.Remove()
}

// release undoes what a client other than the engine has had done on the machine.
func (t *task) release(ctx context.Context) {
	if t.guest.network != "" && len(t.options.GetTaps()) == 0 {
		leaveNetwork(t.guest.network)
	}
	t.guest.hooks.stopped(ctx)
	if len(t.guest.hooks.Poststop) > 0 {
		_ = os.WriteFile(filepath.Join(t.bundle, releasedFile), nil, 0o600)
	}
}
