package client

import (
	"math"
	"net"
	"os/exec"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"ranges/images"
	"ranges/rangectl/handoff"
)

// ClusterProgram has all that needs Kubernetes' libraries, which would slow the start of every command.
const ClusterProgram = "range-cluster"

// gateway is the child that makes a cluster look like one engine to all this process's clients.
// When we end it sees its control socket close, removes what we had leased, and exits.
var gateway struct {
	sync.Mutex
	control *net.UnixConn
}

func dialGateway(namespace string) (*net.UnixConn, error) {
	gateway.Lock()
	defer gateway.Unlock()
	if gateway.control != nil {
		if conn, err := handoff.Dial(gateway.control); err == nil {
			return conn, nil
		}
		_ = gateway.control.Close()
	}
	program, err := images.Sibling(ClusterProgram)
	if err != nil {
		return nil, err
	}
	control, theirs, err := handoff.Pair()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	cmd := exec.Command(program, "gateway", namespace)
	// Out of reach of a Ctrl-C, since it has to clean up after one. It outlives us, so it gets none of our descriptors.
	cmd.Stdin, cmd.SysProcAttr, gateway.control = theirs, &syscall.SysProcAttr{Setsid: true}, control
	_ = unix.CloseRange(3, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC)
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	go cmd.Wait() //nolint:errcheck // only to reap it
	return handoff.Dial(control)
}
