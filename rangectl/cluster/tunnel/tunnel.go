// Package tunnel owns the carrying of many connections to a Pod's engine over the streams of one exec.
package tunnel

import (
	"context"
	"io"
	"net"
	"time"

	"github.com/hashicorp/yamux"
)

// Command is what is run in the Pod.
var Command = []string{"rangectl", "pod", "tunnel"}

type streams struct {
	io.ReadCloser
	io.Writer
}

func config() *yamux.Config {
	c := yamux.DefaultConfig()
	// A node that is lost closes nothing, so only these notice it.
	c.KeepAliveInterval, c.ConnectionWriteTimeout = 10*time.Second, 30*time.Second
	// An engine may be slow to start, and the other end takes no stream until it has.
	c.StreamOpenTimeout = 0
	c.MaxStreamWindowSize, c.LogOutput = 8<<20, io.Discard
	return c
}

// Open returns the client's end.
func Open(from io.ReadCloser, to io.Writer) (*yamux.Session, error) {
	return yamux.Client(streams{from, to}, config())
}

// Serve connects each of the client's streams to a socket, until the client has gone.
func Serve(ctx context.Context, from io.ReadCloser, to io.Writer, socket string) error {
	first, err := await(ctx, socket)
	if err != nil {
		return err
	}
	defer first.Close() // which keeps the engine from retiring meanwhile
	session, err := yamux.Server(streams{from, to}, config())
	if err != nil {
		return err
	}
	for {
		stream, err := session.AcceptStreamWithContext(ctx)
		if err != nil {
			return nil // the client has gone, which is how a tunnel ends
		}
		go join(stream, socket)
	}
}

// await polls, since a Pod counts as running before its engine listens, and a probe would add a second to each start.
func await(ctx context.Context, socket string) (net.Conn, error) {
	for deadline := time.Now().Add(2 * time.Minute); ; time.Sleep(5 * time.Millisecond) {
		if conn, err := net.Dial("unix", socket); err == nil || ctx.Err() != nil || time.Now().After(deadline) {
			return conn, err
		}
	}
}

func join(stream net.Conn, socket string) {
	defer stream.Close()
	engine, err := net.Dial("unix", socket)
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(engine, stream)
		_ = engine.Close()
	}()
	_, _ = io.Copy(stream, engine)
}
