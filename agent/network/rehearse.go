package network

import (
	"cmp"

	"golang.org/x/sys/unix"
)

// Rehearse takes the kernel through a TCP connection on loopback, so that an emulator has translated that code
// by the time a service needs it. It keeps to system calls, since package net would be as much code again.
func Rehearse() (err error) {
	// Nothing waits, whatever the guest's firewall drops. Loopback delivers a packet before the call that sent it returns.
	const flags = unix.SOCK_NONBLOCK | unix.SOCK_CLOEXEC
	var listener, client int
	for _, fd := range []*int{&listener, &client} {
		if *fd, err = unix.Socket(unix.AF_INET, unix.SOCK_STREAM|flags, 0); err != nil {
			return err
		}
		defer reset(*fd)
	}
	if err := cmp.Or(unix.Bind(listener, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}), unix.Listen(listener, 1)); err != nil {
		return err
	}
	address, err := unix.Getsockname(listener)
	if err != nil {
		return err
	}
	_ = unix.Connect(client, address) // it always says that it is in progress
	server, _, err := unix.Accept4(listener, flags)
	if err != nil {
		return err
	}
	defer reset(server)
	message := make([]byte, 64)
	if _, err = unix.Write(client, message); err == nil {
		_, err = unix.Read(server, message)
	}
	return err
}

// reset closes a socket in a way that leaves nothing of it behind.
func reset(fd int) {
	_, _ = unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}), unix.Close(fd)
}
