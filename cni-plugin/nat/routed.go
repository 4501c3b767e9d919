package nat

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"

	"ranges/cni-plugin/fabric"
	"ranges/cni-plugin/firewall"
)

// Aliases lie in a block that no network routes, as the links' own addresses do.
var (
	aliasSpace = netip.MustParsePrefix("240.0.0.0/5")
	linkSpace  = netip.MustParsePrefix("248.0.0.0/6")
)

// aliases picks an unused block for each subnet, and refuses a subnet that the machine has another use for.
func aliases(subnets []netip.Prefix) (picked []firewall.Alias, _ error) {
	if len(subnets) == 0 {
		return nil, nil
	}
	routes, err := netlink.RouteList(nil, netlink.FAMILY_V4)
	if err != nil {
		return nil, err
	}
	var taken, machines []netip.Prefix
	for _, r := range routes {
		if to, err := netip.ParsePrefix(r.Dst.String()); err == nil && to.Bits() > 0 {
			via, _ := netip.AddrFromSlice(r.Gw.To4())
			if taken = append(taken, to); !linkSpace.Contains(via) {
				machines = append(machines, to)
			}
		}
	}
	for _, subnet := range subnets {
		if i := slices.IndexFunc(machines, subnet.Overlaps); i >= 0 {
			return nil, fmt.Errorf("the routed network %s overlaps %s, which this machine is using", subnet, machines[i])
		}
		block, ok := unused(subnet.Bits(), taken)
		if !ok {
			return nil, fmt.Errorf("the routed network %s is too large for the uplink to take another of its size", subnet)
		}
		taken, picked = append(taken, block), append(picked, firewall.Alias{Subnet: subnet, Block: block})
	}
	return picked, nil
}

// unused picks at random, so that ranges which start together do not pick the same.
func unused(bits int, taken []netip.Prefix) (netip.Prefix, bool) {
	for range 64 {
		address := binary.BigEndian.Uint32(aliasSpace.Addr().AsSlice()) | rand.Uint32()>>aliasSpace.Bits()
		block := netip.PrefixFrom(netip.AddrFrom4([4]byte(binary.BigEndian.AppendUint32(nil, address))), bits).Masked()
		if bits >= aliasSpace.Bits() && !slices.ContainsFunc(taken, block.Overlaps) {
			return block, true
		}
	}
	return netip.Prefix{}, false
}

// route leads replies to the range by its alias. A new flow from outside can say only
// which subnet it wants, and goes to the range that has had that for longest.
func route(alias firewall.Alias, via netip.Addr) error {
	to := func(p netip.Prefix) *netlink.Route { return &netlink.Route{Dst: fabric.IPNet(p), Gw: via.AsSlice()} }
	if err := errors.Join(netlink.RouteAdd(to(alias.Block)), netlink.RouteAppend(to(alias.Subnet))); err != nil {
		return fmt.Errorf("route %s: %w", alias.Subnet, err)
	}
	return nil
}
