package verify

import (
	"net/netip"
	"slices"

	"ranges/rangectl/plan"
)

// model routes packets as the guests' kernels will.
type model struct {
	subnets map[string]netip.Prefix
	owners  map[place]attachment
}

type place struct {
	network string
	address netip.Addr
}

type attachment struct {
	guest *plan.Guest
	nic   int
}

// hop is a router that forwards a packet, from one of its NICs to another.
type hop struct {
	router  *plan.Guest
	in, out int
}

type journey struct {
	source netip.Addr
	hops   []hop
	// arrival is nil if the packet gets nowhere.
	arrival *plan.Guest
	// lostIn is the guest that it got no further than.
	lostIn *plan.Guest
}

func (j journey) opaque() bool {
	return j.lostIn != nil && j.lostIn.Opaque != nil || slices.ContainsFunc(j.hops, func(h hop) bool { return h.router.Opaque != nil })
}

func newModel(p *plan.Plan) *model {
	m := &model{map[string]netip.Prefix{}, map[place]attachment{}}
	for _, s := range p.Segments {
		m.subnets[s.Name] = s.CIDR
	}
	for i := range p.Guests {
		for j, nic := range p.Guests[i].Interfaces {
			m.owners[place{nic.Network, nic.IP}] = attachment{&p.Guests[i], j}
		}
	}
	return m
}

// travel follows a packet. With no source, it has the address of the NIC that it leaves by.
func (m *model) travel(from *plan.Guest, source, destination netip.Addr) journey {
	const ttl = 64
	j := journey{source: source}
	owns := func(g *plan.Guest, address netip.Addr) bool {
		return slices.ContainsFunc(g.Interfaces, func(nic plan.Interface) bool { return nic.IP == address })
	}
	for at, in := from, -1; len(j.hops) < ttl; {
		if owns(at, destination) {
			j.arrival = at // on any of its NICs
			return j
		}
		j.lostIn = at
		out, next := m.route(at, destination)
		if out < 0 || (in >= 0 && at.Role != plan.Router) {
			return j
		}
		if in >= 0 {
			j.hops = append(j.hops, hop{at, in, out})
		} else if !source.IsValid() {
			j.source = at.Interfaces[out].IP
		}
		// A kernel drops a packet that comes from one of its own addresses.
		neighbour, ok := m.owners[place{at.Interfaces[out].Network, next}]
		if !ok || owns(neighbour.guest, j.source) {
			return j
		}
		at, in = neighbour.guest, neighbour.nic
	}
	return j
}

// route picks the longest prefix, then the lowest metric, then the earliest. The NIC is -1 if there is no route.
func (m *model) route(g *plan.Guest, destination netip.Addr) (nic int, next netip.Addr) {
	on := func(address netip.Addr) int {
		return slices.IndexFunc(g.Interfaces, func(i plan.Interface) bool { return m.subnets[i.Network].Contains(address) })
	}
	best := plan.Route{Via: destination}
	if nic := on(destination); nic >= 0 {
		best.To = m.subnets[g.Interfaces[nic].Network]
	}
	for _, r := range g.Routes {
		if r.To.Contains(destination) && (r.To.Bits() > best.To.Bits() || r.To.Bits() == best.To.Bits() && r.Metric < best.Metric) {
			best = r
		}
	}
	return on(best.Via), best.Via
}
