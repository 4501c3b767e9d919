// Package jail runs a QEMU as if its guest had already taken it over.
//
// The process has a uid that no other has, no capabilities and no way to gain
// any, and its own PID, IPC and network namespaces. Its root is a folder that
// holds only QEMU and that it cannot write to. It has no path to its guest's
// files, just the descriptors that it was given, and cannot open a socket. A
// cgroup limits its CPU, memory and threads.
package jail

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// FirstUID begins a block of uids that distributions leave unused.
const FirstUID = 0x70000000

// Config is a program and all that it may touch.
type Config struct {
	Root string
	// Argv[0] is a path within Root.
	Argv []string
	Env  []string
	// Files become descriptors 3 and up.
	Files []*os.File
	// Lent are handed over when the program opens these paths for reading and
	// writing, whatever access the files themselves have.
	Lent   map[string]*os.File
	Output io.Writer
	Cgroup *Cgroup
	// MaxFile is the size in bytes that it cannot write a file beyond.
	MaxFile uint64
	// Emulator tunes it for emulating a CPU.
	Emulator bool
}

// Process is a jailed program. It dies with the process that started it.
type Process struct {
	cmd    *exec.Cmd
	lender *lender
	done   chan struct{}
}

// Start runs the program. Call [Process.Seal] once it has opened its files.
func Start(c Config) (*Process, error) {
	p := &Process{done: make(chan struct{})}
	p.cmd = &exec.Cmd{
		Path: c.Argv[0], Args: c.Argv, Env: c.Env, Dir: "/", ExtraFiles: c.Files,
		Stdout: c.Output, Stderr: c.Output, WaitDelay: time.Second,
	}
	started := make(chan error)
	go func() {
		// The child inherits this thread's restrictions, which saves running a
		// helper program. The thread is never unlocked, so it ends with the goroutine.
		runtime.LockOSThread()
		err := p.start(c)
		started <- err
		if err == nil {
			_ = p.cmd.Wait()
			close(p.done)
		}
	}()
	if err := <-started; err != nil {
		return nil, fmt.Errorf("start %s in its jail: %w", c.Argv[0], err)
	}
	return p, nil
}

func (p *Process) start(c Config) (err error) {
	// This thread waits for the program, so until that ends no other has its id: a uid with no lease to keep.
	id := uint32(FirstUID + unix.Gettid())
	p.cmd.SysProcAttr = &syscall.SysProcAttr{
		// A process in a chroot may not make a user namespace, so it can never get the capability to leave.
		Chroot:     c.Root,
		Credential: &syscall.Credential{Uid: id, Gid: id},
		Cloneflags: unix.CLONE_NEWPID | unix.CLONE_NEWIPC | unix.CLONE_NEWNET,
		Setsid:     true,
		Pdeathsig:  unix.SIGKILL,
	}
	leave, err := c.Cgroup.enter(p.cmd.SysProcAttr)
	if err != nil {
		return err
	}
	defer leave()
	if c.Emulator {
		p.tuneForEmulation()
	}
	for capability := uintptr(0); err == nil; capability++ {
		err = unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0)
	}
	if !errors.Is(err, unix.EINVAL) {
		return fmt.Errorf("drop capabilities: %w", err)
	}
	listener, err := installFilter()
	if err != nil {
		return err
	}
	p.lender = lend(listener, c.Lent)
	if err := p.cmd.Start(); err != nil {
		p.Seal()
		return err
	}
	// In time, since nothing that a guest says has reached it.
	if err := limit(p.Pid(), uintptr(id), c.MaxFile); err != nil && !errors.Is(err, unix.ESRCH) {
		_, _ = p.cmd.Process.Kill(), p.cmd.Wait()
		p.Seal()
		return fmt.Errorf("limit its files: %w", err)
	}
	return nil
}

// tuneForEmulation is for the calling thread's next child, and only for speed.
func (p *Process) tuneForEmulation() {
	// An emulator is slow until the CPU's caches are warm. So it gets long turns on a busy CPU, and
	// interrupts nothing when it wakes. Before Linux 6.12 the length of a turn is ignored.
	nice, _ := unix.Getpriority(unix.PRIO_PROCESS, 0)
	_ = unix.SchedSetAttr(0, &unix.SchedAttr{Policy: unix.SCHED_BATCH, Nice: int32(20 - nice), Runtime: uint64(10 * time.Millisecond)}, 0)
	// Translations then use what the start has freed. A thread's own heap grows by a system call for each page.
	p.cmd.Env = append(p.cmd.Env, "MALLOC_ARENA_MAX=1")
}

// limit also forbids a core, which would be a guest's memory in a file of the machine's. Root
// in a container may lack the capability for this, so the calling thread takes the program's real ids meanwhile.
func limit(pid int, id uintptr, maxFile uint64) error {
	const same = ^uintptr(0)
	for _, call := range []uintptr{unix.SYS_SETRESGID, unix.SYS_SETRESUID} {
		if _, _, errno := unix.RawSyscall(call, id, same, same); errno != 0 {
			return errno
		}
		defer unix.RawSyscall(call, 0, same, same) //nolint:errcheck // its effective id is root's still
	}
	return cmp.Or(unix.Prlimit(pid, unix.RLIMIT_CORE, &unix.Rlimit{}, nil), unix.Prlimit(pid, unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: maxFile, Max: maxFile}, nil))
}

// Seal lends the program no more files.
func (p *Process) Seal() { p.lender.stop() }

// Pid is the program's id on the machine.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Alive reports whether the program still has its id, and so has had it all along.
func (p *Process) Alive() bool { return p.cmd.Process.Signal(syscall.Signal(0)) == nil }

// Done is closed once the program has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// State says how the program ended. It is valid once Done is closed.
func (p *Process) State() *os.ProcessState { return p.cmd.ProcessState }

// Kill ends the program and waits for it.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // through a pidfd, so never another process
	<-p.done
}
