package firewall

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"ranges/cni-plugin/config"
)

// InsideTable names the table in a range's namespace. It is for IPv4 only, since the namespace has IPv6 turned off.
const InsideTable = "range"

var (
	// unreachable is never let out to. It has the clouds' metadata services, of which Azure has one at a public address.
	unreachable = prefixes("0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "168.63.129.16/32", "224.0.0.0/3")
	everyone    = netip.MustParsePrefix("255.255.255.255/32")
	private     = prefixes("10.0.0.0/8", "100.64.0.0/10", "172.16.0.0/12", "192.0.0.0/24", "192.168.0.0/16")
)

func prefixes(texts ...string) (out []netip.Prefix) {
	for _, text := range texts {
		out = append(out, netip.MustParsePrefix(text))
	}
	return out
}

func withinPrivate(p netip.Prefix) bool {
	return slices.ContainsFunc(private, func(block netip.Prefix) bool { return block.Bits() <= p.Bits() && block.Contains(p.Addr()) })
}

// answers is the set of addresses that the name at a position in config.Names has resolved to.
func (t *table) answers(position int) *nftables.Set {
	return &nftables.Set{Table: t.Table, Name: fmt.Sprint("name", position), KeyType: nftables.TypeIPAddr}
}

// Inside loads the rules of a range into the calling thread's namespace. The
// platform answers only on a segment's own address, and forwards only to the uplink.
func Inside(ifName string, n *config.Network) error {
	t, err := create(InsideTable)
	if err != nil {
		return err
	}
	named := map[string]match{}
	for i, name := range config.Names(n.Segments...) {
		set := t.answers(i)
		if err := t.conn.AddSet(set, nil); err != nil {
			return err
		}
		named[name] = match{load(destinationOffset), &expr.Lookup{SourceRegister: 1, SetName: set.Name, SetID: set.ID}}
	}
	t.platform(ifName, n)
	forward := t.filter("forward", nftables.ChainHookForward, nftables.ChainPolicyDrop)
	if n.Uplink != nil {
		t.exits(forward, ifName, n, named)
	}
	return t.commit()
}

// platform decides what the namespace itself hears and says. The kernel answers
// some packets, quoting them, before they would be refused for forwarding. So a
// forged source is dropped on arrival, or the answer would carry a guest's bytes there.
func (t *table) platform(ifName string, n *config.Network) {
	arrival := t.filter("prerouting", nftables.ChainHookPrerouting, nftables.ChainPolicyDrop)
	input := t.filter("input", nftables.ChainHookInput, nftables.ChainPolicyDrop)
	if n.Uplink != nil {
		arrival(entering(n.Uplink.Interface), accept)
		t.filter("output", nftables.ChainHookOutput, nftables.ChainPolicyAccept)(leaving(n.Uplink.Interface), drop)
	}
	for i, s := range n.Segments {
		if !s.Address.IsValid() {
			continue
		}
		bridge, own := entering(config.Bridge(ifName, i)), to(only(s.Address.Addr()))
		if s.Exit != nil {
			arrival(bridge, from(s.Address), accept)
		} else {
			arrival(bridge, from(s.Address), own, accept)
		}
		if s.DHCP != nil {
			arrival(bridge, to(everyone), service("udp", 67, 67), accept)
			input(bridge, service("udp", 67, 67), accept)
		}
		if s.DNS != nil {
			input(bridge, own, service("udp", 53, 53), accept)
			input(bridge, own, service("tcp", 53, 53), accept)
		}
		// The servers' sockets keep to one bridge, but the kernel's answer to a ping could go to a twin segment.
		twin := func(other config.Segment) bool { return other.Address.Overlaps(s.Address) }
		if !slices.ContainsFunc(n.Segments[:i], twin) && !slices.ContainsFunc(n.Segments[i+1:], twin) {
			input(bridge, own, service("icmp", 0, 0), accept)
		}
	}
}

func (t *table) exits(forward chain, ifName string, n *config.Network, named map[string]match) {
	in, out := entering(n.Uplink.Interface), leaving(n.Uplink.Interface)
	translate := t.sourceNAT()
	// Such a packet would skip translation, and leave with a guest's address.
	forward(invalid, drop)
	for _, denied := range slices.Concat(unreachable, n.Uplink.Deny) {
		forward(out, to(denied), drop)
	}
	for i, s := range n.Segments {
		if s.Exit == nil {
			continue
		}
		bridge := config.Bridge(ifName, i)
		forward(entering(bridge), out, from(s.Address), established, accept)
		if s.Exit.Routed {
			forward(in, leaving(bridge), accept)
		} else {
			forward(in, leaving(bridge), established, accept)
			translate(out, from(s.Address), masquerade)
		}
		for j, policy := range s.Exit.Policies {
			name := fmt.Sprintf("%s-policy%d", bridge, j)
			allow(t.plain(name), policy.Allow, s.Exit.Routed || s.Exit.Private, named)
			// An address from outside the segment matches no rule, so it cannot be borrowed.
			for _, source := range policy.Sources {
				forward(entering(bridge), out, from(s.Address), from(only(source)), goTo(name))
			}
			if len(policy.Sources) == 0 {
				forward(entering(bridge), out, from(s.Address), goTo(name))
			}
		}
	}
}

func allow(c chain, rules []config.Rule, reachPrivate bool, named map[string]match) {
	add := func(inPrivate bool) {
		for _, r := range rules {
			destination := named[r.Name]
			if r.Name == "" {
				destination = to(r.To)
			}
			if inPrivate == (r.Name == "" && withinPrivate(r.To)) {
				c(destination, service(r.Protocol, r.FirstPort, r.LastPort), accept)
			}
		}
	}
	add(true)
	if !reachPrivate {
		for _, block := range private {
			c(to(block), drop)
		}
	}
	add(false)
	c(drop)
}

// Admit makes some addresses all that the name at a position in config.Names stands for.
func Admit(namespace, position int, addresses []netip.Addr) error {
	t, err := open(InsideTable, nftables.WithNetNSFd(namespace))
	if err != nil {
		return err
	}
	var elements []nftables.SetElement
	for _, a := range addresses {
		elements = append(elements, nftables.SetElement{Key: a.AsSlice()})
	}
	set := t.answers(position)
	t.conn.FlushSet(set)
	if err := t.conn.SetAddElements(set, elements); err != nil {
		return err
	}
	return t.commit()
}
