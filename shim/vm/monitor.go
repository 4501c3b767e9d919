package vm

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// monitorTimeout is far longer than any of our commands takes, even on a busy machine.
const monitorTimeout = time.Minute

// monitor speaks QMP over a connected socket, which go-qemu cannot. QEMU may
// have been taken over, so a line's length and every wait are bounded.
type monitor struct {
	conn    *net.UnixConn
	calling sync.Mutex
	replies chan message
	sets    atomic.Int64
	// migrations carries the status of each migration that has ended.
	migrations chan string
	closed     chan struct{}
}

type message struct {
	Event  string          `json:"event"`
	Return json.RawMessage `json:"return"`
	Error  *struct {
		Desc string `json:"desc"`
	} `json:"error"`
	Data struct {
		Status string `json:"status"`
		Open   bool   `json:"open"`
		Reason string `json:"reason"`
	} `json:"data"`
}

type object = map[string]any

var (
	errMonitorClosed = errors.New("QEMU has exited")
	errLoadFailed    = errors.New("QEMU could not load the state of the devices")
)

// newMonitor calls onEvent for each event, from one goroutine.
func newMonitor(conn *net.UnixConn, onEvent func(message)) *monitor {
	m := &monitor{conn: conn, replies: make(chan message, 1), migrations: make(chan string, 1), closed: make(chan struct{})}
	go func() {
		defer close(m.closed)
		defer conn.Close()
		for lines := bufio.NewScanner(conn); lines.Scan(); {
			var msg message
			switch err := json.Unmarshal(lines.Bytes(), &msg); {
			case err != nil:
				return
			case msg.Event == "MIGRATION":
				if msg.Data.Status == "completed" || msg.Data.Status == "failed" {
					offer(m.migrations, msg.Data.Status)
				}
			case msg.Event != "":
				onEvent(msg)
			case msg.Return != nil || msg.Error != nil:
				offer(m.replies, msg)
			}
		}
	}()
	return m
}

func offer[T any](to chan<- T, value T) {
	select {
	case to <- value:
	default:
	}
}

func receive[T any](ctx context.Context, m *monitor, from <-chan T) (value T, err error) {
	select {
	case value = <-from:
		return value, nil
	case <-m.closed:
		return value, errMonitorClosed
	case <-ctx.Done():
		err = context.Cause(ctx)
	case <-time.After(monitorTimeout):
		err = errors.New("QEMU does not answer")
	}
	_ = m.conn.Close() // a late reply would be taken for the next one
	return value, err
}

// call runs a command, passing a file with it if there is one.
func (m *monitor) call(ctx context.Context, command string, arguments object, file *os.File) error {
	_, err := m.execute(ctx, command, arguments, file)
	return err
}

// queryRunState returns a value of QMP's RunState, such as "running" or "io-error".
func (m *monitor) queryRunState(ctx context.Context) (string, error) {
	encoded, err := m.execute(ctx, "query-status", nil, nil)
	if err != nil {
		return "", err
	}
	var result struct {
		Status string `json:"status"`
	}
	err = json.Unmarshal(encoded, &result)
	return result.Status, err
}

func (m *monitor) execute(ctx context.Context, command string, arguments object, file *os.File) (json.RawMessage, error) {
	m.calling.Lock()
	defer m.calling.Unlock()
	request, err := json.Marshal(struct {
		Execute   string `json:"execute"`
		Arguments object `json:"arguments,omitempty"`
	}{command, arguments})
	if err != nil {
		return nil, err
	}
	var rights []byte
	if file != nil {
		rights = unix.UnixRights(int(file.Fd()))
	}
	_ = m.conn.SetWriteDeadline(time.Now().Add(monitorTimeout))
	if _, _, err := m.conn.WriteMsgUnix(request, rights, nil); err != nil {
		return nil, errMonitorClosed
	}
	reply, err := receive(ctx, m, m.replies)
	if err != nil {
		return nil, err
	}
	if reply.Error != nil {
		return nil, fmt.Errorf("QEMU refused %s: %q", command, reply.Error.Desc)
	}
	return reply.Return, nil
}

// saveDevices writes the state of a paused VM's devices. The command is named for Xen
// but needs none. Unlike a migration, it leaves memory alone even when that is mapped privately.
func (m *monitor) saveDevices(ctx context.Context, file *os.File) error {
	set := 1<<20 + m.sets.Add(1) // beyond those of the disks
	if err := m.call(ctx, "add-fd", object{"fdset-id": set}, file); err != nil {
		return err
	}
	return errors.Join(
		m.call(ctx, "xen-save-devices-state", object{"filename": fmt.Sprint("/dev/fdset/", set), "live": false}, nil),
		m.call(ctx, "remove-fd", object{"fdset-id": set}, nil),
	)
}

// loadDevices reads that state, from a descriptor of QEMU's, as a migration that has no memory in it.
func (m *monitor) loadDevices(ctx context.Context, fd int) error {
	if err := m.call(ctx, "migrate-set-capabilities", object{"capabilities": []object{{"capability": "events", "state": true}}}, nil); err != nil {
		return err
	}
	if err := m.call(ctx, "migrate-incoming", object{"uri": fmt.Sprint("fd:", fd)}, nil); err != nil {
		return err
	}
	status, err := receive(ctx, m, m.migrations)
	if err == nil && status != "completed" {
		err = errLoadFailed
	}
	return err
}
