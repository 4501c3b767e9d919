package provider

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"regexp"
	"slices"
	"time"

	agent "ranges/agent/api"
	"ranges/images"
	"ranges/rangectl/client"
	"ranges/rangectl/compose"
	"ranges/rangectl/compose/supply"
	"ranges/rangectl/dockerfile"
	"ranges/rangectl/plan"
	definition "ranges/rangectl/source"
)

// family is a source that becomes a plan only with a sample's variables, or with the engine's help.
type family struct {
	options *config
	// file is the compose file or Dockerfile. With none, it is the ready-made machine.
	file *compose.File

	// turn guards the rest.
	turn     chan struct{}
	supplier supply.Supplier
	// plain is the member with no variables.
	plain *source
}

var metadataVariable = regexp.MustCompile(`SAMPLE_METADATA_\w+`)

// variables names what the source takes from a sample's metadata.
func (s *source) variables() []string {
	if s.family == nil || s.family.file == nil {
		return nil
	}
	return slices.Compact(slices.Sorted(slices.Values(metadataVariable.FindAllString(string(s.family.file.Content), -1))))
}

// forSample returns a source that a range can be started from, having got the engine all that it needs.
func (s *source) forSample(ctx context.Context, c *client.Client, req *request, progress func(string)) (*source, error) {
	f := s.family
	if f == nil {
		return s, nil
	}
	select {
	case f.turn <- struct{}{}:
		defer func() { <-f.turn }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if len(req.Env) == 0 && f.plain != nil {
		return f.plain, nil
	}
	member := &source{name: s.name, prefix: s.prefix}
	var p *plan.Plan
	var err error
	if f.file == nil {
		p, err = f.machine(ctx, c, progress)
	} else if member.project, err = f.compile(ctx, req.Env, member.warn); err == nil {
		f.supplier.Client, f.supplier.Prebuilt = c, req.Prebuilt
		p, err = member.project.Plan, f.supplier.Supply(ctx, member.project, progress)
	}
	if err == nil {
		err = member.ask(ctx, f.options, p)
	}
	if err != nil {
		return nil, err
	}
	if member.project != nil {
		member.request.FreshBoot = f.options.FreshBoot || !member.project.Checkpoint
		member.request.ReadyTimeoutMs = time.Duration(cmp.Or(f.options.ReadyTimeout, f.options.ComposeTimeout)).Milliseconds()
	}
	if len(req.Env) == 0 {
		f.plain = member
	}
	return member, nil
}

func (f *family) compile(ctx context.Context, env map[string]string, warn func(string)) (*compose.Project, error) {
	file := *f.file
	file.Env = env
	project, err := definition.Project(ctx, file, f.options.Network, warn)
	if err != nil {
		return nil, err
	}
	if !project.HasDefault {
		return nil, errors.New(file.Path + ` has no default service: name one "default", or give one "x-default: true"`)
	}
	return project, f.options.apply(project.Plan)
}

// machine is the plan of the ready-made machine.
func (f *family) machine(ctx context.Context, c *client.Client, progress func(string)) (*plan.Plan, error) {
	image, err := dockerfile.Machine(ctx, c, progress)
	if err != nil {
		return nil, err
	}
	g := plan.Guest{Name: "default", Hostname: "machine", Role: plan.Host, Image: image, CPUs: 2, MemoryMB: 4 << 10, DiskGB: 64}
	p := &plan.Plan{Name: "machine", Foothold: g.Name}
	if f.options.Network {
		// Clear of the subnets that the Docker within it takes.
		subnet := netip.MustParsePrefix("10.213.0.0/24")
		gateway := subnet.Addr().Next()
		p.Segments = []plan.Segment{{Name: "default", CIDR: subnet, Mode: plan.Isolated, Outbound: plan.Public, Platform: gateway, Gateway: gateway}}
		g.Interfaces = []plan.Interface{{Network: "default", IP: gateway.Next(), MAC: "52:54:00:d5:00:02"}}
		g.Routes, g.Resolvers = []plan.Route{{To: netip.PrefixFrom(netip.IPv4Unspecified(), 0), Via: gateway}}, []netip.Addr{gateway}
	}
	p.Guests = []plan.Guest{g}
	return p, f.options.apply(p)
}

// variables tells the adapter what to take from each sample's metadata.
func (p *provider) variables(ctx context.Context, req *request) (*reply, error) {
	s, err := p.source(ctx, req)
	if err != nil {
		return nil, &fault{Kind: prerequisite, Message: agent.Message(err)}
	}
	return &reply{Variables: s.variables()}, nil
}

// prepareAll prepares for the first of each kind of sample.
func (p *provider) prepareAll(ctx context.Context, req *request, progress func(string)) (*reply, error) {
	s, err := p.source(ctx, req)
	if err != nil {
		return nil, &fault{Kind: prerequisite, Message: agent.Message(err)}
	}
	all, seen := &reply{}, map[string]bool{}
	for _, req.Env = range req.Envs {
		if len(req.Envs) > 1 {
			kind := s.family.needs(ctx, req.Env)
			if seen[kind] {
				continue
			}
			seen[kind] = true
		}
		one, err := p.prepare(ctx, req, progress)
		if err != nil {
			return nil, err
		}
		all.Warnings = append(all.Warnings, slices.DeleteFunc(slices.Clone(one.Warnings), func(w string) bool { return slices.Contains(all.Warnings, w) })...)
	}
	return all, nil
}

// needs sums up what preparing gets or finds out. It is empty if the file does not compile.
func (f *family) needs(ctx context.Context, env map[string]string) string {
	project, err := f.compile(ctx, env, func(string) {})
	if err != nil {
		return ""
	}
	return images.Key(project.Images, project.Copies, project.Plan.Refusals, project.Plan.Resources())
}
