package compose

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/compose-spec/compose-go/v2/types"

	"ranges/rangectl/plan"
)

// bridge stands for Docker's own network, on which there are no names. A compose network cannot be called this.
const bridge = "/bridge"

// networksOf returns a service's networks, in the order of its interfaces.
func (c *compiler) networksOf(s *types.ServiceConfig) []string {
	if s.NetworkMode == "bridge" || s.NetworkMode == "default" {
		return []string{bridge}
	}
	names := slices.Sorted(maps.Keys(s.Networks))
	slices.SortStableFunc(names, func(a, b string) int { return cmp.Compare(attachment(s, b).Priority, attachment(s, a).Priority) })
	return names
}

func attachment(s *types.ServiceConfig, network string) *types.ServiceNetworkConfig {
	return cmp.Or(s.Networks[network], &types.ServiceNetworkConfig{})
}

// connect makes the networks that are in use, and gives each guest its place on them.
func (c *compiler) connect(order []*types.ServiceConfig) {
	var used []string
	for _, s := range order {
		used = append(used, c.networksOf(s)...)
		mode, _, _ := strings.Cut(s.NetworkMode, ":")
		c.refuse(mode == "host", pathOf(s, "network_mode"), "the machine's network")
		c.refuse(!slices.Contains([]string{"", "none", "bridge", "default", "host"}, mode), pathOf(s, "network_mode"), "network_mode: "+s.NetworkMode)
	}
	slices.Sort(used)
	pools := c.pools(slices.Compact(used))
	// Fixed addresses first, so that no other service is given one.
	for _, s := range order {
		for _, name := range c.networksOf(s) {
			if fixed := attachment(s, name).Ipv4Address; fixed != "" && !pools[name].claim(fixed) {
				c.errorf(pathOf(s, "networks."+name+".ipv4_address"), "invalid-address", "%q is taken, or is not in %s", fixed, pools[name].CIDR)
			}
		}
	}
	if len(c.errors) > 0 {
		return
	}
	for i, s := range order {
		c.attach(s, &c.Plan.Guests[i], pools)
	}
	for i, s := range order {
		c.names(s, &c.Plan.Guests[i])
		c.publish(s)
	}
}

func (c *compiler) attach(s *types.ServiceConfig, g *plan.Guest, pools map[string]*pool) {
	var way *pool
	priority := 0
	for i, name := range c.networksOf(s) {
		p, a, path := pools[name], attachment(s, name), pathOf(s, "networks."+name)
		c.only(path, a, "aliases ipv4_address mac_address priority gw_priority")
		ip, err := netip.ParseAddr(a.Ipv4Address)
		if err != nil {
			if ip = p.next(); !ip.IsValid() {
				c.errorf(path, "invalid-address", "%s has no address left", p.CIDR)
				return
			}
		}
		mac, given := net.HardwareAddr(append([]byte{0x02, 0x42}, ip.AsSlice()...)), a.MacAddress
		if i == 0 {
			given = cmp.Or(given, s.MacAddress)
		}
		if given != "" {
			if mac, err = net.ParseMAC(given); err != nil {
				c.errorf(path, "invalid-address", "%q is not a MAC address", given)
			}
		}
		g.Interfaces = append(g.Interfaces, plan.Interface{Network: p.Name, IP: ip, MAC: mac.String()})
		if p.Outbound != "" && (way == nil || a.GatewayPriority > priority) {
			way, priority = p, a.GatewayPriority
		}
		if name != bridge {
			container := c.source.Name + "-" + s.Name + "-1"
			for _, alias := range slices.Concat([]string{container + "." + c.source.Networks[name].Name, container, s.Name, g.Hostname}, a.Aliases) {
				record := plan.Record{Name: strings.ToLower(strings.TrimSuffix(alias, ".")), IP: ip}
				if plan.DomainName.Allows(record.Name) && !slices.Contains(p.DNS.Records, record) {
					p.DNS.Records = append(p.DNS.Records, record)
				}
			}
		}
	}
	if way != nil {
		g.Routes, g.Resolvers = []plan.Route{{To: netip.PrefixFrom(netip.IPv4Unspecified(), 0), Via: way.Gateway}}, []netip.Addr{way.Gateway}
	}
}

// names gives a guest its resolvers and its /etc/hosts.
func (c *compiler) names(s *types.ServiceConfig, g *plan.Guest) {
	k := g.Container
	if len(s.DNS) > 0 {
		g.Resolvers = nil
	}
	for _, text := range s.DNS {
		address, err := netip.ParseAddr(text)
		if c.refuse(err != nil || !address.Is4() || address.IsLoopback(), pathOf(s, "dns"), "the resolver "+text); address.Is4() {
			g.Resolvers = append(g.Resolvers, address)
		}
	}
	for _, domain := range s.DNSSearch {
		if domain = strings.ToLower(strings.TrimSuffix(domain, ".")); domain != "" {
			g.Search = append(g.Search, domain)
		}
	}
	k.DNSOptions = s.DNSOpts
	for _, name := range slices.Sorted(maps.Keys(s.ExtraHosts)) {
		for _, text := range s.ExtraHosts[name] {
			ip, err := netip.ParseAddr(text)
			if text == "host-gateway" {
				ip = bridgeSubnet.Addr().Next()
				c.warnf(pathOf(s, "extra_hosts"), "machine-unreachable", "%s stands for the machine, which is out of reach unless isolated is false", name)
			} else if err != nil {
				c.errorf(pathOf(s, "extra_hosts"), "invalid-address", "%q is not an address", text)
			}
			k.Hosts = append(k.Hosts, plan.HostEntry{Name: name, IP: ip, Machine: err != nil})
		}
	}
	for _, link := range s.Links {
		service, alias, renamed := strings.Cut(link, ":")
		for _, nic := range cmp.Or(c.Plan.Guest(c.guests[service]), g).Interfaces {
			if renamed && slices.ContainsFunc(g.Interfaces, func(own plan.Interface) bool { return own.Network == nic.Network }) {
				k.Hosts = append(k.Hosts, plan.HostEntry{Name: alias, IP: nic.IP})
			}
		}
	}
}

func (c *compiler) publish(s *types.ServiceConfig) {
	for _, port := range s.Ports {
		// A range of ports on the machine means any of them.
		published, _ := strconv.ParseUint(port.Published, 10, 16)
		if cmp.Or(port.Protocol, "tcp") == "tcp" {
			c.Ports[c.guests[s.Name]] = append(c.Ports[c.guests[s.Name]], Port{Target: uint16(port.Target), Published: uint16(published)})
		} else {
			c.warnf(pathOf(s, "ports"), "unpublished-port", "%s is open to other services, but not published on the machine", fmt.Sprint(port.Target, "/", port.Protocol))
		}
	}
}
