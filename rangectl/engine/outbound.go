package engine

import (
	"net/netip"
	"slices"

	"ranges/rangectl/api"
	"ranges/rangectl/plan"
	shim "ranges/shim/api"
)

// buildSpace is set aside for tests of networks, so few ranges use it and nothing outside does.
var buildSpace = netip.MustParsePrefix("198.18.0.0/15")

// openUp gives each pending host and attack box another NIC, on a segment of its
// own with a way out. That leaves the paths between guests as they were defined.
func (e *Engine) openUp(b *blueprint, pending []string, uplink string) (err error) {
	p := *b.plan
	p.Name, p.Segments, p.Guests = "provisioning", slices.Clone(p.Segments), slices.Clone(p.Guests)
	b.plan = &p
	next := buildSpace.Addr()
	for _, name := range pending {
		g := p.Guest(name)
		if g.Role == plan.Router || len(g.Recipes) == 0 {
			continue
		}
		subnet := netip.PrefixFrom(next, 30)
		for ; slices.ContainsFunc(p.Segments, func(s plan.Segment) bool { return s.CIDR.Overlaps(subnet) }); subnet = netip.PrefixFrom(next, 30) {
			if next = next.Next().Next().Next().Next(); !buildSpace.Contains(next) {
				return api.Refusef("the range's networks cover %s, which a build needs for its way out", buildSpace)
			}
		}
		if len(g.Interfaces) == shim.MaxNICs {
			return api.Refusef("guest %s: a guest with recipes can have at most %d interfaces, since its build takes one more", name, shim.MaxNICs-1)
		}
		connect(&p, g, subnet)
	}
	if b.uplink == nil && p.Outbound() != "" {
		b.uplink, err = e.outbound(b.owner, uplink, &p)
	}
	return err
}

func connect(p *plan.Plan, g *plan.Guest, subnet netip.Prefix) {
	everywhere, platform := netip.PrefixFrom(netip.IPv4Unspecified(), 0), subnet.Addr().Next()
	// The range's other networks stay where the default route led.
	routes := []plan.Route{{To: everywhere, Via: platform}}
	for _, route := range g.Routes {
		if route.To.Bits() > 0 {
			routes = append(routes, route)
			continue
		}
		for _, s := range p.Segments {
			if !buildSpace.Overlaps(s.CIDR) && !slices.ContainsFunc(g.Interfaces, func(nic plan.Interface) bool { return p.Segment(nic.Network).CIDR.Overlaps(s.CIDR) }) {
				routes = append(routes, plan.Route{To: s.CIDR, Via: route.Via, Metric: 1000 + len(routes)})
			}
		}
	}
	segment := plan.Segment{Name: "build+" + g.Name, CIDR: subnet, Mode: plan.Isolated, Outbound: plan.Public, Platform: platform, Gateway: platform}
	// After any that the range has, which refuse the names that they do not know; a C library uses three at most.
	g.Resolvers = append(slices.Clone(g.Resolvers[:min(len(g.Resolvers), 2)]), platform)
	p.Segments, g.Routes = append(p.Segments, segment), routes
	g.Interfaces = append(slices.Clone(g.Interfaces), plan.Interface{Network: segment.Name, IP: platform.Next(), MAC: "02:52:ff:00:00:01"})
}
