package spec

import (
	"maps"
	"net/netip"
	"regexp"

	"ranges/rangectl/plan"
)

var looksLikeAddress = regexp.MustCompile(`^[0-9]+\.[0-9./]*$`)

// reach is the set of networks that a router can deliver to.
type reach struct {
	router *guest
	routed map[netip.Prefix]bool
}

func (re reach) covers(n *network) bool {
	if re.router.nicOn(n.Name) >= 0 {
		return true
	}
	// Trying each wider subnet costs the same however many routes there are.
	for bits := n.CIDR.Bits(); bits >= 0 && len(re.routed) > 0; bits-- {
		if re.routed[netip.PrefixFrom(n.CIDR.Addr(), bits).Masked()] {
			return true
		}
	}
	return false
}

func (t *topology) checkRouter(r *report, g *guest) {
	re := reach{g, map[netip.Prefix]bool{}}
	for _, rt := range g.router.Routes {
		re.routed[rt.To] = true
		if rt.Via.Is4() && !t.onAny(g, func(n *network) bool { return n.CIDR.Contains(rt.Via) }) {
			r.errorf(rt.at.get("via"), "unreachable-route", "%s is in none of the router's subnets", rt.Via).
				hint("use the next router's address on a network that the two share")
		}
	}
	for _, rule := range g.router.ACL {
		t.checkEndpoint(r, re, rule.at.get("from"))
		t.checkEndpoint(r, re, rule.at.get("to"))
		if rule.From == rule.To {
			r.errorf(rule.at, "acl-same-segment", "the rule goes from %s to itself", quote(rule.From)).
				hint("traffic within a network never passes the router; remove the rule")
		}
	}
}

func (t *topology) checkEndpoint(r *report, re reach, at *node) {
	name := at.text
	network, g := t.networks[name], t.named[name]
	if network != nil || g != nil {
		if (network == nil || !re.covers(network)) && (g == nil || !t.onAny(g, re.covers)) {
			r.errorf(at, "acl-unattached-network", "the router is not attached to %s and has no route to it", quote(name)).
				hint("add an interface or a route that covers it")
		}
		return
	}
	prefix, err := parseSubnet(name)
	refuseIPv6(r, at, prefix.Addr())
	if err == nil {
		return
	}
	hint := err.Error()
	if !looksLikeAddress.MatchString(name) {
		hint = r.suggest(name, maps.Keys(t.networks), maps.Keys(t.named))
	}
	r.errorf(at, "acl-endpoint-unknown", "%s is not a network, a guest or a subnet", quote(name)).hint(hint)
}

// acl returns nil for a router with no rules, which forwards everything.
func (b *builder) acl(g *guest) *plan.ACL {
	if len(g.router.ACL) == 0 {
		return nil
	}
	var acl plan.ACL
	for _, rule := range g.router.ACL {
		planned := plan.Rule{From: b.endpoint(g, rule.From), To: b.endpoint(g, rule.To), Action: plan.Allow, Services: rule.Allow}
		if rule.Deny != nil {
			planned.Action, planned.Services = plan.Deny, rule.Deny
		}
		acl.Rules = append(acl.Rules, planned)
	}
	return &acl
}

func (b *builder) endpoint(router *guest, name string) plan.Endpoint {
	if i := router.nicOn(name); i >= 0 {
		return plan.Endpoint{Name: name, Interface: plan.NIC(i)}
	}
	if n := b.networks[name]; n != nil {
		return plan.Endpoint{Name: name, Prefixes: []netip.Prefix{n.CIDR}}
	}
	if g := b.named[name]; g != nil {
		e := plan.Endpoint{Name: name}
		for _, n := range g.nics {
			e.Prefixes = append(e.Prefixes, netip.PrefixFrom(n.IP, n.IP.BitLen()))
		}
		return e
	}
	// checkEndpoint has seen it parse.
	prefix, _ := parseSubnet(name)
	return plan.Endpoint{Prefixes: []netip.Prefix{prefix}}
}
