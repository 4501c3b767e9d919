// Package handoff owns how a parent gives its child new connections: each is
// one end of a socket pair, passed over a control socket. So nothing listens, and no name can be left behind.
package handoff

import (
	"errors"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

// Pair returns our end of a new connection, and the child's, which is the caller's to close.
func Pair() (*net.UnixConn, *os.File, error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	ours, theirs := os.NewFile(uintptr(ends[0]), "ours"), os.NewFile(uintptr(ends[1]), "theirs")
	defer ours.Close()
	conn, err := net.FileConn(ours)
	if err != nil {
		return nil, nil, errors.Join(err, theirs.Close())
	}
	return conn.(*net.UnixConn), theirs, nil
}

// Dial makes a connection to the child.
func Dial(control *net.UnixConn) (*net.UnixConn, error) {
	conn, theirs, err := Pair()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	if _, _, err := control.WriteMsgUnix([]byte{0}, unix.UnixRights(int(theirs.Fd())), nil); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}

// Accept returns the parent's next connection. It fails once the parent has gone.
func Accept(control *net.UnixConn) (net.Conn, error) {
	rights := make([]byte, unix.CmsgSpace(4))
	_, n, _, _, err := control.ReadMsgUnix(make([]byte, 1), rights)
	if err != nil {
		return nil, err
	}
	messages, err := unix.ParseSocketControlMessage(rights[:n])
	if err != nil || len(messages) == 0 {
		return nil, net.ErrClosed
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fds[0]), "call")
	defer file.Close()
	return net.FileConn(file)
}
