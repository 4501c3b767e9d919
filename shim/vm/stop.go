package vm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"google.golang.org/grpc/status"

	agent "ranges/agent/api"
	"ranges/shim/api"
)

// diskRetryInterval separates the attempts to resume a guest that is paused because the host's disk is full.
const diskRetryInterval = time.Second

// Stop kills the VM and waits for it. The first reason and cause are the ones recorded.
func (v *VM) Stop(reason api.StopReason, cause error) {
	v.recordStop(reason, cause)
	v.process.Kill()
	<-v.done
}

func (v *VM) recordStop(reason api.StopReason, cause error) {
	v.stop.Do(func() {
		v.stopReason = reason
		v.cause = cause
	})
}

// Done is closed once the VM has stopped.
func (v *VM) Done() <-chan struct{} { return v.done }

// StopReason returns why the VM has stopped, or STOP_REASON_UNSPECIFIED while it runs.
func (v *VM) StopReason() api.StopReason {
	select {
	case <-v.done:
		return v.stopReason
	default:
		return api.StopReason_STOP_REASON_UNSPECIFIED
	}
}

// Err is nil while the VM runs. Afterwards it is of the class [agent.Stopped] or [agent.Tampered].
func (v *VM) Err() error {
	switch v.StopReason() {
	case api.StopReason_STOP_REASON_UNSPECIFIED:
		return nil
	case api.StopReason_PROTOCOL_VIOLATION:
		return v.cause
	}
	return status.Errorf(agent.Stopped, "the guest has stopped: %s", agent.Message(v.cause))
}

// classifyExit explains an exit of QEMU that the shim did not ask for.
func (v *VM) classifyExit() (api.StopReason, error) {
	state := v.process.State()
	if state.Success() {
		// QEMU reports a panic as a reset. The two are scored alike, so the guest's text can be used here.
		console := v.console.Bytes()
		if bytes.Contains(console[max(0, len(console)-16<<10):], []byte("Kernel panic")) {
			return api.StopReason_KERNEL_PANIC, errors.New("its kernel panicked")
		}
		return api.StopReason_POWERED_OFF, errors.New("it powered off or reset")
	}
	exitErr := fmt.Errorf("its QEMU ended (%s)", state)
	switch {
	case state.Sys().(syscall.WaitStatus).Signal() != syscall.SIGKILL:
		return api.StopReason_QEMU_CRASHED, exitErr
	case !v.cgroup.OutOfMemory():
		return api.StopReason_QEMU_KILLED, exitErr
	case v.cgroup.ReachedMemoryLimit():
		return api.StopReason_MEMORY_LIMIT_EXCEEDED, errors.New("its QEMU exceeded its own memory limit")
	}
	return api.StopReason_HOST_OUT_OF_MEMORY, errors.New("the machine killed its QEMU for lack of memory")
}

// WaitingForDisk reports whether the guest is paused because the host's disk is full.
func (v *VM) WaitingForDisk() bool { return v.waitingForDisk.Load() }

// handleUnexpectedPauses runs until the VM stops. QEMU pauses itself after ENOSPC, or an internal error of KVM.
func (v *VM) handleUnexpectedPauses(diskFullTimeout time.Duration) {
	for {
		select {
		case <-v.done:
			return
		case <-v.unexpectedPauses:
		}
		switch state, _ := v.monitor.queryRunState(context.Background()); state {
		case "io-error":
			v.waitForDiskSpace(diskFullTimeout)
		case "internal-error":
			v.Stop(api.StopReason_HYPERVISOR_FAILED, errors.New("the hypervisor could not run it"))
		}
	}
}

// waitForDiskSpace resumes the guest, which makes QEMU repeat the failed writes, until they succeed or timeout passes.
func (v *VM) waitForDiskSpace(timeout time.Duration) {
	v.waitingForDisk.Store(true)
	defer v.waitingForDisk.Store(false)
	for deadline := time.Now().Add(timeout); time.Now().Before(deadline); {
		v.awaitExit(diskRetryInterval)
		if !v.retryFailedWrites() {
			return
		}
		select {
		case <-v.unexpectedPauses:
			continue
		case <-time.After(diskRetryInterval):
		}
		ctx, cancel := context.WithTimeout(context.Background(), agent.Wait)
		if !v.Opaque() && !v.paused.Load() {
			_ = v.hello(ctx, nil) // sets the clock; a guest that does not answer is noticed by its next call
		}
		cancel()
		return
	}
	v.Stop(api.StopReason_HOST_DISK_FULL, fmt.Errorf("the host's disk was full for %s", timeout))
}

// retryFailedWrites reports false if the VM has stopped or a caller has paused it. Resuming that retries them too.
func (v *VM) retryFailedWrites() bool {
	v.runStateMu.Lock()
	defer v.runStateMu.Unlock()
	return !v.paused.Load() && v.monitor.call(context.Background(), "cont", nil, nil) == nil
}
