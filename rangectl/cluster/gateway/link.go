package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"time"

	"github.com/hashicorp/yamux"
	"google.golang.org/grpc/status"

	agent "ranges/agent/api"
	"ranges/agent/api/session"
	"ranges/rangectl/api"
	"ranges/rangectl/cluster/kube"
	"ranges/rangectl/cluster/tunnel"
)

// place is where an engine is: in the store, or in the Pod of the range with a name.
type place struct {
	store bool
	name  string
}

var store = place{store: true}

func rangeAt(name string) place { return place{name: name} }

func (p place) pod() string {
	if p.store {
		return kube.StorePod
	}
	return kube.PodName(p.name)
}

// link is a tunnel to one Pod, shared by all of the client's connections.
type link struct {
	session *yamux.Session
	// reached means that this link, or one before it, has had an answer from the Pod.
	reached bool
	// compatible means that the version of the Pod's engine has been checked.
	compatible atomic.Bool
	// ended is closed once the tunnel has, and err says why.
	ended chan struct{}
	err   error
	// final means that the Pod will never answer again. The error is kept, since its cause goes with the Pod.
	final bool
}

// open returns a new connection to a Pod's engine, and the link that it is on.
func (g *gateway) open(p place) (net.Conn, *link, error) {
	l, err := g.link(p)
	if err != nil {
		return nil, nil, err
	}
	stream, err := l.session.Open()
	if err != nil {
		return nil, nil, l.failure(err)
	}
	return stream, l, nil
}

func (g *gateway) link(p place) (*link, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	l := &link{ended: make(chan struct{})}
	old := g.links[p]
	if old != nil {
		select {
		case <-old.ended:
			if l.reached = old.reached; old.final {
				return nil, old.err
			}
		default:
			return old, nil
		}
	}
	stdin, to := io.Pipe()
	from, stdout := io.Pipe()
	var err error
	if l.session, err = tunnel.Open(from, to); err != nil {
		return nil, err
	}
	g.links[p] = l
	go func() {
		defer close(l.ended)
		defer l.session.Close()
		defer stdin.Close()
		defer stdout.Close()
		// Entering a Pod on a node that is known to be lost would only time out again.
		if old != nil {
			if l.final, l.err = g.diagnose(p, l.reached, ""); agent.Class(l.err) == agent.Stopped {
				return
			}
		}
		g.carry(p, l, stdin, stdout)
	}()
	return l, nil
}

// carry runs a link's tunnel until either end gives up, and then notes why.
func (g *gateway) carry(p place, l *link, stdin io.Reader, stdout io.Writer) {
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		<-l.session.CloseChan()
		cancel()
	}()
	said, answers := &session.Tail{Limit: 4 << 10}, &noticing{Writer: stdout}
	// The library does not watch its context while it connects, which to a lost node takes for ever.
	exited := make(chan error, 1)
	go func() { exited <- g.cluster.Exec(ctx, p.pod(), tunnel.Command, stdin, answers, said) }()
	err := errors.New("it stopped answering")
	select {
	case err = <-exited:
	case <-ctx.Done():
	}
	if l.err, l.reached = err, l.reached || answers.any.Load(); agent.Class(err) != api.Refused {
		broken := fmt.Sprintf("the connection to the Pod %s was lost: %v%s", p.pod(), cmp.Or(err, io.EOF), agent.Excerpt("it said", said.Bytes()))
		l.final, l.err = g.diagnose(p, l.reached, broken)
	}
}

// noticing remembers whether anything has been written.
type noticing struct {
	io.Writer
	any atomic.Bool
}

func (n *noticing) Write(p []byte) (int, error) {
	n.any.Store(true)
	return n.Writer.Write(p)
}

// failure returns why the link has ended, if that is what has caused an error.
func (l *link) failure(err error) error {
	if errors.Is(err, yamux.ErrConnectionWriteTimeout) {
		_ = l.session.Close()
	}
	if _, answered := status.FromError(err); answered || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) || !l.session.IsClosed() {
		return err
	}
	<-l.ended
	return l.err
}

// diagnose asks the API server what has become of a Pod whose tunnel has ended.
func (g *gateway) diagnose(p place, reached bool, broken string) (final bool, _ error) {
	ctx, cancel := context.WithTimeout(context.Background(), 15*time.Second)
	defer cancel()
	switch pod, err := g.cluster.Get(ctx, p.pod()); {
	case agent.Class(err) == api.Refused:
		return false, err
	case err != nil:
		broken = err.Error()
	case p.store && pod == nil && !reached:
		return false, api.Refusef("%s has no Pod %s%s", g.cluster, kube.StorePod, kube.InstallFix)
	case p.store && !kube.Running(pod):
		broken = fmt.Sprintf("the Pod %s is not running\nFix: see why with: kubectl describe pod %[1]s", kube.StorePod)
	case p.store:
	case pod == nil && !reached:
		return false, kube.ErrUnknown(p.name)
	case kube.Fate(pod) != "":
		return true, status.Errorf(agent.Stopped, "the range has stopped: %s", kube.Fate(pod))
	case kube.Lost(pod) != "":
		return false, status.Errorf(agent.Stopped, "the range cannot be reached: %s", kube.Lost(pod))
	case !kube.Running(pod):
		return false, status.Errorf(agent.Stopped, "the range %s is still starting", p.name)
	}
	return false, status.Error(agent.Unreachable, broken)
}

// forget closes the link to a Pod, and forgets what became of it.
func (g *gateway) forget(p place) {
	g.mu.Lock()
	l := g.links[p]
	delete(g.links, p)
	g.mu.Unlock()
	if l != nil {
		_ = l.session.Close()
	}
}
