package plan

import (
	"cmp"
	"fmt"
	"net/netip"
	"strings"
)

// Protocol is an IP protocol that a rule can name.
type Protocol string

// The protocols of a service.
const (
	TCP  Protocol = "tcp"
	UDP  Protocol = "udp"
	ICMP Protocol = "icmp"
)

// Service is a protocol with an inclusive range of destination ports. ICMP has no ports.
type Service struct {
	Protocol  Protocol `json:"protocol"`
	FirstPort uint16   `json:"first_port,omitempty"`
	LastPort  uint16   `json:"last_port,omitempty"`
}

// String gives the service as "icmp", "tcp/80" or "udp/5000-5010".
func (s Service) String() string {
	switch {
	case s.Protocol == ICMP:
		return string(ICMP)
	case s.FirstPort == s.LastPort:
		return fmt.Sprintf("%s/%d", s.Protocol, s.FirstPort)
	}
	return fmt.Sprintf("%s/%d-%d", s.Protocol, s.FirstPort, s.LastPort)
}

// ACL is a router's forwarding filter. Established and related packets pass,
// then the first matching rule decides, and whatever is left is dropped.
type ACL struct {
	Rules []Rule `json:"rules"`
}

// Action is what a rule does with the packets that it matches.
type Action string

// The actions of a rule.
const (
	Allow Action = "allow"
	Deny  Action = "deny"
)

// Rule matches new flows from one endpoint to another. With no Services it matches nothing.
type Rule struct {
	From     Endpoint  `json:"from"`
	To       Endpoint  `json:"to"`
	Action   Action    `json:"action"`
	Services []Service `json:"services,omitempty"`
}

// String gives the rule as "allow dmz -> db: tcp/22, icmp".
func (r Rule) String() string {
	return fmt.Sprintf("%s %s -> %s: %s", r.Action, r.From, r.To, cmp.Or(join(r.Services), "nothing"))
}

// Endpoint is one side of a rule. Exactly one of Interface and Prefixes is set.
type Endpoint struct {
	// Name is the segment or guest that the endpoint stands for, if any. It is only a label.
	Name string `json:"name,omitempty"`
	// Interface is one of the router's NICs, such as "eth1", and matches any address.
	Interface string         `json:"interface,omitempty"`
	Prefixes  []netip.Prefix `json:"prefixes,omitempty"`
}

// String gives the endpoint's name or, lacking one, what it matches.
func (e Endpoint) String() string { return cmp.Or(e.Name, e.Interface, join(e.Prefixes)) }

// NIC returns the name that a guest's interface has inside the guest.
func NIC(index int) string { return fmt.Sprintf("eth%d", index) }

// Egress is the foothold's policy for leaving the range. The zero value lets nothing out.
type Egress struct {
	Open  bool         `json:"open,omitempty"`
	Allow []EgressRule `json:"allow,omitempty"`
}

// String gives the policy as "none", "open" or its rules.
func (e Egress) String() string {
	if e.Open {
		return "open"
	}
	return cmp.Or(join(e.Allow), "none")
}

// EgressRule admits traffic to either a prefix or a domain name.
type EgressRule struct {
	To   netip.Prefix `json:"to,omitzero"`
	FQDN string       `json:"fqdn,omitempty"`
	// Service is nil to admit all traffic, which only a prefix may do.
	Service *Service `json:"service,omitempty"`
}

// String gives the rule as "10.0.0.0/8" or "pkg.test:tcp/443".
func (r EgressRule) String() string {
	target := cmp.Or(r.FQDN, r.To.String())
	if r.Service == nil {
		return target
	}
	return target + ":" + r.Service.String()
}

func join[T fmt.Stringer](items []T) string {
	words := make([]string, len(items))
	for i, item := range items {
		words[i] = item.String()
	}
	return strings.Join(words, ", ")
}
