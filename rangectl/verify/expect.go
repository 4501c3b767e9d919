// Package verify owns the check of a running range against its definition: it
// works out who may reach whom, tries it, and reports the differences.
package verify

import (
	"cmp"
	"net/netip"
	"slices"

	"ranges/rangectl/plan"
)

// Check is one guest trying one service at one address of another.
type Check struct {
	From     string        `json:"from"`
	To       string        `json:"to"`
	Address  netip.Addr    `json:"address"`
	Protocol plan.Protocol `json:"protocol"`
	Port     uint16        `json:"port,omitempty"`
	Expected bool          `json:"expected"`
	Reached  bool          `json:"reached"`
	// Untried marks a UDP port that a service of the guest's own is using, and that would not echo a probe.
	Untried bool `json:"untried,omitempty"`
}

// Differs reports whether the range does not do as its definition says.
func (c Check) Differs() bool { return !c.Untried && c.Expected != c.Reached }

// Service names what is tried, such as "tcp/80".
func (c Check) Service() string {
	return plan.Service{Protocol: c.Protocol, FirstPort: c.Port, LastPort: c.Port}.String()
}

const (
	// anyPort is tried between every pair, to stand for the ports that no rule names.
	anyPort = 9
	// clientPort stands for the port that a reply goes to, which a kernel picks from 32768 up.
	clientPort = 45000
)

// Expect lists what to try between every two guests, and what the plan says will
// come of it. It tries both ends of each port range on the way, and the ports just outside.
func Expect(p *plan.Plan) (checks []Check) {
	m := newModel(p)
	for i := range p.Guests {
		from := &p.Guests[i]
		for j := range p.Guests {
			for _, nic := range p.Guests[j].Interfaces {
				// An address can mean another guest, where networks overlap.
				there := m.travel(from, netip.Addr{}, nic.IP)
				// Nothing can be tried from or on an opaque guest, and the definition does not say what one forwards.
				unknown := from.Opaque != nil || p.Guests[j].Opaque != nil || there.opaque() || m.travel(&p.Guests[j], nic.IP, there.source).opaque()
				if i != j && !unknown && (there.arrival == nil || there.arrival == &p.Guests[j]) {
					checks = append(checks, m.between(from, &p.Guests[j], nic.IP, there)...)
				}
			}
		}
	}
	return checks
}

func (m *model) between(from, to *plan.Guest, address netip.Addr, there journey) (checks []Check) {
	var back journey
	if there.arrival != nil {
		back = m.travel(to, address, there.source)
	}
	for _, probe := range probes(there.hops) {
		reply := plan.Service{Protocol: probe.Protocol, FirstPort: clientPort}
		// A router lets a reply through if it saw the request. To any other it is a new flow.
		strangers := slices.DeleteFunc(slices.Clone(back.hops), func(h hop) bool {
			return slices.ContainsFunc(there.hops, func(seen hop) bool { return seen.router == h.router })
		})
		checks = append(checks, Check{
			From: from.Name, To: to.Name, Address: address, Protocol: probe.Protocol, Port: probe.FirstPort,
			Expected: back.arrival == from && passes(there.hops, there.source, address, probe) && passes(strangers, address, there.source, reply),
		})
	}
	return checks
}

func probes(hops []hop) []plan.Service {
	list := []plan.Service{{Protocol: plan.ICMP}, {Protocol: plan.TCP, FirstPort: anyPort}, {Protocol: plan.UDP, FirstPort: anyPort}}
	for _, h := range hops {
		for _, rule := range cmp.Or(h.router.ACL, &plan.ACL{}).Rules {
			for _, s := range rule.Services {
				// Past either end of the ports this wraps to 0, which is none.
				for _, port := range []uint16{s.FirstPort - 1, s.FirstPort, s.LastPort, s.LastPort + 1} {
					if s.Protocol != plan.ICMP && port != 0 {
						list = append(list, plan.Service{Protocol: s.Protocol, FirstPort: port})
					}
				}
			}
		}
	}
	slices.SortFunc(list, func(a, b plan.Service) int {
		return cmp.Or(cmp.Compare(a.Protocol, b.Protocol), cmp.Compare(a.FirstPort, b.FirstPort))
	})
	return slices.Compact(list)
}

// passes reports whether every router on the way forwards a new flow.
func passes(hops []hop, source, destination netip.Addr, probe plan.Service) bool {
	matches := func(e plan.Endpoint, nic int, address netip.Addr) bool {
		return e.Interface == plan.NIC(nic) || slices.ContainsFunc(e.Prefixes, func(p netip.Prefix) bool { return p.Contains(address) })
	}
	covers := func(s plan.Service) bool {
		return s.Protocol == probe.Protocol && (s.Protocol == plan.ICMP || s.FirstPort <= probe.FirstPort && probe.FirstPort <= s.LastPort)
	}
	for _, h := range hops {
		if h.router.ACL == nil {
			continue
		}
		rules := h.router.ACL.Rules
		first := slices.IndexFunc(rules, func(r plan.Rule) bool {
			return matches(r.From, h.in, source) && matches(r.To, h.out, destination) && slices.ContainsFunc(r.Services, covers)
		})
		if first < 0 || rules[first].Action != plan.Allow {
			return false
		}
	}
	return true
}
