// Package provider owns all the policy of the Inspect sandbox provider. The
// Python package beneath it only adapts this to Inspect's types and hooks.
//
// One process serves one eval, and holds the lease on that eval's ranges. Its
// standard input is a Unix socket, over which the adapter passes a new socket
// whenever it needs one. Each of those carries one call at a time, and closing
// it cancels the call. When standard input closes, the eval is over.
package provider

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"sync"

	"ranges/rangectl/client"
	"ranges/rangectl/handoff"
)

type provider struct {
	lease  string
	policy func() (*policy, error)
	// started has a key for each plan or snapshot that a sample has started from.
	started sync.Map

	mu     sync.Mutex
	client *client.Client
	// sources pins each configuration as it was when the task started.
	sources   map[string]*source
	sandboxes map[string]*sandbox
	// planted has the name of each guest that has been given a secret.
	planted map[string]bool
}

// Serve serves one eval until the adapter closes the control socket.
func Serve(ctx context.Context, control *os.File) error {
	conn, err := net.FileConn(control)
	if err != nil {
		return fmt.Errorf("this command is for the Python package inspect-rangectl to run: %w", err)
	}
	p := &provider{lease: rand.Text(), policy: sync.OnceValues(loadPolicy), sources: map[string]*source{}, sandboxes: map[string]*sandbox{}, planted: map[string]bool{}}
	front := &referee{provider: p}
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	for {
		call, err := handoff.Accept(conn.(*net.UnixConn))
		if err != nil {
			return nil // the eval is over, and the lease lapses with us
		}
		go serveCalls(ctx, call, front.dispatch)
	}
}

func (p *provider) dispatch(ctx context.Context, req *request, progress func(string)) (*reply, error) {
	switch req.Call {
	case "variables":
		return p.variables(ctx, req)
	case "prepare":
		return p.prepareAll(ctx, req, progress)
	case "up":
		return p.up(ctx, req, progress)
	case "down", "keep", "finish":
		c, err := p.engine(ctx)
		switch {
		case err != nil:
			return nil, err
		case req.Call == "down":
			return p.down(ctx, c, req.Ranges), nil
		case req.Call == "keep":
			return keep(ctx, c, req.Ranges), nil
		}
		return p.finish(ctx, c, req.Cleanup)
	}
	p.mu.Lock()
	s := p.sandboxes[req.Range]
	p.mu.Unlock()
	if s != nil && s.services != nil {
		s = s.services[req.Service]
	}
	if s == nil {
		return nil, &fault{Kind: unavailable, Message: "the sandbox has been removed"}
	}
	switch req.Call {
	case "exec":
		return s.callGuest(ctx, req, s.exec)
	case "read":
		return s.callGuest(ctx, req, s.read)
	case "write":
		return s.callGuest(ctx, req, s.write)
	case "recording":
		return s.recording(ctx, req)
	case "snapshot":
		return s.snapshot(ctx, req, progress)
	case "connection":
		return s.connection(ctx, req)
	}
	return nil, fmt.Errorf("there is no call %q", req.Call)
}

func (p *provider) engine(ctx context.Context) (c *client.Client, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.client == nil {
		p.client, err = client.Dial(ctx, p.lease)
	}
	return p.client, err
}
