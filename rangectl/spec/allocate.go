package spec

import (
	"crypto/sha256"
	"fmt"
	"net/netip"
	"strings"

	"ranges/rangectl/plan"
)

// Hosts are numbered from firstHostOffset, in subnets of /28 and wider.
const (
	firstHostOffset = 10
	offsetBits      = 28
)

// isUsable reports whether an address lies in a subnet and is neither its first nor its last.
func isUsable(subnet netip.Prefix, addr netip.Addr) bool {
	return subnet.Contains(addr.Prev()) && subnet.Contains(addr.Next())
}

// pool hands out a network's addresses. Its two cursors only move up, which keeps allocation linear.
type pool struct {
	network   *network
	taken     map[netip.Addr]bool
	low, high netip.Addr
	exhausted bool
}

func newPool(n *network) *pool {
	first := n.CIDR.Addr().Next()
	p := &pool{network: n, taken: map[netip.Addr]bool{}, low: first, high: first}
	if n.CIDR.Bits() <= offsetBits {
		for range firstHostOffset - 1 {
			p.high = p.high.Next()
		}
	}
	return p
}

// take returns the first free address at or above the first cursor that has one.
// When there is none it reports that, once, and returns zero.
func (p *pool) take(r *report, at *node, cursors ...*netip.Addr) netip.Addr {
	for _, cursor := range cursors {
		for ; isUsable(p.network.CIDR, *cursor); *cursor = cursor.Next() {
			if !p.taken[*cursor] {
				p.taken[*cursor] = true
				return *cursor
			}
		}
	}
	if !p.exhausted {
		p.exhausted = true
		r.errorf(p.network.at.get("cidr"), "subnet-exhausted", "%s has no address left for %s", p.network.CIDR, at.path()).
			hint("use a shorter prefix")
	}
	return netip.Addr{}
}

// allocate gives every interface its IP and MAC, and returns the platform's
// address on each network that has one. The order is part of the format.
func (t *topology) allocate(r *report) map[string]netip.Addr {
	pools := map[string]*pool{}
	for name, n := range t.networks {
		pools[name] = newPool(n)
	}
	for _, g := range t.guests {
		for _, n := range g.nics {
			pools[n.Network].taken[n.IP] = true
		}
	}
	platform := map[string]netip.Addr{}
	for i := range t.Networks {
		if n := &t.Networks[i]; n.DHCP || n.servesDNS() || t.platformIsGateway(n) {
			platform[n.Name] = pools[n.Name].take(r, n.at, &pools[n.Name].low)
		}
	}
	for _, role := range []plan.Role{plan.Router, plan.Attacker, plan.Host} {
		for _, g := range t.guests {
			if g.role == role {
				allocateGuest(r, g, pools)
			}
		}
	}
	t.assignMACs(r)
	return platform
}

func allocateGuest(r *report, g *guest, pools map[string]*pool) {
	for i := range g.nics {
		switch n, p := &g.nics[i], pools[g.nics[i].Network]; {
		case n.IP.IsValid():
		case g.role == plan.Host:
			n.IP = p.take(r, n.at, &p.high, &p.low)
		default:
			n.IP = p.take(r, n.at, &p.low)
		}
	}
}

func (n *network) servesDNS() bool { return n.DNS != nil && n.DNS.Records != nil }

func (t *topology) platformIsGateway(n *network) bool {
	return n.Mode != plan.Isolated && len(t.routersOn[n.Name]) == 0
}

// assignMACs keeps a generated MAC even when it collides, as the format
// requires. With 24 bits, a network of 1,000 guests has a 3% chance of that.
func (t *topology) assignMACs(r *report) {
	owners := map[[2]string]*node{}
	for _, g := range t.guests {
		for i := range g.nics {
			n := &g.nics[i]
			n.MAC = strings.ToLower(n.MAC)
			if n.MAC == "" {
				sum := sha256.Sum256([]byte(t.Range.Name + ":" + g.name + ":" + n.Network))
				n.MAC = fmt.Sprintf("52:54:00:%02x:%02x:%02x", sum[0], sum[1], sum[2])
			}
			key := [2]string{n.Network, n.MAC}
			if owner := owners[key]; owner != nil {
				r.warnf(n.at, "duplicate-mac", "%s is by chance also the MAC of %s", n.MAC, owner.path()).
					hint("give one of the two another mac, or they will lose each other's packets")
			}
			owners[key] = n.at
		}
	}
}
