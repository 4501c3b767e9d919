package vm

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"ranges/images"
	"ranges/shim/api"
)

// A trial is limited by CPU time, which unlike elapsed time does not grow with the host's load.
const (
	// suspectCPUTime is the CPU time after which an unfinished boot under KVM is compared with an emulated one.
	suspectCPUTime = 10 * time.Second
	// emulationMultiple times the CPU time of an emulated boot is the most that a working KVM is taken to need.
	emulationMultiple = 3
)

// checkKVMDevice returns a [api.ProbeFailure] unless /dev/kvm can create a VM.
func checkKVMDevice() error {
	device, err := os.OpenFile(kvmPath, os.O_RDWR, 0)
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, unix.ENODEV), errors.Is(err, unix.ENXIO):
		return api.NewProbeFailure(api.ProbeFailure_KVM_ABSENT, err)
	case errors.Is(err, fs.ErrPermission):
		return api.NewProbeFailure(api.ProbeFailure_KVM_ACCESS_DENIED, err)
	case err != nil:
		return err
	}
	defer device.Close()
	const createVM = 0xAE01 // KVM_CREATE_VM
	fd, err := unix.IoctlRetInt(int(device.Fd()), createVM)
	switch {
	case err == nil:
		return unix.Close(fd)
	case errors.Is(err, unix.ENOTTY), errors.Is(err, unix.EBUSY): // not KVM, or another hypervisor has the CPU
		return api.NewProbeFailure(api.ProbeFailure_KVM_UNUSABLE, fmt.Errorf("create a VM with %s: %w", kvmPath, err))
	}
	return nil // the error may be transient, such as EINTR, so the trial decides
}

// verifyKVM boots a guest, because some nested hypervisors offer a KVM that
// cannot run one. Only a success is cached, and only until the host restarts.
func verifyKVM(ctx context.Context, cache images.Cache, host *api.Host) error {
	bootID, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return err
	}
	_, err = cache.Get(ctx, "kvm", images.Key(host.GetFingerprint(), bootID), func(directory string) error {
		t, err := startTrial(ctx, host, directory)
		if err != nil {
			return err
		}
		err = judgeKVMTrial(ctx, t, host, directory)
		return errors.Join(err, t.close())
	})
	return err
}

// judgeKVMTrial blames KVM only if the guest printed nothing, and the same guest boots under emulation.
func judgeKVMTrial(ctx context.Context, t *trial, host *api.Host, directory string) error {
	if t.waitWithinCPUTime(suspectCPUTime) && !t.stoppedBeforeOutput() {
		return classifyBootError(t.err)
	}
	emulatedHost := proto.CloneOf(host)
	emulatedHost.Accelerator = api.TCG
	controlCtx, cancelControl := context.WithCancel(ctx)
	defer cancelControl()
	go func() {
		<-t.done
		if t.err == nil {
			cancelControl()
		}
	}()
	emulatedCPUTime, err := runTrial(controlCtx, emulatedHost, directory)
	if err != nil {
		<-t.done
		return classifyBootError(t.err)
	}
	symptom := fmt.Sprintf("used over %d times as much CPU time without booting", emulationMultiple)
	if t.waitWithinCPUTime(emulationMultiple*emulatedCPUTime) || len(t.vm.Console()) > 0 {
		<-t.done
		if !t.stoppedBeforeOutput() {
			return classifyBootError(t.err)
		}
		symptom = fmt.Sprintf("stopped before any output (%v)", t.vm.cause)
	}
	return api.NewProbeFailure(api.ProbeFailure_KVM_UNUSABLE,
		fmt.Errorf("the guest kernel boots under emulation, but under KVM it %s", symptom))
}

// stoppedBeforeOutput reports whether a trial that is done had a triple fault or a KVM error, with an empty console.
func (t *trial) stoppedBeforeOutput() bool {
	if t.err == nil || len(t.vm.Console()) > 0 {
		return false
	}
	reason := t.vm.StopReason()
	return reason == api.StopReason_POWERED_OFF || reason == api.StopReason_HYPERVISOR_FAILED
}

// classifyBootError returns the [api.ProbeFailure] for the error of a trial that started, or nil if err is nil.
func classifyBootError(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, errBootTimeout):
		return api.NewProbeFailure(api.ProbeFailure_BOOT_TIMEOUT, err)
	}
	return api.NewProbeFailure(api.ProbeFailure_BOOT_FAILED, err)
}
