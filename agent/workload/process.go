package workload

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"ranges/agent/api"
)

// process is a child of the agent in the workload.
type process struct {
	pid    int
	pidfd  *os.File
	stdio  *stdio
	groups *groups
}

func (w *Workload) newProcess(pid, pidfd int, s *stdio) *process {
	return &process{pid: pid, pidfd: pollable(pidfd, "pidfd"), stdio: s, groups: w.groups}
}

func (p *process) Signal(signal syscall.Signal, all bool) {
	if all {
		p.groups.signalAll(signal)
		return
	}
	control(p.pidfd, func(fd int) { _ = unix.PidfdSendSignal(fd, signal, nil, 0) })
}

func (p *process) Resize(size *api.Size) { p.stdio.resize(size) }

// wait returns the process's exit code.
func (p *process) wait() (code uint32, err error) {
	raw, err := p.pidfd.SyscallConn()
	if err != nil {
		return 0, err
	}
	pollErr := raw.Read(func(uintptr) (ended bool) {
		code, ended, err = reap(p.pid)
		return ended
	})
	return code, errors.Join(pollErr, err)
}

func reap(pid int) (code uint32, ended bool, _ error) {
	var status unix.WaitStatus
	reaped, err := unix.Wait4(pid, &status, unix.WNOHANG, nil)
	switch {
	case err != nil:
		return 0, true, fmt.Errorf("wait for the command: %w", err)
	case status.Signaled():
		return 128 + uint32(status.Signal()), true, nil
	}
	return uint32(status.ExitStatus()), reaped != 0, nil
}
