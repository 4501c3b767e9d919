package vm

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"ranges/shim/api"
	"ranges/shim/vm/jail"
)

// trial is a boot of the guest kernel that only tests whether it reaches the agent.
type trial struct {
	vm           *VM
	cgroup       *jail.Cgroup
	placeholders files
	// done is closed when the agent has answered, or err is set.
	done chan struct{}
	err  error
}

// startTrial starts QEMU with its temporary files in directory. The caller must close the trial.
func startTrial(ctx context.Context, host *api.Host, directory string) (*trial, error) {
	cgroup, err := jail.PlaceCgroup("rangectl-trial-" + rand.Text())
	if err != nil {
		return nil, err
	}
	t := &trial{cgroup: cgroup, done: make(chan struct{})}
	config := &Config{Host: host, CPUs: 1, MemoryMB: 256, Dir: directory, Cgroup: cgroup}
	if err := cgroup.Create(config.Limits()); err != nil {
		return nil, errors.Join(err, t.close())
	}
	if err := config.attachPlaceholders(&t.placeholders); err != nil {
		return nil, errors.Join(err, t.close())
	}
	t.vm, err = start(ctx, config, "")
	if err != nil {
		return nil, errors.Join(fmt.Errorf("start QEMU: %w", err), t.close())
	}
	go func() {
		t.err = t.vm.waitForBoot(ctx)
		close(t.done)
	}()
	return t, nil
}

// runTrial boots the kernel until the agent answers, and returns the CPU time that QEMU used.
func runTrial(ctx context.Context, host *api.Host, directory string) (time.Duration, error) {
	t, err := startTrial(ctx, host, directory)
	if err != nil {
		return 0, err
	}
	<-t.done
	cpuTime := t.readCPUTime()
	return cpuTime, errors.Join(t.err, t.close())
}

// readCPUTime returns the CPU time of all QEMU's threads, or 0 if it has exited.
func (t *trial) readCPUTime() time.Duration {
	const schedulerClock = 2 // the id below is what clock_getcpuclockid(3) computes
	var used unix.Timespec
	_ = unix.ClockGettime(int32(^t.vm.Pid()<<3|schedulerClock), &used)
	return time.Duration(used.Nano())
}

// waitWithinCPUTime reports whether the boot ended before QEMU had used limit of CPU time.
func (t *trial) waitWithinCPUTime(limit time.Duration) bool {
	// No event reports another process's CPU time.
	ticker := time.NewTicker(100 * time.Millisecond)
	defer ticker.Stop()
	for {
		select {
		case <-t.done:
			return true
		case <-ticker.C:
			if t.readCPUTime() > limit {
				return false
			}
		}
	}
}

func (t *trial) close() error {
	if t.vm != nil {
		t.vm.Stop(api.StopReason_TASK_DELETED, errors.New("the trial has ended"))
		<-t.done
	}
	t.placeholders.close()
	return t.cgroup.Remove()
}
