package network

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"ranges/rangectl/plan"
)

// Fence is the networks of the cluster that the engine runs in, which no guest reaches whatever its plan says.
type Fence []netip.Prefix

// ParseFence reads IPv4 prefixes that spaces or commas separate. There must be one at least.
func ParseFence(text string) (f Fence, _ error) {
	for word := range strings.FieldsSeq(strings.ReplaceAll(text, ",", " ")) {
		prefix, err := netip.ParsePrefix(word)
		if err != nil || !prefix.Addr().Is4() {
			return nil, fmt.Errorf("%q is not an IPv4 prefix", word)
		}
		f = append(f, prefix.Masked())
	}
	if len(f) == 0 {
		return nil, errors.New("it names no network")
	}
	return f, nil
}

// Encloses fails for an address of the cluster's that the fence leaves out.
func (f Fence) Encloses(addresses ...netip.Addr) error {
	for _, address := range addresses {
		if address.Is4() && address.IsGlobalUnicast() && !slices.ContainsFunc(f, func(own netip.Prefix) bool { return own.Contains(address) }) {
			return fmt.Errorf("it leaves out the cluster's own address %s; add the whole network that has it", address)
		}
	}
	return nil
}

// Admits refuses a plan that asks for what lies behind the fence.
func (f Fence) Admits(p *plan.Plan) error {
	if len(f) == 0 {
		return nil
	}
	rules := slices.Clone(p.FootholdEgress.Allow)
	for _, s := range p.Segments {
		if rules = append(rules, s.Egress...); s.Mode == plan.Routed {
			return fmt.Errorf("the network %s is routed, and a cluster has no route to a range", s.Name)
		}
	}
	if p.Outbound() == plan.Anywhere {
		return errors.New("isolated=False would open the cluster's own network to guests")
	}
	for _, rule := range rules {
		if i := slices.IndexFunc(f, func(own netip.Prefix) bool { return own.Bits() <= rule.To.Bits() && own.Contains(rule.To.Addr()) }); i >= 0 {
			return fmt.Errorf("the egress entry %s lies in %s, which the cluster keeps guests from", rule, f[i])
		}
	}
	return nil
}
