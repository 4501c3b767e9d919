// Package gateway owns a client's view of a cluster, which is that of one engine.
//
// It runs beside the client, and serves the engine's own contract. A call that names a range goes to the engine
// in that range's Pod. One about images or snapshots goes to the store's. The rest are answered from the Pods themselves.
package gateway

import (
	"context"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"github.com/containerd/ttrpc"

	"ranges/rangectl/api"
	"ranges/rangectl/cluster/kube"
	"ranges/rangectl/handoff"
)

type gateway struct {
	cluster *kube.Namespace
	// fault, if not nil, is why there is no cluster. A client is told it when it says hello.
	fault error
	// tidying counts what has to be seen through before the gateway exits.
	tidying sync.WaitGroup

	mu     sync.Mutex
	leases map[string]*heldLease
	links  map[place]*link
}

type heldLease struct {
	*kube.Lease
	holders int
}

// Serve serves the connections that a client hands over, until it closes the control socket.
func Serve(ctx context.Context, control *os.File, namespace string) error {
	conn, err := net.FileConn(control)
	if err != nil {
		return fmt.Errorf("this command is for rangectl to run: %w", err)
	}
	g := &gateway{leases: map[string]*heldLease{}, links: map[place]*link{}}
	g.cluster, g.fault = kube.Open(namespace)
	defer g.tidying.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	for {
		client, err := handoff.Accept(conn.(*net.UnixConn))
		if err != nil {
			return nil // the client has ended
		}
		g.tidying.Go(func() {
			defer context.AfterFunc(ctx, func() { _ = client.Close() })()
			api.Serve(ctx, client, func(connected context.Context, server *ttrpc.Server) {
				(&caller{g: g, connected: connected, engines: map[place]*engine{}}).register(server)
			})
		})
	}
}

// hold holds a lease until ctx ends.
func (g *gateway) hold(ctx context.Context, id string) *kube.Lease {
	g.mu.Lock()
	defer g.mu.Unlock()
	l := g.leases[id]
	if l == nil {
		l = &heldLease{Lease: g.cluster.Lease(id)}
		g.leases[id] = l
	}
	l.holders++
	g.tidying.Go(func() {
		<-ctx.Done()
		g.mu.Lock()
		l.holders--
		last := l.holders == 0
		if last {
			delete(g.leases, id)
		}
		g.mu.Unlock()
		if last {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 30*time.Second)
			defer cancel()
			l.End(ctx)
		}
	})
	return l.Lease
}
