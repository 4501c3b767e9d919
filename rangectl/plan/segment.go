package plan

import (
	"cmp"
	"net/netip"
)

// Mode is a segment's relationship to the world outside the range.
type Mode string

// The modes of a segment.
const (
	Isolated Mode = "isolated" // nothing leaves or enters
	NAT      Mode = "nat"      // what an allowlist names leaves, source-NATed
	Routed   Mode = "routed"   // everything leaves and enters, with guests' own addresses
)

// Outbound is a way out like Docker's, with the machine's DNS. Unlike a [Mode], it needs no leave from root.
type Outbound string

// How far a segment's outbound traffic goes. It never reaches link-local addresses.
const (
	Public   Outbound = "public"
	Anywhere Outbound = "anywhere" // also private addresses, and the machine
)

// Segment is one broadcast domain.
type Segment struct {
	Name string       `json:"name"`
	CIDR netip.Prefix `json:"cidr"`
	Mode Mode         `json:"mode"`
	// Outbound is for a segment that is otherwise Isolated.
	Outbound Outbound `json:"outbound,omitempty"`
	// Platform is where DHCP, DNS and the way out are served from outside the
	// guests. It is zero on a segment that needs none of them.
	Platform netip.Addr `json:"platform,omitzero"`
	// Gateway is a router's address, Platform, or zero when there is no way off the segment.
	Gateway netip.Addr `json:"gateway,omitzero"`
	// DHCP reserves each interface's IP for its MAC. There is no dynamic pool.
	DHCP bool `json:"dhcp,omitempty"`
	DNS  *DNS `json:"dns,omitempty"`
	// Egress is what may leave a NAT segment.
	Egress []EgressRule `json:"egress,omitempty"`
	Pcap   *Pcap        `json:"pcap,omitempty"`
}

// HasExit reports whether traffic can pass between the segment and the outside.
func (s *Segment) HasExit() bool {
	return (s.Mode != Isolated || s.Outbound != "") && s.Platform.IsValid()
}

// Kind names the segment's relationship to the outside, for a person.
func (s *Segment) Kind() string {
	if s.Outbound != "" {
		return "outbound (" + string(s.Outbound) + ")"
	}
	return string(s.Mode)
}

// Outbound returns how far the segments that have outbound access go, if any has.
func (p *Plan) Outbound() (farthest Outbound) {
	for _, s := range p.Segments {
		if farthest != Anywhere {
			farthest = cmp.Or(s.Outbound, farthest)
		}
	}
	return farthest
}

// LeaseRouter returns the router option of the segment's DHCP leases.
func (s *Segment) LeaseRouter() netip.Addr { return cmp.Or(s.Gateway, s.Platform) }

// DNS is how the guests of a segment resolve names.
type DNS struct {
	// Serve runs a server on the platform's address that answers Records and never recurses.
	Serve   bool     `json:"serve,omitempty"`
	Records []Record `json:"records,omitempty"`
	// Resolvers and Search are what guests and leases are given.
	Resolvers []netip.Addr `json:"resolvers,omitempty"`
	Search    string       `json:"search,omitempty"`
}

// Record is an A record. Its name is in lower case and has no final dot. A name
// that also answers under the search domain has a record for each spelling.
type Record struct {
	Name string     `json:"name"`
	IP   netip.Addr `json:"ip"`
}

// Pcap asks for a capture of the segment with each sample.
type Pcap struct {
	// Snaplen is the number of bytes kept of each packet; 0 keeps them all.
	Snaplen int `json:"snaplen"`
	// Filter is a BPF expression, as its author wrote it.
	Filter string `json:"filter,omitempty"`
	// Program is Filter compiled. A client adds it, so that the engine need run no compiler on a user's text.
	Program [][4]uint32 `json:"program,omitempty"`
}
