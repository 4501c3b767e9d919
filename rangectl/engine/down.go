package engine

import (
	"context"
	"fmt"
	"os"
	"time"

	"google.golang.org/grpc/status"

	agent "ranges/agent/api"
	"ranges/rangectl/api"
)

const retryTeardown = 10 * time.Second

// remove tears a range down. If that fails it stays recorded and charged, and is tried again.
func (e *Engine) remove(ctx context.Context, in *instance) error {
	in.abort(status.Errorf(agent.Unknown, "the range %s was removed while it was starting", in.Name))
	in.changing.Lock()
	defer in.changing.Unlock()
	return e.removeLocked(ctx, in)
}

func (e *Engine) removeLocked(ctx context.Context, in *instance) error {
	if in.removed {
		return nil
	}
	in.mu.Lock()
	in.status = api.Removing
	if in.expiry != nil {
		in.expiry.Stop()
	}
	in.mu.Unlock()
	if err := e.teardown(context.WithoutCancel(ctx), in); err != nil {
		in.mu.Lock()
		in.expiry = time.AfterFunc(retryTeardown, func() { e.discard(in, "an earlier attempt failed") })
		in.mu.Unlock()
		return fmt.Errorf("remove the range %s: %w (the engine keeps trying)", in.Name, err)
	}
	in.removed = true
	e.mu.Lock()
	delete(e.ranges, in.Name)
	e.mu.Unlock()
	if in.ticket != nil {
		in.ticket.Release()
	}
	in.provisioning.end()
	e.stir()
	return nil
}

// teardown succeeds for a range in any state, down to one of which nothing was made.
func (e *Engine) teardown(ctx context.Context, in *instance) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	in.mu.Lock()
	if in.shim != nil {
		_ = in.shim.Close()
		in.shim = nil
	}
	in.mu.Unlock()
	_ = os.Remove(in.path(readyFile))
	if err := e.removeGuests(ctx, in); err != nil {
		return err
	}
	if err := in.network.Remove(ctx); err != nil {
		return err
	}
	if err := os.RemoveAll(in.dir); err != nil {
		return err
	}
	return os.RemoveAll(e.recordPath(in.ID))
}
