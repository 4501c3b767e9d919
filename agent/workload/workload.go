// Package workload owns what runs in a guest: its root filesystem, its init, and
// the commands and file operations that join it.
//
// The workload has its own PID, mount and cgroup namespaces, so nothing that it
// does to processes reaches the agent, and it is held to its memory and process
// limits by a cgroup that the agent is outside of. Call [New] at boot, then
// [Workload.Create] once, then [Workload.Run] with an init before anything else.
package workload

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"ranges/agent/api"
	"ranges/agent/bind"
	"ranges/agent/boot"
	"ranges/agent/network"
	"ranges/agent/operation"
	"ranges/agent/probe"
)

// Workload is the one container of a guest.
type Workload struct {
	stub    *stub
	groups  *groups
	threads *threads
	null    *os.File
	ready   chan struct{}
	// commands counts those under way.
	commands atomic.Int32

	mu   sync.Mutex
	spec *api.Workload
	// What operations have unless they say otherwise, once init has started.
	defaults *defaults
	accounts accountCache
	// extraGroups are held by every user.
	extraGroups []uint32
	// deviceFilter is for a container to attach.
	deviceFilter int
	container    *container
}

type defaults struct {
	user string
	// directory is empty for each user's own home.
	directory string
}

// New prepares all that does not depend on the image, so that a template holds it.
func New() (*Workload, error) {
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	groups, err := newGroups()
	if err != nil {
		return nil, err
	}
	stub, err := startStub(groups.init)
	if err != nil {
		return nil, err
	}
	deviceFilter, err := loadDeviceFilter()
	return &Workload{stub: stub, groups: groups, null: null, ready: make(chan struct{}), deviceFilter: deviceFilter}, err
}

// Create builds the workload's root filesystem and sets its limits.
func (w *Workload) Create(spec *api.Workload) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.spec != nil {
		return errors.New("the workload exists already")
	}
	if err := boot.AttachDisks(); err != nil {
		return err
	}
	if err := w.groups.limit(spec); err != nil {
		return err
	}
	if name := spec.GetHostname(); name != "" {
		if err := unix.Sethostname([]byte(name)); err != nil {
			return fmt.Errorf("set the host name: %w", err)
		}
	}
	for key, value := range spec.GetSysctls() {
		if err := os.WriteFile("/proc/sys/"+strings.ReplaceAll(key, ".", "/"), []byte(value), 0); err != nil {
			return fmt.Errorf("sysctl %s: %w", key, err)
		}
	}
	if spec.GetSetup().GetContainer() != nil {
		return w.contain(spec)
	}
	return w.assemble(spec, func() error { return nil })
}

// assemble builds the root filesystem, calling attach once that has its usual mounts.
func (w *Workload) assemble(spec *api.Workload, attach func() error) error {
	binds, err := bind.Open(spec.GetMounts())
	if err != nil {
		return err
	}
	threads := &threads{pidfd: w.stub.pidfd, spec: spec}
	if err := threads.first(func() error { return buildRoot(spec, binds, attach) }); err != nil {
		return err
	}
	w.spec, w.threads = spec, threads
	return nil
}

// Ready waits until init has started its services.
func (w *Workload) Ready(ctx context.Context) error {
	select {
	case <-w.ready:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Run is an [operation.Runner].
func (w *Workload) Run(ctx context.Context, op *api.Operation, h *operation.Handle) *api.Result {
	w.mu.Lock()
	c := w.container
	w.mu.Unlock()
	if c != nil {
		return c.run(ctx, op, h)
	}
	return w.run(ctx, op, h)
}

func (w *Workload) run(ctx context.Context, op *api.Operation, h *operation.Handle) *api.Result {
	w.mu.Lock()
	created, started := w.spec != nil, w.defaults != nil
	w.mu.Unlock()
	var result *api.Result
	var err error
	switch {
	case !created && op.GetBinds():
		err = bind.Relay(func() { h.Started(nil) }, h.Stdout(), h)
	case !created || started == (op.GetInit() != nil):
		err = errors.New("the workload is not in a state to do that")
	case op.GetInit() != nil:
		result, err = w.runInit(ctx, op, h)
	case op.GetCommand() != nil:
		result, err = w.runCommand(ctx, op, h)
	case op.GetDial() != 0:
		err = dial(ctx, op.GetDial(), h)
	case op.GetListen() != nil:
		h.Started(nil)
		err = probe.Listen(ctx, op.GetListen().GetEndpoints(), h.Stdout())
	case op.GetProbe() != nil:
		h.Started(nil)
		_, err = h.Stdout().Write(probe.Try(ctx, op.GetProbe().GetEndpoints()))
	case op.GetRehearse():
		err = network.Rehearse()
	default:
		err = w.runFile(ctx, op, h)
	}
	// When init ends the kernel kills the rest, which must not pass for a command's own death.
	if started && (err != nil || result.GetExitCode() == 128+uint32(unix.SIGKILL)) && w.stub.ending() {
		err = fail(api.Failure_WORKLOAD, errors.New("its init has ended"))
	}
	if err != nil {
		return &api.Result{Failure: fail(api.Failure_OTHER, err)}
	}
	if result == nil {
		return &api.Result{}
	}
	return result
}

// fail gives an error a subject, unless it has one.
func fail(subject api.Failure_Subject, err error) *api.Failure {
	if failure, ok := errors.AsType[*api.Failure](err); ok {
		return failure
	}
	errno, _ := errors.AsType[syscall.Errno](err)
	message := err.Error()
	return &api.Failure{Subject: subject, Errno: uint32(errno), Message: strings.ToValidUTF8(message[:min(len(message), 8<<10)], "\uFFFD")}
}
