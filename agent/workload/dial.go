package workload

import (
	"context"
	"errors"
	"io"
	"net"
	"strconv"

	"golang.org/x/sys/unix"

	"ranges/agent/operation"
)

// dial joins an operation's streams to a TCP port, on whichever of the guest's addresses it listens.
func dial(ctx context.Context, port uint32, h *operation.Handle) error {
	addresses, err := net.InterfaceAddrs() // loopback comes first
	if err != nil {
		return err
	}
	var conn net.Conn
	var refused error
	for _, address := range addresses {
		if network, ok := address.(*net.IPNet); ok && conn == nil {
			conn, err = new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(network.IP.String(), strconv.Itoa(int(port))))
			if refused == nil {
				refused = err
			}
		}
	}
	if conn == nil {
		return errors.Join(refused, ctx.Err())
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	h.Started(nil)
	go func() {
		_, _ = h.WriteTo(conn)
		h.RefuseInput()
		_ = conn.(*net.TCPConn).CloseWrite()
	}()
	if _, err := io.Copy(h.Stdout(), conn); !errors.Is(err, unix.ECONNRESET) {
		return err
	}
	return nil
}
