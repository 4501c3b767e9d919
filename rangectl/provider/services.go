package provider

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"slices"

	agent "ranges/agent/api"
	"ranges/agent/api/session"
	"ranges/rangectl/api"
	"ranges/rangectl/client"
	"ranges/rangectl/compose"
	"ranges/rangectl/plan"
	"ranges/rangectl/relay"
)

// published is a service's port, and the machine's that leads to it.
type published struct {
	Target    uint16 `json:"target"`
	Published int    `json:"published"`
}

// projectOf returns what is left of a project in a copy of a snapshot, or nil if that is of a range.yaml.
func projectOf(ctx context.Context, c *client.Client, r *api.Range) (*compose.Project, error) {
	encoded, err := client.Call(ctx, c, api.EngineClient.Plan, &api.Name{Name: r.GetName()})
	p := &plan.Plan{}
	if err = cmp.Or(err, json.Unmarshal(encoded.GetText(), p)); err != nil || !p.HasContainers() {
		return nil, err
	}
	return &compose.Project{Plan: p}, nil
}

// addServices makes a sandbox of every service that is running, and lists them in the reply, the default first.
func (s *sandbox) addServices(project *compose.Project, r *api.Range, out *reply) error {
	ctx, cancel := context.WithCancel(context.Background())
	s.services, s.unpublish = map[string]*sandbox{}, cancel
	for _, g := range r.GetGuests() {
		name, stopped := project.Plan.Guest(g.GetName()).Container.Service, g.GetStatus().GetStopped()
		switch isDefault := g.GetName() == r.GetFoothold(); {
		case stopped != "" && (isDefault || !g.GetStatus().GetFinished()):
			return fmt.Errorf("the service %s is not running: %s", name, stopped)
		case stopped != "":
			continue
		case isDefault:
			s.services[name], out.Foothold = s, name
		default:
			target := &agent.Target{Range: r.GetName(), Guest: g.GetName(), Session: g.GetStatus().GetSession()}
			s.services[name] = &sandbox{client: s.client, retries: s.retries, target: target, session: session.New(s.client, target)}
			out.Services = append(out.Services, name)
		}
		for _, port := range project.Ports[g.GetName()] {
			if warning := s.services[name].publish(ctx, port); warning != "" {
				out.Warnings = append(out.Warnings, fmt.Sprintf("the port %d of %s in %s %s", port.Target, name, r.GetName(), warning))
			}
		}
	}
	return nil
}

// serviceExit is the transcript's event for a service that stopped during a sample.
type serviceExit struct {
	Range      string  `json:"range"`
	Service    string  `json:"service"`
	StopReason string  `json:"stop_reason"`
	ExitCode   *uint32 `json:"exit_code,omitempty"`
	Output     string  `json:"output"`
}

// reportExitedServices adds an event and a warning for each service that ran at the sample's start and has stopped.
func (s *sandbox) reportExitedServices(ctx context.Context, out *reply) {
	const maxOutputBytes = 4 << 10
	ctx, cancel := context.WithTimeout(ctx, agent.Wait)
	defer cancel()
	for _, name := range slices.Sorted(maps.Keys(s.services)) {
		target := s.services[name].target
		// An error here must not prevent the teardown.
		guest, _ := client.Call(ctx, s.client, api.EngineClient.Describe, target)
		status := guest.GetStatus()
		if status.GetStopped() == "" {
			continue
		}
		console, _ := client.Call(ctx, s.client, api.EngineClient.Console, target)
		output := console.GetText()
		output = output[max(0, len(output)-maxOutputBytes):]
		out.Events = append(out.Events, serviceExit{
			Range:      target.GetRange(),
			Service:    name,
			StopReason: status.GetStopReason().String(),
			ExitCode:   status.ExitCode,
			Output:     agent.Printable(string(output)),
		})
		out.Warnings = append(out.Warnings, fmt.Sprintf("the service %s of %s did not last until the sample's end: %s%s",
			name, target.GetRange(), status.GetStopped(), agent.Excerpt("its output ends", output)))
	}
}

// publish forwards a port of the machine's loopback until ctx ends. Samples run side by side, so any will do if that one is taken.
func (s *sandbox) publish(ctx context.Context, port compose.Port) (warning string) {
	address := &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: int(port.Published)}
	l, taken := net.ListenTCP("tcp", address)
	if address.Port = 0; taken != nil {
		var err error
		if l, err = net.ListenTCP("tcp", address); err != nil {
			return "is not published: " + err.Error()
		}
		warning = fmt.Sprintf("is published at %s instead: %v", l.Addr(), taken)
	}
	s.ports = append(s.ports, published{port.Target, l.Addr().(*net.TCPAddr).Port})
	go relay.Serve(ctx, l, s.session, uint32(port.Target), s.retries.exec, func(string) {}) //nolint:errcheck // it ends with the range
	return warning
}
