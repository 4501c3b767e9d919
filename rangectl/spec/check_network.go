package spec

import (
	"maps"
	"net/netip"
	"slices"
	"strings"

	"ranges/rangectl/plan"
)

// lease is one address on one network.
type lease struct {
	network string
	ip      netip.Addr
}

// checkInterfaces also notes which routers each network has.
func (t *topology) checkInterfaces(r *report) {
	ips, macs := map[lease]*node{}, map[string]*node{}
	for _, g := range t.guests {
		for i := range g.nics {
			n := &g.nics[i]
			checkMAC(r, n, macs)
			if !t.checkAttachment(r, g, i) {
				continue
			}
			if g.router != nil {
				t.routersOn[n.Network] = append(t.routersOn[n.Network], g)
			}
			checkAddress(r, n, t.networks[n.Network].CIDR, ips)
		}
	}
}

// checkAttachment reports whether the guest's interface is its first on a network that exists.
func (t *topology) checkAttachment(r *report, g *guest, index int) bool {
	name, at := g.nics[index].Network, g.nics[index].at.get("network")
	network := t.networks[name]
	if network == nil {
		r.errorf(at, "undeclared-network", "there is no network %s", quote(name)).hint(r.suggest(name, maps.Keys(t.networks)))
		return false
	}
	if g.nicOn(name) != index {
		r.errorf(at, "duplicate-attachment", "the guest is already attached to %s", quote(name)).hint("keep one interface on each network")
		return false
	}
	for _, earlier := range g.nics[:index] {
		if other := t.networks[earlier.Network]; other != nil && other.CIDR.Overlaps(network.CIDR) {
			r.errorf(at, "overlapping-subnets", "%s (%s) overlaps %s (%s), which the guest is also on",
				quote(name), network.CIDR, quote(other.Name), other.CIDR).hint("give the two networks separate subnets")
			break
		}
	}
	return true
}

func checkAddress(r *report, n *nic, subnet netip.Prefix, seen map[lease]*node) {
	if !n.IP.Is4() || !subnet.Addr().Is4() {
		return
	}
	const pointToPoint = 31
	at, key := n.at.get("ip"), lease{n.Network, n.IP}
	switch {
	case !subnet.Contains(n.IP):
		r.errorf(at, "ip-outside-subnet", "%s is outside network %s", n.IP, quote(n.Network)).
			hint("choose an address in " + subnet.String() + ", or leave ip out")
	case subnet.Bits() < pointToPoint && !isUsable(subnet, n.IP):
		r.errorf(at, "reserved-ip", "%s is the network or broadcast address of %s", n.IP, subnet).
			hint("choose an address between the two")
	case seen[key] != nil:
		reportTaken(r, at, "duplicate-ip", n.IP.String(), seen[key])
	default:
		seen[key] = n.at
	}
}

func checkMAC(r *report, n *nic, seen map[string]*node) {
	switch at, mac := n.at.get("mac"), strings.ToLower(n.MAC); {
	case at.kind == null:
	case !plan.MAC.Allows(mac):
		r.errorf(at, "mac-malformed", "%s is not a MAC address", quote(n.MAC)).hint("write " + plan.MAC.Rule)
	case seen[mac] != nil:
		reportTaken(r, at, "duplicate-mac", mac, seen[mac])
	default:
		seen[mac] = n.at
	}
}

// gatewayRouter returns the router that is a network's way out, or nil.
func (t *topology) gatewayRouter(n *network) *guest {
	routers := t.routersOn[n.Name]
	if !n.at.has("gateway") && len(routers) == 1 {
		return routers[0]
	}
	if i := slices.IndexFunc(routers, func(g *guest) bool { return g.name == n.Gateway }); i >= 0 {
		return routers[i]
	}
	return nil
}

func (t *topology) checkGateway(r *report, n *network) {
	routers := t.routersOn[n.Name]
	switch {
	case t.gatewayRouter(n) != nil:
	case n.at.has("gateway"):
		r.errorf(n.at.get("gateway"), "undeclared-gateway", "%s is not a router on this network", quote(n.Gateway)).
			hint(r.suggest(n.Gateway, namesOf(routers, plan.Router)))
	case len(routers) > 1:
		r.errorf(n.at, "ambiguous-gateway", "%d routers are attached, and none is named as the gateway", len(routers)).
			hint("choose one, such as gateway: " + quote(routers[0].name))
	}
	if n.Egress != nil && len(routers) > 0 {
		r.errorf(n.at.get("egress"), "egress-with-router-not-realized", "a network with a router cannot have an allowlist").
			hint("remove egress, or detach " + quote(routers[0].name))
	}
}

func (t *topology) checkDNS(r *report, n *network) {
	if n.DNS == nil {
		return
	}
	for _, record := range n.DNS.Records {
		at := record.at.get("name")
		if g := t.named[record.Name]; !record.IP.IsValid() && (g == nil || g.nicOn(n.Name) < 0) {
			r.errorf(at, "dns-record-unresolvable", "the record has no ip, and %s is not a guest on this network", quote(record.Name)).
				hint("give it an ip, or the name of a guest on " + quote(n.Name))
		} else {
			r.name(at, domainName(record.Name), plan.DomainName)
		}
		warnDotLocal(r, at)
	}
	for _, at := range n.DNS.at.get("authoritative").children {
		if g := t.named[at.text]; g == nil {
			r.errorf(at, "dns-undeclared-guest", "there is no guest %s", quote(at.text)).hint(t.suggestGuest(r, at.text))
		} else if g.nicOn(n.Name) < 0 {
			r.errorf(at, "dns-unattached-guest", "%s is not on this network", quote(at.text)).
				hint("attach it, or list its address under nameservers")
		}
	}
	for i, at := range n.DNS.at.get("nameservers").children {
		if addr := n.DNS.Nameservers[i]; t.isUnanswerable(addr) {
			r.warnf(at, "dns-nameserver-unanswerable", "%s is a reserved address where no resolver can answer", addr).
				hint("use a real resolver, or lookups will wait for it to time out")
		}
	}
}

func warnDotLocal(r *report, at *node) {
	if strings.HasSuffix(domainName(at.text), ".local") {
		r.warnf(at, "dot-local-zone", "%s is under .local, which guests resolve by multicast and not by DNS", quote(at.text)).
			hint("use a suffix such as .internal")
	}
}

// reservedBlocks are set aside for loopback, documentation, benchmarks, multicast and the future.
var reservedBlocks = []netip.Prefix{
	netip.MustParsePrefix("0.0.0.0/8"), netip.MustParsePrefix("127.0.0.0/8"),
	netip.MustParsePrefix("192.0.2.0/24"), netip.MustParsePrefix("198.18.0.0/15"),
	netip.MustParsePrefix("198.51.100.0/24"), netip.MustParsePrefix("203.0.113.0/24"),
	netip.MustParsePrefix("224.0.0.0/4"), netip.MustParsePrefix("240.0.0.0/4"),
}

func (t *topology) isUnanswerable(addr netip.Addr) bool {
	return slices.ContainsFunc(reservedBlocks, func(p netip.Prefix) bool { return p.Contains(addr) }) &&
		!slices.ContainsFunc(t.Networks, func(n network) bool { return n.CIDR.Contains(addr) })
}
