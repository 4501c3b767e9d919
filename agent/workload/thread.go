package workload

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"ranges/agent/api"
)

// threads runs functions on OS threads that live in the workload's namespaces.
// There, paths are the workload's and a forked child is one of its processes,
// with no helper program to start. A function must do such work on its own
// goroutine: any other is back outside.
type threads struct {
	pidfd int
	spec  *api.Workload

	mu   sync.Mutex
	idle []chan func()
	// retired means that the namespaces are done with.
	retired bool
}

// first runs setup with every capability, before the workload has a root.
func (t *threads) first(setup func() error) error { return t.start(setup) }

func (t *threads) start(setup func() error) error {
	work, entered := make(chan func()), make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, so the thread ends with the goroutine
		if err := t.enter(setup); err != nil {
			entered <- err
			return
		}
		t.put(work)
		close(entered)
		for f := range work {
			f()
		}
	}()
	return <-entered
}

func (t *threads) enter(setup func() error) error {
	// Threads share a root directory, and may change mount namespace only once they do not.
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return fmt.Errorf("unshare: %w", err)
	}
	if err := unix.Setns(t.pidfd, unix.CLONE_NEWNS|unix.CLONE_NEWPID|unix.CLONE_NEWCGROUP); err != nil {
		return fmt.Errorf("enter the workload: %w", err)
	}
	if setup != nil {
		if err := setup(); err != nil {
			return err
		}
	}
	return confine(t.spec)
}

func (t *threads) put(work chan func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.retired {
		close(work)
		return
	}
	t.idle = append(t.idle, work)
}

// retire ends each thread once it is idle, so that the mounts go with the last.
func (t *threads) retire() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, work := range t.idle {
		close(work)
	}
	t.idle, t.retired = nil, true
}

func (t *threads) take() chan func() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.idle) == 0 {
		return nil
	}
	work := t.idle[len(t.idle)-1]
	t.idle = t.idle[:len(t.idle)-1]
	return work
}

// do runs f on a thread of its own, so that one which blocks holds up no other.
func (t *threads) do(f func() error) error {
	work := t.take()
	for ; work == nil; work = t.take() {
		if err := t.start(nil); err != nil {
			return err
		}
	}
	done := make(chan error, 1)
	work <- func() { done <- f() }
	defer t.put(work)
	return <-done
}

// confine limits what the programs that this thread runs can gain. The thread itself loses nothing.
func confine(spec *api.Workload) error {
	// A thread that the runtime's monitor started has that one's slack, and would make every timeout of theirs late.
	const usualSlackNs = 50_000
	if err := unix.Prctl(unix.PR_SET_TIMERSLACK, usualSlackNs, 0, 0, 0); err != nil {
		return fmt.Errorf("reset the timer slack: %w", err)
	}
	for capability := range uintptr(64) {
		if spec.GetCapabilities()&(1<<capability) != 0 {
			continue
		}
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0); errors.Is(err, unix.EINVAL) {
			break // past the last that the kernel knows
		} else if err != nil {
			return fmt.Errorf("drop capability %d: %w", capability, err)
		}
	}
	if spec.GetSetup().GetContainer().GetSeccomp() {
		if err := filterCalls(spec.GetCapabilities()); err != nil {
			return err
		}
	}
	if spec.GetNoNewPrivileges() {
		return unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
	}
	return nil
}

// become gives the calling thread, and no other, a user's identity. With a
// saved uid of 0 the thread can come back. The standard library's calls would
// change every thread.
func become(id *identity, savedUID uint32) error {
	if _, _, errno := unix.RawSyscall(unix.SYS_SETGROUPS, uintptr(len(id.groups)), uintptr(unsafe.Pointer(unsafe.SliceData(id.groups))), 0); errno != 0 {
		return fmt.Errorf("set groups: %w", errno)
	}
	if _, _, errno := unix.RawSyscall(unix.SYS_SETRESGID, uintptr(id.gid), uintptr(id.gid), uintptr(id.gid)); errno != 0 {
		return fmt.Errorf("set gid: %w", errno)
	}
	if _, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, uintptr(id.uid), uintptr(id.uid), uintptr(savedUID)); errno != 0 {
		return fmt.Errorf("set uid: %w", errno)
	}
	return nil
}

// as runs f with just the rights that the user's own processes have.
func (t *threads) as(id *identity, f func() error) error {
	defer func() {
		_, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, 0, 0, 0)
		if errno != 0 || setEffective(^uint64(0)) != nil || become(&identity{}, 0) != nil {
			panic("a thread cannot become root again")
		}
	}()
	if err := become(id, 0); err != nil {
		return err
	}
	if id.uid == 0 {
		if err := setEffective(t.spec.GetCapabilities()); err != nil {
			return err
		}
	}
	return f()
}

func setEffective(capabilities uint64) error {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return err
	}
	sets[0].Effective = sets[0].Permitted & uint32(capabilities)
	sets[1].Effective = sets[1].Permitted & uint32(capabilities>>32)
	return unix.Capset(&header, &sets[0])
}
