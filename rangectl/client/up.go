package client

import (
	"context"

	"ranges/rangectl/api"
	shim "ranges/shim/api"
)

// Up starts a range and returns it once it is ready. It pulls the images that are missing.
func (c *Client) Up(ctx context.Context, req *api.UpRequest, progress func(string)) (started *api.Range, err error) {
	err = c.withImages(ctx, progress, func() error {
		event, err := Follow(ctx, c, api.EngineClient.Up, req, progress)
		started = event.GetRange()
		return err
	})
	return started, err
}

// Prepare makes all that Up would start a range from.
func (c *Client) Prepare(ctx context.Context, req *api.UpRequest, progress func(string)) error {
	return c.withImages(ctx, progress, func() error {
		_, err := Follow(ctx, c, api.EngineClient.Prepare, req, progress)
		return err
	})
}

// Probe returns what the engine runs guests with. If it cannot run any, the error is a [shim.ProbeFailure].
func (c *Client) Probe(ctx context.Context, progress func(string)) (*shim.Host, error) {
	event, err := Follow(ctx, c, api.EngineClient.Probe, &api.ProbeRequest{Accelerator: Accelerator()}, progress)
	if err != nil {
		return nil, err
	}
	if failure := event.GetProbeFailure(); failure != nil {
		return nil, failure
	}
	return event.GetHost(), nil
}
