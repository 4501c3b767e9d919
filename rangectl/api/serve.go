package api

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"runtime/debug"
	"sync"

	"github.com/containerd/ttrpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	agent "ranges/agent/api"
)

// Serve gives a connection a server of its own, since ttrpc tells a handler nothing about its
// peer. It returns when the connection closes, which ends the context that register was given.
func Serve(ctx context.Context, conn net.Conn, register func(connected context.Context, server *ttrpc.Server)) {
	server, err := ttrpc.NewServer(ttrpc.WithUnaryServerInterceptor(
		func(ctx context.Context, unmarshal ttrpc.Unmarshaler, _ *ttrpc.UnaryServerInfo, method ttrpc.Method) (_ any, err error) {
			defer RecoverPanic(&err)
			resp, err := method(ctx, unmarshal)
			return resp, Outward(err)
		}))
	if err != nil {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	register(ctx, server)
	_ = server.Serve(ctx, &single{Conn: conn, closed: make(chan struct{})})
}

// RecoverPanic turns the panic of the handler that defers it into an error, so that one request cannot end the server.
func RecoverPanic(err *error) {
	if value := recover(); value != nil {
		slog.Error("a request panicked", "value", value, "stack", string(debug.Stack()))
		*err = status.Errorf(codes.Internal, "internal error: %v; the engine's log has the stack trace", value)
	}
}

// Outward gives an error one class and plain text.
func Outward(err error) error {
	if err == nil {
		return nil
	}
	if name, ok := Missing(err); ok {
		return Missingf(name, "%s", agent.Message(err))
	}
	code := status.Code(err)
	if errors.Is(err, ttrpc.ErrClosed) || errors.Is(err, context.DeadlineExceeded) {
		code = codes.Unavailable
	}
	return status.Error(code, agent.Message(err))
}

// single is a listener of one connection, and that connection.
type single struct {
	net.Conn
	accepted bool
	closed   chan struct{}
	close    sync.Once
}

func (s *single) Accept() (net.Conn, error) {
	if s.accepted {
		<-s.closed
		return nil, net.ErrClosed
	}
	s.accepted = true
	return s, nil
}

func (s *single) Addr() net.Addr { return s.LocalAddr() }

func (s *single) Close() error {
	s.close.Do(func() { close(s.closed) })
	return s.Conn.Close()
}
