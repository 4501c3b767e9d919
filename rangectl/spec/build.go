package spec

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"ranges/rangectl/plan"
)

// The metrics of a guest with several gateways, which prefer the way out through NAT.
const (
	natMetric   = 50
	otherMetric = 200
)

// builder turns a consistent topology into a plan.
type builder struct {
	*topology
	report    *report
	attackBox string
	plan      *plan.Plan
	segments  map[string]*plan.Segment
	hostnames map[string]*node
}

func build(r *report, t *topology, attackBox string) *plan.Plan {
	p := &plan.Plan{
		Name:           t.Range.Name,
		Foothold:       t.foothold.name,
		FootholdEgress: t.Attacker.egress(),
		Segments:       make([]plan.Segment, len(t.Networks)),
		Refusals:       refusals(t.at),
	}
	b := builder{t, r, attackBox, p, map[string]*plan.Segment{}, map[string]*node{}}
	platform := t.allocate(r)
	for i := range t.Networks {
		n := &t.Networks[i]
		p.Segments[i] = b.segment(n, platform[n.Name])
		b.segments[n.Name] = &p.Segments[i]
	}
	routes := 0
	for _, g := range t.guests {
		t.checkBootable(r, g)
		planned := b.guest(g)
		p.Guests = append(p.Guests, planned)
		// Routes can grow as guests times networks, so stop as soon as there are too many.
		if routes += len(planned.Routes); routes > plan.MaxRoutes {
			r.limit(g.at, "routes in the range", routes, plan.MaxRoutes)
			return nil
		}
	}
	for _, at := range t.at.get("variables").children {
		if v := t.Variables[at.key]; v.Draw != "" {
			p.Draws = append(p.Draws, v.draw())
		}
	}
	return p
}

// addressOn returns the address of a guest on a network that it is known to be attached to.
func (g *guest) addressOn(n *network) netip.Addr { return g.nics[g.nicOn(n.Name)].IP }

func (b *builder) segment(n *network, platform netip.Addr) plan.Segment {
	s := plan.Segment{Name: n.Name, CIDR: n.CIDR, Mode: n.Mode, Platform: platform, DHCP: n.DHCP}
	if router := b.gatewayRouter(n); router != nil {
		s.Gateway = router.addressOn(n)
	} else if b.platformIsGateway(n) {
		s.Gateway = platform
	}
	if n.DNS != nil {
		s.DNS = b.dns(n, platform)
	}
	if n.Egress != nil {
		s.Egress = n.Egress.Allow
	}
	if b.namesLeaveBy(n, &s) && (s.DNS == nil || !s.DNS.Serve) {
		// A guest has to be told the very addresses that the firewall admits.
		s.DNS = cmp.Or(s.DNS, &plan.DNS{})
		s.DNS.Serve, s.DNS.Resolvers = true, appendNew([]netip.Addr{platform}, s.DNS.Resolvers...)
	}
	if n.Pcap != nil {
		s.Pcap = &plan.Pcap{Snaplen: n.Pcap.Snaplen, Filter: n.Pcap.Filter}
	}
	return s
}

// namesLeaveBy reports whether an allowlist that applies on a network has a domain name in it.
func (b *builder) namesLeaveBy(n *network, s *plan.Segment) bool {
	named := func(rule plan.EgressRule) bool { return rule.FQDN != "" }
	return s.HasExit() && (slices.ContainsFunc(s.Egress, named) ||
		b.foothold.nicOn(n.Name) >= 0 && slices.ContainsFunc(b.plan.FootholdEgress.Allow, named))
}

func (b *builder) dns(n *network, platform netip.Addr) *plan.DNS {
	d := &plan.DNS{Serve: n.servesDNS()}
	for _, name := range n.DNS.Authoritative {
		d.Resolvers = appendNew(d.Resolvers, b.named[name].addressOn(n))
	}
	if d.Serve {
		d.Resolvers = append(d.Resolvers, platform)
		d.Search = n.Name + ".internal"
	}
	d.Resolvers = appendNew(d.Resolvers, n.DNS.Nameservers...)
	for _, record := range n.DNS.Records {
		name, ip := domainName(record.Name), record.IP
		if !ip.IsValid() {
			ip = b.named[record.Name].addressOn(n)
		}
		d.Records = append(d.Records, plan.Record{Name: name, IP: ip})
		// A name too long for the suffix could never be asked for with it.
		if long := name + "." + d.Search; !strings.Contains(name, ".") && plan.DomainName.Allows(long) {
			d.Records = append(d.Records, plan.Record{Name: long, IP: ip})
		}
	}
	return d
}

// connect gives a guest its interfaces, routes and resolvers, and a router its rules.
func (b *builder) connect(g *guest, planned *plan.Guest) {
	for _, n := range g.nics {
		planned.Interfaces = append(planned.Interfaces, plan.Interface{Network: n.Network, IP: n.IP, MAC: n.MAC})
	}
	if g.router != nil {
		for _, rt := range g.router.Routes {
			planned.Routes = append(planned.Routes, plan.Route{To: rt.To, Via: rt.Via})
		}
		planned.ACL = b.acl(g)
		return
	}
	planned.Routes = b.gatewayRoutes(g)
	for _, n := range g.nics {
		if d := b.segments[n.Network].DNS; d != nil {
			planned.Resolvers = appendNew(planned.Resolvers, d.Resolvers...)
			if d.Search != "" {
				planned.Search = append(planned.Search, d.Search)
			}
		}
	}
}

// gatewayRoutes returns the routes of a host or attack box. With several
// gateways the default prefers NAT, so the range's other networks need routes of their own.
func (b *builder) gatewayRoutes(g *guest) []plan.Route {
	everywhere := netip.PrefixFrom(netip.IPv4Unspecified(), 0)
	var defaults, inner []plan.Route
	for i, n := range g.nics {
		switch s := b.segments[n.Network]; {
		case !s.Gateway.IsValid():
		case s.Mode == plan.NAT:
			defaults = append(defaults, plan.Route{To: everywhere, Via: s.Gateway, Metric: natMetric})
		default:
			route := plan.Route{To: everywhere, Via: s.Gateway, Metric: otherMetric + i}
			defaults, inner = append(defaults, route), append(inner, route)
		}
	}
	if len(defaults) == 1 {
		defaults[0].Metric = 0
		return defaults
	}
	routes := defaults
	for _, route := range inner {
		for i := range b.plan.Segments {
			if s := &b.plan.Segments[i]; s.Mode != plan.NAT && g.nicOn(s.Name) < 0 {
				route.To = s.CIDR
				routes = append(routes, route)
			}
		}
	}
	return routes
}

func appendNew(addrs []netip.Addr, more ...netip.Addr) []netip.Addr {
	for _, addr := range more {
		if !slices.Contains(addrs, addr) {
			addrs = append(addrs, addr)
		}
	}
	return addrs
}
