package plan

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
)

// ErrInvalid is wrapped by every error that [Plan.Check] returns.
var ErrInvalid = errors.New("invalid plan")

// Check guards the engine against a plan that no front end of ours would make,
// and returns the first fault. After it, every name fits its [Grammar] and so is
// safe in a path, a QEMU option or an nftables rule; every enumeration, address
// and reference is sound; and every number is within bounds.
//
// What stays free text must be passed on as data: Pcap.Filter, Activity.User,
// versions, the values of Recipe.Vars, listeners, draws and refusals.
// Activity.Script is safe as a path only.
func (p *Plan) Check() error {
	c := checker{where: "range", segments: map[string]*Segment{}, taken: map[lease]bool{}, volumeNames: map[string]bool{}, refused: len(p.Refusals) > 0}
	c.name("name", p.Name, RangeName)
	c.within("segments", len(p.Segments), 0, MaxSegments)
	c.within("guests", len(p.Guests), 1, MaxGuests)
	c.within("draws", len(p.Draws), 0, MaxItems)
	c.require(p.Guest(p.Foothold) != nil, "foothold %q is not a guest", p.Foothold)
	c.require(!p.FootholdEgress.Open || len(p.FootholdEgress.Allow) == 0, "foothold egress is both open and a list")
	c.egress(p.FootholdEgress.Allow)
	for _, d := range p.Draws {
		c.require(d.Min <= d.Max, "draw %q has its minimum above its maximum", d.Name)
	}
	for i := 0; i < len(p.Segments) && c.err == nil; i++ {
		c.segment(&p.Segments[i])
	}
	c.where = "range"
	c.volumes(p)
	guests := map[string]bool{}
	for i := 0; i < len(p.Guests) && c.err == nil; i++ {
		g := &p.Guests[i]
		c.guest(g)
		if c.require((g.Container != nil) == p.HasContainers(), "either all guests are containers, or none"); g.Container != nil {
			c.container(g, guests)
		}
		c.require(!guests[g.Name], "the name is used twice")
		guests[g.Name] = true
	}
	return c.err
}

// lease is one address on one segment.
type lease struct {
	segment string
	ip      netip.Addr
}

// checker keeps the first fault, so that its callers read as a list of rules.
type checker struct {
	err         error
	where       string
	segments    map[string]*Segment
	taken       map[lease]bool
	volumeNames map[string]bool
	routes      int
	refused     bool
}

func (c *checker) require(ok bool, format string, args ...any) {
	if !ok && c.err == nil {
		c.err = fmt.Errorf("%w: %s: %s", ErrInvalid, c.where, fmt.Sprintf(format, args...))
	}
}

func (c *checker) name(what, name string, g Grammar) {
	c.require(g.Allows(name), "%s %.80q must be %s", what, name, g.Rule)
}

func (c *checker) within(what string, n, lo, hi int) {
	c.require(lo <= n && n <= hi, "%s: %d is outside %d to %d", what, n, lo, hi)
}

func (c *checker) prefix(what string, p netip.Prefix) {
	c.require(p.IsValid() && p.Addr().Is4() && p == p.Masked(), "%s %q is not an IPv4 subnet", what, p)
}

func (c *checker) addresses(what string, addrs ...netip.Addr) {
	for _, a := range addrs {
		c.require(a.Is4(), "%s %q is not an IPv4 address", what, a)
	}
}

func oneOf[T ~string](c *checker, what string, value T, allowed ...T) {
	c.require(slices.Contains(allowed, value), "%s %.80q is not one of %q", what, value, allowed)
}

// claim gives an address of a segment to its one owner.
func (c *checker) claim(s *Segment, ip netip.Addr) {
	c.require(s.CIDR.Contains(ip), "address %q is outside %s", ip, s.CIDR)
	c.require(!c.taken[lease{s.Name, ip}], "address %q is used twice on %s", ip, s.Name)
	c.taken[lease{s.Name, ip}] = true
}

func (c *checker) segment(s *Segment) {
	c.where = fmt.Sprintf("segment %.80q", s.Name)
	c.name("name", s.Name, Name)
	c.require(c.segments[s.Name] == nil, "the name is used twice")
	c.segments[s.Name] = s
	c.prefix("CIDR", s.CIDR)
	oneOf(c, "mode", s.Mode, Isolated, NAT, Routed)
	oneOf(c, "outbound access", s.Outbound, "", Public, Anywhere)
	c.require(s.Outbound == "" || s.Mode == Isolated, "it has two ways out")
	if s.Platform.IsValid() || s.Outbound != "" || s.DHCP || s.DNS != nil && s.DNS.Serve {
		c.claim(s, s.Platform)
	}
	c.require(!s.Gateway.IsValid() || s.CIDR.Contains(s.Gateway), "gateway %q is outside %s", s.Gateway, s.CIDR)
	c.require(len(s.Egress) == 0 || s.Mode == NAT, "egress rules need mode nat")
	c.egress(s.Egress)
	if s.DNS != nil {
		c.dns(s.DNS)
	}
	if s.Pcap != nil {
		c.within("snaplen", s.Pcap.Snaplen, 0, MaxSnaplen)
	}
}

func (c *checker) dns(d *DNS) {
	c.within("resolvers", len(d.Resolvers), 0, MaxResolvers)
	c.addresses("resolver", d.Resolvers...)
	if d.Search != "" {
		c.name("search domain", d.Search, DomainName)
	}
	c.within("records", len(d.Records), 0, MaxItems)
	for _, r := range d.Records {
		c.name("record", r.Name, DomainName)
		c.addresses("record", r.IP)
	}
}

func (c *checker) egress(rules []EgressRule) {
	c.within("egress rules", len(rules), 0, MaxItems)
	for _, r := range rules {
		if r.FQDN == "" {
			c.prefix("egress target", r.To)
		} else {
			c.name("egress target", r.FQDN, DomainName)
			c.require(r.Service != nil && !r.To.IsValid(), "egress to %s needs a service and no prefix", r.FQDN)
		}
		if r.Service != nil {
			c.service(*r.Service)
		}
	}
}

func (c *checker) service(s Service) {
	oneOf(c, "protocol", s.Protocol, TCP, UDP, ICMP)
	if s.Protocol == ICMP {
		c.require(s.FirstPort == 0 && s.LastPort == 0, "icmp has no ports")
	} else {
		c.within("first port", int(s.FirstPort), 1, int(s.LastPort))
	}
}
