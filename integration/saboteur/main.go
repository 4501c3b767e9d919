// Command saboteur breaks the control channel of one guest from outside, for the tests.
//
//	saboteur cut|garble|restart QEMU-PID
//
// cut shuts the channel's socket down. garble makes the guest seem to send
// nonsense. restart leaves the agent as a restart would, with a new session and
// none of its operations; the process itself is PID 1, and cannot die alone.
package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/containerd/ttrpc"
	"golang.org/x/sys/unix"

	"ranges/agent/api"
	"ranges/agent/api/link"
)

func main() {
	qemu, err := strconv.Atoi(os.Args[2])
	if err == nil {
		err = sabotage(os.Args[1], qemu)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func sabotage(action string, qemu int) error {
	// QEMU's end of the channel is its one connected socket that has a name.
	var name string
	channel, err := borrow(qemu, func(fd int, _ string) bool {
		own, _ := unix.Getsockname(fd)
		address, ok := own.(*unix.SockaddrUnix)
		if _, err := unix.Getpeername(fd); ok && err == nil && strings.HasPrefix(address.Name, "/") {
			listening, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ACCEPTCONN)
			name = address.Name[strings.LastIndex(address.Name, "/"):]
			return listening == 0
		}
		return false
	})
	if err != nil {
		return err
	}
	switch action {
	case "cut":
		return unix.Shutdown(channel, unix.SHUT_RDWR)
	case "garble":
		_, err := unix.Write(channel, bytes.Repeat([]byte("nonsense"), 8))
		return err
	}
	return restart(qemu, channel, name)
}

func restart(qemu, channel int, name string) error {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", qemu))
	if err != nil {
		return err
	}
	_, rest, _ := strings.Cut(string(status), "PPid:")
	shim, _ := strconv.Atoi(strings.Fields(rest)[0])
	address, err := borrow(shim, func(_ int, target string) bool { return strings.Contains(target, name) })
	if err != nil {
		return err
	}
	// Queued before the cut, so that QEMU accepts us ahead of the shim.
	socket, err := net.Dial("unix", "/proc/self/fd/"+strconv.Itoa(address))
	if err != nil {
		return err
	}
	if err := unix.Shutdown(channel, unix.SHUT_RDWR); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	conn, err := link.Connect(ctx, socket, nil)
	if err == nil {
		_, err = api.NewAgentClient(ttrpc.NewClient(conn)).Hello(ctx, &api.HelloRequest{Entropy: []byte(rand.Text())})
	}
	return err
}

// borrow returns a copy of the first of a process's descriptors that matches.
func borrow(pid int, matches func(fd int, target string) bool) (int, error) {
	process, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return 0, err
	}
	dir := fmt.Sprintf("/proc/%d/fd/", pid)
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		theirs, _ := strconv.Atoi(entry.Name())
		target, _ := os.Readlink(dir + entry.Name())
		if fd, err := unix.PidfdGetfd(process, theirs, 0); err == nil && matches(fd, target) {
			return fd, nil
		}
	}
	return 0, errors.New("the channel is not connected")
}
