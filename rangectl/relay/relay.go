// Package relay owns the forwarding of the machine's TCP connections to a guest.
package relay

import (
	"cmp"
	"context"
	"net"
	"sync"

	agent "ranges/agent/api"
	"ranges/agent/api/session"
)

// Serve passes each connection to a port of a guest, until ctx ends or the guest is gone for good. It tells of those that are refused.
func Serve(ctx context.Context, l net.Listener, s *session.Session, port uint32, retry session.Retry, tell func(string)) error {
	var open sync.WaitGroup
	defer open.Wait()
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	context.AfterFunc(ctx, func() { _ = l.Close() })
	for {
		conn, err := l.Accept()
		if err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
		open.Go(func() {
			defer conn.Close()
			if err := authorizePeer(conn); err != nil {
				tell(err.Error())
				return
			}
			defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
			result, err := s.Run(ctx, session.Request{Stdin: conn, Stdout: conn, Retry: retry, Operation: &agent.Operation{Kind: &agent.Operation_Dial{Dial: port}}})
			if class := agent.Class(err); class == agent.Stopped || class == agent.Unknown || class == agent.SessionChanged {
				end(err)
			} else if failure := result.GetFailure(); failure != nil {
				tell(failure.Error())
			}
		})
	}
}
