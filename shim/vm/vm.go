// Package vm owns QEMU: starting it in its jail, the channel to its guest's
// agent, and the templates that VMs are cloned from.
//
// [Probe] prepares the machine. [Start] gives a paused VM; [VM.Wake] runs it and
// opens a session with its agent. It may then be paused and resumed, or written
// out by [Save]. [VM.Stop] ends it at any time.
package vm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/status"

	agent "ranges/agent/api"
	"ranges/agent/api/session"
	"ranges/shim/api"
	"ranges/shim/vm/jail"
)

// ConsoleLimit is how much of the end of a guest's console is kept.
const ConsoleLimit = 512 << 10

// ErrInvalidSavedState means that a template or snapshot lacks a file, or QEMU rejected its device state.
var ErrInvalidSavedState = errors.New("the saved state is invalid")

// VM is one QEMU and its guest.
type VM struct {
	process *jail.Process
	cgroup  *jail.Cgroup
	monitor *monitor
	channel channel
	console session.Tail
	log     session.Tail // QEMU's own messages
	// machine's files stay open, so that the VM can be saved after their names have gone.
	machine *machine
	windows func() *windows

	// runStateMu orders the commands that pause and resume QEMU. paused is what a caller last asked for.
	runStateMu       sync.Mutex
	paused           atomic.Bool
	unexpectedPauses chan struct{}
	waitingForDisk   atomic.Bool

	stop       sync.Once
	stopReason api.StopReason
	cause      error
	done       chan struct{}
}

// Limits are what a VM of this shape may use of the machine: its own size, and QEMU's needs on top.
func (s Shape) Limits() jail.Limits {
	return jail.Limits{CPUs: s.CPUs + 1, MemoryMB: s.MemoryMB + s.MemoryMB/64 + 384, Threads: s.CPUs + 96}
}

// maxFile is what the largest disk comes to when it is full, with qcow2's own tables.
func (c *Config) maxFile() uint64 {
	gigabytes := c.DiskGB
	for _, disk := range c.Appliance.GetDisks() {
		gigabytes = max(gigabytes, disk.GetSizeGb())
	}
	return uint64(gigabytes)*(1<<30+1<<20) + 16<<20
}

// Audit reads back from the kernel how QEMU is confined, and fails if that is not as it should be.
func (v *VM) Audit() (string, error) { return v.process.Audit(v.cgroup) }

// launch starts QEMU and loads the machine's state. The caller keeps its files.
func launch(ctx context.Context, c *Config, m *machine) (_ *VM, err error) {
	v := &VM{cgroup: c.Cgroup, machine: m, done: make(chan struct{}), unexpectedPauses: make(chan struct{}, 1)}
	v.console.Limit, v.log.Limit = ConsoleLimit, 8<<10
	v.paused.Store(true)
	v.channel.stirred, v.channel.stir = context.WithCancel(context.Background())
	v.windows = sync.OnceValue(v.openWindows)
	var theirs files
	defer theirs.close()
	var monitor, console *net.UnixConn
	monitor, m.monitor = theirs.socketPair()
	console, m.console = theirs.socketPair()
	v.channel.address, m.channel = theirs.listen(c.Dir)
	lent := map[string]*os.File{memoryPath: m.memory}
	if m.accelerator == api.KVM {
		lent[kvmPath] = theirs.open(kvmPath, os.O_RDWR)
	}
	line := m.commandLine(c.Host.GetQemu())
	if err = theirs.err; err == nil {
		v.process, err = jail.Start(jail.Config{
			Root: c.Host.GetRoot(), Argv: line.args, Env: []string{"QEMU_MODULE_DIR=" + pluginsPath},
			Files: line.files, Lent: lent, Output: &v.log, Cgroup: c.Cgroup, MaxFile: c.maxFile(), Emulator: m.accelerator == api.TCG,
		})
	}
	if err != nil {
		for _, conn := range []*net.UnixConn{monitor, console} {
			if conn != nil {
				_ = conn.Close()
			}
		}
		_ = v.channel.address.Close()
		return nil, err
	}
	defer v.process.Seal()
	theirs.closeSockets()
	v.monitor = newMonitor(monitor, v.onEvent)
	go v.watch(console)
	go v.handleUnexpectedPauses(cmp.Or(c.DiskFullTimeout, api.DefaultDiskFullTimeout))

	if err := v.monitor.call(ctx, "qmp_capabilities", nil, nil); err != nil {
		return nil, v.Fail(err)
	}
	if m.state == nil {
		return v, nil
	}
	loadErr := v.monitor.loadDevices(ctx, line.stateFD)
	if loadErr == nil {
		return v, nil
	}
	err = v.Fail(loadErr)
	// QEMU exits with 1 when it rejects the state, sometimes before it has reported that. A signal is another fault.
	if errors.Is(loadErr, errLoadFailed) || v.process.State().ExitCode() == 1 {
		return nil, fmt.Errorf("%w: %w", ErrInvalidSavedState, err)
	}
	return nil, err
}

func (v *VM) onEvent(event message) {
	switch {
	case event.Event == "STOP" && !v.paused.Load():
		offer(v.unexpectedPauses, struct{}{})
	case event.Event == "SHUTDOWN" && event.Data.Reason == "host-signal":
		v.recordStop(api.StopReason_QEMU_KILLED, errors.New("its QEMU was told to end by a signal"))
	case event.Event == "VSERPORT_CHANGE" && !event.Data.Open:
		v.channel.drop(nil) // the agent has let go of its port
	}
}

// watch collects the console until QEMU exits, and then works out why it did.
func (v *VM) watch(console *net.UnixConn) {
	_, _ = io.Copy(&v.console, console)
	_ = console.Close()
	<-v.process.Done()
	select {
	case <-v.monitor.closed: // its last events may say why
	case <-time.After(time.Second):
	}
	v.recordStop(v.classifyExit())
	close(v.done)
	v.channel.close()
}

// Fail stops a VM that could not be started, and adds to the error what QEMU and the guest last said.
func (v *VM) Fail(err error) error {
	// A socket that has closed is only the sign of an exit, whose cause says more.
	if errors.Is(err, errMonitorClosed) || status.Code(err) == agent.Unreachable {
		v.awaitExit(time.Second)
		err = cmp.Or(v.Err(), err)
	}
	v.Stop(api.StopReason_START_FAILED, err)
	return errors.New(agent.Printable(agent.Message(err)) + v.formatDiagnostics())
}

// formatDiagnostics returns the last lines of QEMU's output and of the console, to append to an error.
func (v *VM) formatDiagnostics() string {
	return agent.Excerpt("QEMU said", v.log.Bytes()) + agent.Excerpt("the console ends", v.Console())
}

func (v *VM) awaitExit(limit time.Duration) {
	select {
	case <-v.done:
	case <-time.After(limit):
	}
}

// Pid is QEMU's process id.
func (v *VM) Pid() int { return v.process.Pid() }

// Console returns the end of what the guest has printed, as the guest wrote it.
func (v *VM) Console() []byte { return v.console.Bytes() }

// Pause stops the guest's CPUs.
func (v *VM) Pause(ctx context.Context) error {
	v.runStateMu.Lock()
	defer v.runStateMu.Unlock()
	v.paused.Store(true)
	return v.monitor.call(context.WithoutCancel(ctx), "stop", nil, nil)
}

func (v *VM) proceed(ctx context.Context) error {
	v.runStateMu.Lock()
	defer v.runStateMu.Unlock()
	v.paused.Store(false)
	return v.monitor.call(context.WithoutCancel(ctx), "cont", nil, nil)
}
