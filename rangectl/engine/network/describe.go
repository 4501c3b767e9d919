package network

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

	cni "ranges/cni-plugin/config"
	"ranges/rangectl/api"
	"ranges/rangectl/plan"
)

const (
	// maxEgressRules keeps a range's firewall quick to load and to pass through.
	maxEgressRules = 10_000
	// maxNames bounds the look-ups that one range causes.
	maxNames = 256
)

// Realisable refuses a network that is valid but that cannot be built.
func Realisable(p *plan.Plan) error {
	for i, s := range p.Segments {
		if len(s.Egress)+len(p.FootholdEgress.Allow) > maxEgressRules {
			return fmt.Errorf("the network %s has more than %d egress entries", s.Name, maxEgressRules)
		}
		if s.Pcap != nil && s.Pcap.Filter != "" && len(s.Pcap.Program) == 0 {
			return fmt.Errorf("the pcap filter of the network %s has not been compiled", s.Name)
		}
		for j, other := range p.Segments {
			if i != j && s.HasExit() && other.Platform.IsValid() && s.CIDR.Overlaps(other.CIDR) {
				return fmt.Errorf("the network %s has a way out and overlaps %s, so replies from outside could not tell them apart", s.Name, other.Name)
			}
		}
	}
	if names := cni.Names(segments(p)...); len(names) > maxNames {
		return fmt.Errorf("the allowlists have %d domain names; the limit is %d", len(names), maxNames)
	}
	return nil
}

// RecordingPath is the file of the recording of the segment at a position.
func (n *Network) RecordingPath(segment int) string {
	return filepath.Join(n.StateDir, fmt.Sprint(segment, ".pcap"))
}

// describe returns the CNI configuration of the inside of the range.
func (n *Network) describe(p *plan.Plan, uplink bool) ([]byte, error) {
	inside := cni.Network{Segments: segments(p), DataDir: n.RunDir}
	for i, s := range p.Segments {
		if s.Pcap != nil {
			selection := cni.Selection{Snaplen: s.Pcap.Snaplen, Filter: s.Pcap.Program}
			inside.Segments[i].Record = &cni.Recording{Path: n.RecordingPath(i), MaxBytes: api.MaxRecording, Selection: selection}
			if err := os.MkdirAll(n.StateDir, 0o700); err != nil {
				return nil, err
			}
		}
	}
	if !uplink {
		return cni.Encode("range", inside)
	}
	inside.Uplink = &cni.Uplink{Interface: uplinkName, Deny: slices.Clone(n.Fence)}
	// What is meant for a network of the range that has no route to it must not go out in search of it.
	for _, s := range p.Segments {
		inside.Uplink.Deny = append(inside.Uplink.Deny, s.CIDR)
	}
	if p.Outbound() == plan.Anywhere {
		return cni.Encode("range", inside)
	}
	own, err := net.InterfaceAddrs()
	if err != nil {
		return nil, err
	}
	for _, address := range own {
		// The built-in uplink's own addresses are among those that nothing ever reaches.
		if prefix, err := netip.ParsePrefix(address.String()); err == nil && prefix.Addr().Is4() && prefix.Addr().As4()[0] < 240 {
			inside.Uplink.Deny = append(inside.Uplink.Deny, netip.PrefixFrom(prefix.Addr(), 32))
		}
	}
	return cni.Encode("range", inside)
}

func segments(p *plan.Plan) []cni.Segment {
	out, byName := make([]cni.Segment, len(p.Segments)), map[string]*cni.Segment{}
	for i := range p.Segments {
		out[i] = segment(&p.Segments[i])
		byName[p.Segments[i].Name] = &out[i]
	}
	for i, g := range p.Guests {
		for j, nic := range g.Interfaces {
			s := byName[nic.Network]
			s.Taps = append(s.Taps, Tap(i, j))
			if s.DHCP != nil {
				s.DHCP.Leases[nic.MAC] = cni.Lease{Address: nic.IP, Hostname: g.Hostname}
			}
			if s.Exit != nil && g.Name == p.Foothold && p.Segment(nic.Network).Outbound == "" {
				own := cni.Policy{Sources: []netip.Addr{nic.IP}, Allow: rules(p.FootholdEgress.Allow, p.FootholdEgress.Open)}
				s.Exit.Policies = append([]cni.Policy{own}, s.Exit.Policies...)
			}
		}
	}
	return append(out, links(p)...)
}

// links are the segments over which guests share volumes.
func links(p *plan.Plan) []cni.Segment {
	shares := p.Shares()
	out := make([]cni.Segment, len(shares))
	for i, g := range p.Guests {
		for j, position := range plan.Links(shares, g.Name) {
			out[position].Taps = append(out[position].Taps, Tap(i, len(g.Interfaces)+j))
		}
	}
	return out
}

func segment(s *plan.Segment) (out cni.Segment) {
	if s.Platform.IsValid() {
		out.Address = netip.PrefixFrom(s.Platform, s.CIDR.Bits())
	}
	if s.DHCP {
		out.DHCP = &cni.DHCP{Leases: map[string]cni.Lease{}, Router: s.LeaseRouter()}
		if s.DNS != nil {
			out.DHCP.Resolvers, out.DHCP.Search = s.DNS.Resolvers, s.DNS.Search
		}
	}
	if s.DNS != nil && s.DNS.Serve {
		out.DNS = &cni.DNS{Records: map[string][]netip.Addr{}, Zone: s.DNS.Search}
		for _, record := range s.DNS.Records {
			out.DNS.Records[record.Name] = append(out.DNS.Records[record.Name], record.IP)
		}
	}
	if s.Outbound != "" {
		out.DNS = &cni.DNS{Forward: true}
		out.Exit = &cni.Exit{Private: s.Outbound == plan.Anywhere, Policies: []cni.Policy{{Allow: rules(nil, true)}}}
	} else if routed := s.Mode == plan.Routed; s.HasExit() {
		out.Exit = &cni.Exit{Routed: routed, Policies: []cni.Policy{{Allow: rules(s.Egress, routed)}}}
	}
	return out
}

func rules(entries []plan.EgressRule, everything bool) (out []cni.Rule) {
	if everything {
		return []cni.Rule{{To: netip.PrefixFrom(netip.IPv4Unspecified(), 0)}}
	}
	for _, entry := range entries {
		rule := cni.Rule{To: entry.To, Name: entry.FQDN}
		if s := entry.Service; s != nil {
			rule.Protocol, rule.FirstPort, rule.LastPort = string(s.Protocol), s.FirstPort, s.LastPort
		}
		out = append(out, rule)
	}
	return out
}
