package compose

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	"github.com/compose-spec/compose-go/v2/types"

	"ranges/rangectl/plan"
)

var bridgeSubnet = netip.MustParsePrefix("172.17.0.0/16")

// pool is a segment, and which of its addresses are left.
type pool struct {
	*plan.Segment
	// dynamic is where addresses are taken from, after last.
	dynamic netip.Prefix
	last    netip.Addr
	taken   map[netip.Addr]bool
}

// pools adds the segments, with the subnets that an idle Docker would give them.
func (c *compiler) pools(names []string) map[string]*pool {
	c.Plan.Segments = make([]plan.Segment, len(names))
	pools, taken := map[string]*pool{}, map[string]bool{}
	for i, name := range names {
		n, path := c.source.Networks[name], "networks."+name
		c.only(path, n, "name driver ipam internal attachable labels enable_ipv4")
		c.only(path+".ipam", n.Ipam, "driver config")
		c.refuse(cmp.Or(n.Driver, "bridge") != "bridge", path+".driver", "the network driver "+n.Driver)
		c.refuse(cmp.Or(n.Ipam.Driver, "default") != "default", path+".ipam.driver", "the address driver "+n.Ipam.Driver)
		c.refuse(len(n.Ipam.Config) > 1 || (n.EnableIPv4 != nil && !*n.EnableIPv4), path, "a network with other than one IPv4 subnet")
		c.Plan.Segments[i] = plan.Segment{Name: unique(taken, name), Mode: plan.Isolated, DNS: &plan.DNS{}}
		pools[name] = &pool{Segment: &c.Plan.Segments[i], taken: map[netip.Addr]bool{}}
		if name == bridge {
			pools[name].CIDR = bridgeSubnet
		} else if len(n.Ipam.Config) > 0 && n.Ipam.Config[0].Subnet != "" {
			pools[name].CIDR = c.subnet(path, n.Ipam.Config[0].Subnet)
		}
	}
	for _, name := range names {
		n, p := c.source.Networks[name], pools[name]
		for i := 0; !p.CIDR.IsValid() && i < 14+256; i++ {
			subnet := netip.PrefixFrom(netip.AddrFrom4([4]byte{172, byte(18 + i)}), 16)
			if i >= 14 {
				subnet = netip.PrefixFrom(netip.AddrFrom4([4]byte{192, 168, byte(i - 14)}), 24)
			}
			if !slices.ContainsFunc(c.Plan.Segments, func(s plan.Segment) bool { return s.CIDR.Overlaps(subnet) }) {
				p.CIDR = subnet
			}
		}
		c.reserve("networks."+name, p, append(n.Ipam.Config, &types.IPAMPool{})[0], n.Internal)
	}
	return pools
}

func (c *compiler) subnet(path, text string) netip.Prefix {
	subnet, err := netip.ParsePrefix(text)
	if err != nil || !subnet.Addr().Is4() || subnet.Bits() < 8 || subnet.Bits() > 30 {
		c.errorf(path+".ipam.config", "invalid-address", "%q is not an IPv4 subnet from /8 to /30", text)
		return netip.Prefix{}
	}
	return subnet.Masked()
}

// reserve sets aside the addresses that are no service's. An internal network's gateway is one, though nothing is there.
func (c *compiler) reserve(path string, p *pool, config *types.IPAMPool, internal bool) {
	if p.dynamic = p.CIDR; config.IPRange != "" {
		p.dynamic = c.subnet(path, config.IPRange)
	}
	gateway := cmp.Or(config.Gateway, p.CIDR.Addr().Next().String())
	for _, address := range append([]string{gateway}, slices.Sorted(maps.Values(config.AuxiliaryAddresses))...) {
		if !p.claim(address) {
			c.errorf(path+".ipam.config", "invalid-address", "%q is taken, or is not in %s", address, p.CIDR)
		}
	}
	if p.last = p.dynamic.Addr().Prev(); !internal {
		p.Gateway, _ = netip.ParseAddr(gateway)
		p.Outbound, p.Platform = plan.Public, p.Gateway
	}
}

// claim takes an address, unless it is taken or is no host's.
func (p *pool) claim(text string) bool {
	ip, err := netip.ParseAddr(text)
	if err != nil || p.taken[ip] || !p.CIDR.Contains(ip.Prev()) || !p.CIDR.Contains(ip.Next()) {
		return false
	}
	p.taken[ip] = true
	return true
}

// next takes the next address that is free, if there is one.
func (p *pool) next() netip.Addr {
	for p.last = p.last.Next(); p.dynamic.Contains(p.last) && p.CIDR.Contains(p.last); p.last = p.last.Next() {
		if p.claim(p.last.String()) {
			return p.last
		}
	}
	return netip.Addr{}
}
