package engine

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"slices"
	"strings"

	"google.golang.org/grpc/status"

	agent "ranges/agent/api"
	"ranges/rangectl/api"
	shim "ranges/shim/api"
)

func (c *caller) Plan(_ context.Context, req *api.Name) (*shim.Text, error) {
	in, err := c.locate(&agent.Target{Range: req.GetName()})
	if err != nil {
		return nil, err
	}
	encoded, err := json.Marshal(in.Plan)
	return &shim.Text{Text: encoded}, err
}

// segment returns a range and the position of one of its networks.
func (c *caller) segment(req *api.CaptureRequest) (*instance, int, error) {
	in, err := c.locate(&agent.Target{Range: req.GetRange()})
	if err != nil {
		return nil, 0, err
	}
	var names []string
	for _, s := range in.Plan.Segments {
		names = append(names, s.Name)
	}
	if i := slices.Index(names, req.GetNetwork()); i >= 0 {
		return in, i, nil
	}
	return nil, 0, status.Errorf(agent.Unknown, "the range %s has no network %q; it has %s", in.Name, req.GetNetwork(), strings.Join(names, ", "))
}

func (c *caller) Capture(_ context.Context, req *api.CaptureRequest) (*api.Captured, error) {
	c.capturing.Lock()
	defer c.capturing.Unlock()
	in, position, err := c.segment(req)
	if err != nil {
		return nil, err
	}
	if c.capture == nil {
		// Not while the range is being removed, or the capture could outlive it.
		in.changing.Lock()
		if err = in.errRemoved(); in.state() != api.Removing {
			c.capture, err = in.network.Capture(position)
		}
		in.changing.Unlock()
		if err != nil {
			return nil, err
		}
		context.AfterFunc(c.connected, c.capture.Close)
	}
	data, warning, err := c.capture.Next()
	if err != nil && in.state() == api.Removing {
		err = in.errRemoved()
	}
	return &api.Captured{Data: data, Warning: warning}, err
}

func (c *caller) Recording(_ context.Context, req *api.CaptureRequest) (*api.Captured, error) {
	in, position, err := c.segment(req)
	if err != nil {
		return nil, err
	}
	if in.Plan.Segments[position].Pcap == nil {
		return nil, api.Refusef("the network %s has no pcap key, so nothing is recorded", req.GetNetwork())
	}
	file, err := os.Open(in.network.RecordingPath(position))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data := make([]byte, 1<<20)
	n, err := file.ReadAt(data, req.GetOffset())
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return &api.Captured{Data: data[:n]}, err
}
