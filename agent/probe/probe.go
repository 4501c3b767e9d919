// Package probe owns both ends of a test of who can reach whom. It needs nothing
// from the image, and leaves nothing in the guest.
package probe

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"os"
	"strconv"
	"sync"
	"time"

	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv4"
	"golang.org/x/sys/unix"

	"ranges/agent/api"
)

func hostPort(e *api.Endpoint) string {
	return net.JoinHostPort(e.GetAddress(), strconv.Itoa(int(e.GetPort())))
}

// Listen answers probes until ctx ends, having first reported which endpoints are its own.
func Listen(ctx context.Context, endpoints []*api.Endpoint, report io.Writer) error {
	own := make([]byte, len(endpoints))
	for i, e := range endpoints {
		var socket io.Closer
		var err error
		if e.GetProtocol() == "tcp" {
			socket, err = net.Listen("tcp4", hostPort(e)) // the kernel completes a handshake with no accept
		} else {
			socket, err = echo(hostPort(e))
		}
		if err == nil {
			own[i] = 1
			defer socket.Close()
		} else if !errors.Is(err, unix.EADDRINUSE) {
			return err
		}
	}
	if _, err := report.Write(own); err != nil {
		return err
	}
	<-ctx.Done()
	return nil
}

func echo(address string) (io.Closer, error) {
	conn, err := net.ListenPacket("udp4", address)
	if err != nil {
		return nil, err
	}
	go func() {
		for buffer := make([]byte, 64); ; {
			n, from, err := conn.ReadFrom(buffer)
			if err != nil {
				return
			}
			_, _ = conn.WriteTo(buffer[:n], from)
		}
	}()
	return conn, nil
}

// Try reports which endpoints answer within their time.
func Try(ctx context.Context, endpoints []*api.Endpoint) []byte {
	answered := make([]byte, len(endpoints))
	var all sync.WaitGroup
	for i, e := range endpoints {
		all.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, time.Duration(e.GetTimeoutMs())*time.Millisecond)
			defer cancel()
			if try(ctx, e) {
				answered[i] = 1
			}
		})
	}
	all.Wait()
	return answered
}

func try(ctx context.Context, e *api.Endpoint) bool {
	network, address := e.GetProtocol()+"4", hostPort(e)
	nonce := []byte(rand.Text())
	request := nonce
	if e.GetProtocol() == "icmp" {
		network, address = "ip4:icmp", e.GetAddress()
		// An id of its own, or a router would take it for part of another probe's flow.
		ping := icmp.Message{Type: ipv4.ICMPTypeEcho, Body: &icmp.Echo{ID: int(nonce[0])<<8 | int(nonce[1]), Data: nonce}}
		request, _ = ping.Marshal(nil)
	}
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return false
	}
	defer conn.Close()
	if stream, ok := conn.(*net.TCPConn); ok {
		_ = stream.SetLinger(0) // leaves no socket behind at either end
		return true
	}
	for buffer := make([]byte, 256); ctx.Err() == nil; {
		if _, err := conn.Write(request); err != nil {
			return false
		}
		_ = conn.SetReadDeadline(time.Now().Add(500 * time.Millisecond))
		for n := 0; err == nil; {
			if n, err = conn.Read(buffer); bytes.HasSuffix(buffer[:n], nonce) {
				return true
			}
		}
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return false
		}
		err = nil
	}
	return false
}
