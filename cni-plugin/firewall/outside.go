package firewall

import (
	"net/netip"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
)

// Alias is a block that stands for a routed subnet on the link to the machine.
// Copies of a range have the same subnet and different blocks, so the machine
// can tell their flows apart, and gives each its own address back as it leaves.
type Alias struct{ Subnet, Block netip.Prefix }

// Disguise makes flows that leave the calling thread's namespace by a link use their aliases.
func Disguise(link string, routed []Alias) error {
	t, err := open("range-aliases")
	if err != nil {
		return err
	}
	t.conn.DelTable(t.conn.AddTable(t.Table))
	t.conn.AddTable(t.Table)
	translate := t.sourceNAT()
	for _, r := range routed {
		translate(leaving(link), from(r.Subnet), renumber(r.Block))
	}
	return t.commit()
}

// Outside loads the machine's rules for one range, in a table named for the
// machine's end of its link. Such links all have names that start with kin.
func Outside(link, kin string, address netip.Addr, routed []Alias, machine bool) error {
	t, err := create(link)
	if err != nil {
		return err
	}
	// This also covers addresses that the machine gains after the range has started.
	input := t.filter("input", nftables.ChainHookInput, nftables.ChainPolicyAccept)
	input(entering(link), established, accept)
	if !machine {
		input(entering(link), drop)
	}

	forward := t.filter("forward", nftables.ChainHookForward, nftables.ChainPolicyAccept)
	forward(entering(link), device(expr.MetaKeyOIFNAME, kin), drop)
	forward(entering(link), invalid, drop)
	translate := t.sourceNAT()
	translate(from(only(address)), masquerade)
	for _, r := range routed {
		forward(leaving(link), to(r.Subnet), accept)
		translate(from(r.Block), renumber(r.Subnet))
	}
	forward(leaving(link), established, accept)
	forward(leaving(link), drop)

	return t.commit()
}
