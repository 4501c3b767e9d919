package provider

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	agent "ranges/agent/api"
	"ranges/agent/api/session"
	"ranges/images"
	"ranges/rangectl/api"
	"ranges/rangectl/client"
)

// The labels of the provider's ranges.
const (
	labelPrefix = "inspect."
	// leaseLabel marks a range as the provider's, and says which eval's it is.
	leaseLabel  = labelPrefix + "lease"
	runLabel    = labelPrefix + "run"
	taskLabel   = labelPrefix + "task"
	sampleLabel = labelPrefix + "sample"
	epochLabel  = labelPrefix + "epoch"
)

// maxPrefix leaves room in a name for the task, the sample and the random part.
const maxPrefix = 20

// source returns a configuration as it was first read. Only a task's hooks say
// which folder they are in, so that must not decide between two of its meanings.
func (p *provider) source(ctx context.Context, req *request) (*source, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	known := p.sources[string(req.Config)]
	if known != nil && (req.Dir == "" || req.Dir == known.dir) {
		return known, nil
	}
	s, err := load(ctx, req.Config, cmp.Or(req.Dir, "."), false)
	switch {
	case err != nil:
		return nil, err
	case known == nil:
		s.dir, p.sources[string(req.Config)] = req.Dir, s
		return s, nil
	case s.name != known.name || (s.name == "ComposeConfig" && s.family.needs(ctx, nil) != known.family.needs(ctx, nil)):
		return nil, fmt.Errorf("the tasks in %s and %s have the same sandbox configuration, and it means different files; give it absolute paths", known.dir, req.Dir)
	}
	return known, nil
}

// prepare finds whatever would make every sample fail, and makes what they will all clone.
func (p *provider) prepare(ctx context.Context, req *request, progress func(string)) (*reply, error) {
	s, c, _, err := p.ready(ctx, req, progress)
	if err == nil {
		err = s.build.Run(ctx, p.leased(s), progress)
	}
	if err == nil {
		err = c.Prepare(ctx, p.leased(s), progress)
	}
	if err != nil {
		return nil, &fault{Kind: prerequisite, Message: agent.Message(err)}
	}
	return &reply{Warnings: s.warnings}, nil
}

func (p *provider) ready(ctx context.Context, req *request, progress func(string)) (s *source, c *client.Client, retries *policy, err error) {
	if retries, err = p.policy(); err == nil {
		s, err = p.source(ctx, req)
	}
	if err == nil {
		c, err = p.engine(ctx)
	}
	if err == nil {
		s, err = s.forSample(ctx, c, req, progress)
	}
	return s, c, retries, err
}

func (p *provider) leased(s *source) *api.UpRequest {
	up := proto.CloneOf(s.request)
	up.Lease = p.lease
	return up
}

func (p *provider) up(ctx context.Context, req *request, progress func(string)) (*reply, error) {
	s, c, retries, err := p.ready(ctx, req, progress)
	if err != nil {
		return nil, err
	}
	up := p.leased(s)
	up.Labels = map[string]string{leaseLabel: p.lease, runLabel: req.Sample.Run, taskLabel: req.Sample.Task, sampleLabel: req.Sample.ID, epochLabel: req.Sample.Epoch}
	maps.Copy(up.Labels, s.request.GetLabels())
	// What has been asked for twice is likely to be again. A lone sample, or one with a plan of its own, wastes no spare.
	_, up.Again = p.started.LoadOrStore(images.Key(up.GetPlan(), up.GetSnapshot()), true)
	p.mu.Lock()
	up.Planted = slices.Collect(maps.Keys(p.planted))
	p.mu.Unlock()
	var r *api.Range
	var warnings []string
	for attempt := 1; ; attempt++ {
		up.Name = rangeName(s.prefix, req.Sample)
		r, err = c.Up(ctx, up, progress)
		if slices.ContainsFunc(r.GetGuests(), func(g *api.Guest) bool { return g.GetStatus().GetUnresponsive() }) {
			err = errors.New("its shim does not answer")
		}
		if err == nil {
			warnings = append(warnings, r.GetWarnings()...)
			break
		}
		// It may have become ready just as we lost sight of it.
		_ = c.Down(context.WithoutCancel(ctx), []string{up.GetName()}, true)
		if attempt >= retries.up.Attempts || agent.Class(err) == api.Refused || retries.up.Pause(ctx, attempt) != nil {
			return nil, fmt.Errorf("start the range %s: %w", up.GetName(), err)
		}
		warnings = append(warnings, fmt.Sprintf("the range %s failed to start, so another was: %s", up.GetName(), agent.Message(err)))
	}
	box := &sandbox{client: c, retries: retries, target: &agent.Target{Range: r.GetName(), Guest: r.GetFoothold()}}
	used := map[string]string{}
	for _, g := range r.GetGuests() {
		if used[g.GetName()] = g.GetImage() + "@" + g.GetImageDigest(); g.GetName() == r.GetFoothold() {
			box.target.Session = g.GetStatus().GetSession()
		}
	}
	box.session = session.New(c, box.target)
	record := map[string]any{
		"range":          r.GetName(),
		"source":         s.name,
		"images":         used,
		"accelerator":    r.GetAccelerator(),
		"version":        api.CurrentVersion().Format(),
		"engine_version": r.GetEngineVersion().Format(),
	}
	if kernel := r.GetKernelVersion(); kernel != "" {
		record["kernel"] = kernel
	}
	if draws := r.GetDraws(); len(draws) > 0 {
		record["draws"] = json.RawMessage(draws)
	}
	out := &reply{Range: r.GetName(), Foothold: r.GetFoothold(), Record: record, Recorded: r.GetRecorded(), Warnings: warnings}
	project := s.project
	if up.GetSnapshot() != "" {
		project, err = projectOf(ctx, c, r)
	}
	if project != nil {
		err = box.addServices(project, r, out)
	}
	p.mu.Lock()
	p.sandboxes[r.GetName()] = box
	p.mu.Unlock()
	if err != nil {
		p.down(ctx, c, []string{r.GetName()})
		return nil, fmt.Errorf("start the range %s: %w", r.GetName(), err)
	}
	return out, nil
}

var unfitForName = regexp.MustCompile(`[^a-z0-9]+`)

func rangeName(prefix string, s sample) string {
	parts := []string{prefix}
	for _, text := range []string{s.Task, s.ID} {
		text = unfitForName.ReplaceAllString(strings.ToLower(text), "-")
		if text = strings.Trim(text[:min(len(text), 16)], "-"); text != "" {
			parts = append(parts, text)
		}
	}
	return strings.Join(append(parts, strings.ToLower(rand.Text()[:8])), "-")
}

// down only warns of a failure: the engine keeps trying, and the sample's score is sound.
func (p *provider) down(ctx context.Context, c *client.Client, names []string) *reply {
	r := &reply{}
	for _, name := range names {
		p.mu.Lock()
		box := p.sandboxes[name]
		delete(p.sandboxes, name)
		p.mu.Unlock()
		if box != nil && box.services != nil {
			box.unpublish()
			box.reportExitedServices(ctx, r)
		}
	}
	for i, err := range c.Down(context.WithoutCancel(ctx), names, true) {
		if err != nil {
			r.Warnings = append(r.Warnings, fmt.Sprintf("the range %s is not yet removed: %v", names[i], err))
		}
	}
	return r
}

func keep(ctx context.Context, c *client.Client, names []string) *reply {
	r := &reply{}
	for _, name := range names {
		if _, err := client.Call(ctx, c, api.EngineClient.Keep, &api.Name{Name: name}); err != nil && agent.Class(err) != agent.Unknown {
			r.Warnings = append(r.Warnings, fmt.Sprintf("the range %s could not be kept: %s", name, agent.Message(err)))
		}
	}
	return r
}

// finish removes or keeps whatever is left of the eval's ranges. The engine knows
// of them all, including those that the adapter never heard of.
func (p *provider) finish(ctx context.Context, c *client.Client, cleanup bool) (*reply, error) {
	_, _ = client.Call(ctx, c, api.EngineClient.DropSpares, &api.Name{Name: p.lease}) // or else they go when the lease lapses
	list, err := client.Call(ctx, c, api.EngineClient.List, &emptypb.Empty{})
	if err != nil {
		return nil, err
	}
	var doomed, kept []string
	var text strings.Builder
	for _, r := range slices.DeleteFunc(list.GetRanges(), func(r *api.Range) bool { return r.GetLabels()[leaseLabel] != p.lease }) {
		if cleanup || r.GetStatus() == api.Starting || r.GetStatus() == api.Removing {
			doomed = append(doomed, r.GetName())
			continue
		}
		kept = append(kept, r.GetName())
		fmt.Fprintf(&text, "Kept %s\n  enter:  %s\n  remove: %s\n", describe(r), command("shell", r.GetName()), command("down", r.GetName()))
	}
	if len(kept) > 0 {
		fmt.Fprintf(&text, "Remove them all with: %sinspect sandbox cleanup range\n", environment())
	}
	return &reply{Text: text.String(), Warnings: append(p.down(ctx, c, doomed).Warnings, keep(ctx, c, kept).Warnings...)}, nil
}

func describe(r *api.Range) string {
	labels := r.GetLabels()
	return agent.Printable(fmt.Sprintf("%s (task %s, sample %s, epoch %s)", r.GetName(), labels[taskLabel], labels[sampleLabel], labels[epochLabel]))
}
