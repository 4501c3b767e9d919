package workload

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"ranges/agent/api"
	"ranges/agent/bind"
)

// terminationGrace separates SIGTERM from SIGKILL after a timeout, as in Inspect's Docker sandbox.
const terminationGrace = 5 * time.Second

// child is a command that has just been started.
type child struct {
	pid, pidfd int
	stdio      *stdio
	// took is how long that took, and so a measure of the guest's speed.
	took time.Duration
}

// endsAtOnce gives a command a moment in which to end and leave nothing holding its output. A small one
// does, and then needs no goroutines or timers, and is not interrupted to have each of its pipes read.
func (c *child) endsAtOnce() bool {
	if !c.stdio.onlyOutput() {
		return false
	}
	c.stdio.closeTheirs()
	moment := unix.NsecToTimespec(int64(min(8*c.took, 20*time.Millisecond)))
	ended, _ := unix.Ppoll([]unix.PollFd{{Fd: int32(c.pidfd), Events: unix.POLLIN}}, &moment, nil)
	return ended == 1 && c.stdio.complete()
}

func (w *Workload) runCommand(ctx context.Context, op *api.Operation, h streams) (*api.Result, error) {
	group, err := w.groups.get()
	if err != nil {
		return nil, err
	}
	// The wait can hold up the whole agent, so it is only for a command that has the guest to itself.
	alone := w.commands.Add(1) == 1
	defer w.commands.Add(-1)
	var c *child
	var ended bool
	if err := w.threads.do(func() (err error) {
		c, err = w.spawn(op, group, h)
		ended = err == nil && alone && c.endsAtOnce()
		return err
	}); err != nil {
		w.groups.put(group)
		return nil, err
	}
	if !ended {
		defer afterReply(func() { w.groups.put(group) })
		return w.attend(ctx, op, w.newProcess(c.pid, c.pidfd, c.stdio), group, h)
	}
	defer afterReply(func() {
		_ = unix.Close(c.pidfd)
		c.stdio.close()
		w.groups.put(group)
	})
	h.Started(nil)
	c.stdio.empty(h)
	code, _, err := reap(c.pid)
	return w.result(code), err
}

// afterReply runs f behind the goroutines that are ready, among which is the one that sends an operation's result.
func afterReply(f func()) {
	go func() {
		runtime.Gosched()
		f()
	}()
}

func (w *Workload) result(code uint32) *api.Result {
	return &api.Result{ExitCode: code, OutOfMemory: code == 128+uint32(unix.SIGKILL) && w.groups.newlyOutOfMemory()}
}

// attend moves a command's streams until it ends, and kills it if it is cancelled or runs out of time.
func (w *Workload) attend(ctx context.Context, op *api.Operation, p *process, group *group, h streams) (*api.Result, error) {
	defer p.pidfd.Close()
	h.Started(p)
	p.stdio.connect(h)

	if ms := op.GetTimeoutMs(); ms > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Duration(ms)*time.Millisecond)
		defer cancel()
	}
	killed := make(chan struct{})
	spare := context.AfterFunc(ctx, func() {
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			group.terminate(terminationGrace)
		}
		p.Signal(unix.SIGKILL, false) // root may have moved it to another group
		group.kill()
		close(killed)
	})
	code, err := p.wait()
	result := w.result(code)
	if !spare() {
		<-killed
		result.TimedOut = errors.Is(ctx.Err(), context.DeadlineExceeded)
	}
	p.stdio.finish()
	return result, err
}

// spawn runs on a thread in the workload.
func (w *Workload) spawn(op *api.Operation, group *group, h streams) (*child, error) {
	prog, err := w.resolve(op, op.GetCommand(), w.defaults)
	if err != nil {
		return nil, err
	}
	s, err := w.newStdio(op.GetCommand(), prog.id, h)
	if err != nil {
		return nil, err
	}
	directory := prog.directory
	if enterEarly(w.spec, directory) {
		directory = ""
		defer unix.Chdir("/") //nolint:errcheck // the thread uses no relative path
	}
	c, began := &child{stdio: s}, time.Now()
	if err := withRlimits(w.spec.GetRlimits(), func() (err error) {
		defer bind.KeepRunning()()
		c.pid, err = syscall.ForkExec(prog.path, prog.argv, &syscall.ProcAttr{
			Dir: directory, Env: prog.env,
			Files: []uintptr{uintptr(s.theirs[0]), uintptr(s.theirs[1]), uintptr(s.theirs[2])},
			Sys: &syscall.SysProcAttr{
				Setsid: true, Setctty: s.terminal,
				Credential:  &syscall.Credential{Uid: prog.id.uid, Gid: prog.id.gid, Groups: prog.id.groups},
				UseCgroupFD: true, CgroupFD: group.fd, PidFD: &c.pidfd,
			},
		})
		return err
	}); err != nil {
		s.close()
		return nil, w.blame(prog, err)
	}
	c.took = time.Since(began)
	return c, nil
}

// enterEarly changes a container's directory before its user, as runc does, so a process may start where it could not go.
func enterEarly(spec *api.Workload, directory string) bool {
	return spec.GetSetup().GetContainer() != nil && unix.Chdir(directory) == nil
}

var rlimitsMu sync.Mutex

// withRlimits gives the agent a program's limits while it starts the program.
// Inheriting them is the only way for it to have them from its first instruction.
func withRlimits(limits []*api.Rlimit, start func() error) error {
	rlimitsMu.Lock()
	defer rlimitsMu.Unlock()
	for _, limit := range limits {
		var old unix.Rlimit
		resource := int(limit.GetResource())
		if err := unix.Prlimit(0, resource, &unix.Rlimit{Cur: limit.GetSoft(), Max: limit.GetHard()}, &old); err != nil {
			return fmt.Errorf("set resource limit %d: %w", resource, err)
		}
		defer unix.Prlimit(0, resource, &old, nil) //nolint:errcheck // root may always restore a limit
	}
	return start()
}
