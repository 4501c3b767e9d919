package daemon

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Credentials returns who is at the other end of a Unix socket, as the kernel knows it.
func Credentials(conn net.Conn) (who *unix.Ucred, err error) {
	raw, err := conn.(syscall.Conn).SyscallConn()
	if err != nil {
		return nil, err
	}
	controlErr := raw.Control(func(fd uintptr) { who, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	return who, errors.Join(controlErr, err)
}

// Peer is a process that is not our child, held so that its id cannot come to mean another.
type Peer struct{ pidfd *os.File }

// PeerAt returns the process that listens on a socket.
func PeerAt(socket string) (*Peer, error) {
	conn, err := net.Dial("unix", socket)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	who, err := Credentials(conn)
	if err != nil {
		return nil, err
	}
	fd, err := unix.PidfdOpen(int(who.Pid), unix.PIDFD_NONBLOCK)
	if err != nil {
		return nil, fmt.Errorf("find the process behind %s: %w", socket, err)
	}
	return &Peer{os.NewFile(uintptr(fd), "pidfd")}, nil
}

// Wait reports whether the process exited before ctx ended.
func (p *Peer) Wait(ctx context.Context) bool {
	raw, err := p.pidfd.SyscallConn()
	if err != nil {
		return false
	}
	_ = p.pidfd.SetReadDeadline(time.Time{})
	defer context.AfterFunc(ctx, func() { _ = p.pidfd.SetReadDeadline(time.Now()) })()
	return raw.Read(func(fd uintptr) bool {
		n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		return n > 0
	}) == nil
}

// Signal sends the process a signal, if it is still there.
func (p *Peer) Signal(signal syscall.Signal) {
	if raw, err := p.pidfd.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = unix.PidfdSendSignal(int(fd), signal, nil, 0) })
	}
}

// End gives the process some time to exit, and then kills it.
func (p *Peer) End(patience time.Duration) error {
	for range 2 {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		exited := p.Wait(ctx)
		if cancel(); exited {
			return nil
		}
		p.Signal(syscall.SIGKILL)
	}
	return errors.New("the process survives being killed")
}

// Close lets go of the process.
func (p *Peer) Close() { _ = p.pidfd.Close() }
