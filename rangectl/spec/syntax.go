package spec

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"ranges/rangectl/plan"
)

// This file reads the small languages inside strings: addresses, subnets, services and egress entries.

const serviceHint = "write tcp/80, udp/5000-5010 or icmp, with ports from 1 to 65535"

// refuseIPv6 belongs to the cross-reference stage wherever it is called from.
func refuseIPv6(r *report, n *node, addr netip.Addr) {
	if addr.Is6() {
		r.postponef(n, "ipv6-not-realized", "%s is IPv6, which ranges do not carry", quote(n.text)).hint("use IPv4")
	}
}

func readAddress(r *report, n *node) netip.Addr {
	addr, err := netip.ParseAddr(n.text)
	if err != nil {
		r.errorf(n, "invalid-ip", "%s is not an IP address", quote(n.text)).
			hint("write four numbers from 0 to 255, such as 10.0.0.5, with no prefix length")
	}
	refuseIPv6(r, n, addr)
	return addr
}

func readSubnet(r *report, n *node) netip.Prefix {
	prefix, err := parseSubnet(n.text)
	if err != nil {
		r.errorf(n, "invalid-cidr", "%s is not a subnet", quote(n.text)).hint(err.Error())
	}
	refuseIPv6(r, n, prefix.Addr())
	return prefix
}

var errSubnetForm = errors.New("write an address and a prefix length from 0 to 32, such as 10.0.0.0/24")

// parseSubnet also takes a lone address and a dotted netmask. Its errors serve as hints.
func parseSubnet(s string) (netip.Prefix, error) {
	host, length, hasLength := strings.Cut(s, "/")
	addr, err := netip.ParseAddr(host)
	if err != nil {
		return netip.Prefix{}, errSubnetForm
	}
	bits := addr.BitLen()
	if hasLength {
		bits = prefixLength(length)
	}
	prefix := netip.PrefixFrom(addr, bits)
	if !prefix.IsValid() {
		return netip.Prefix{}, errSubnetForm
	}
	if prefix != prefix.Masked() {
		return netip.Prefix{}, fmt.Errorf("the host bits must be zero: did you mean %s?", prefix.Masked())
	}
	return prefix, nil
}

// prefixLength reads "24" or "255.255.255.0", and returns -1 for anything else.
func prefixLength(s string) int {
	if bits, err := strconv.ParseUint(s, 10, 8); err == nil {
		return int(bits)
	}
	if mask, err := netip.ParseAddr(s); err == nil && mask.Is4() {
		if ones, size := net.IPMask(mask.AsSlice()).Size(); size != 0 {
			return ones
		}
	}
	return -1
}

func readACLService(r *report, n *node) plan.Service {
	return readService(r, n, n.text, "invalid-allow-entry")
}

// readService reads the service that is all or the end of n, and reports a malformed one under code.
func readService(r *report, n *node, s, code string) plan.Service {
	lower := strings.ToLower(s)
	if strings.HasPrefix(lower, string(plan.ICMP)) {
		if lower != string(plan.ICMP) {
			r.errorf(n, "invalid-icmp-rule", "%s: icmp takes no type or port", quote(s)).hint("write icmp alone")
		}
		return plan.Service{Protocol: plan.ICMP}
	}
	name, ports, _ := strings.Cut(lower, "/")
	low, high, isRange := strings.Cut(ports, "-")
	if !isRange {
		high = low
	}
	protocol := plan.Protocol(name)
	first, errFirst := strconv.ParseUint(low, 10, 16)
	last, errLast := strconv.ParseUint(high, 10, 16)
	if protocol != plan.TCP && protocol != plan.UDP || errFirst != nil || errLast != nil || first < 1 || first > last {
		r.errorf(n, code, "%s is not a service", quote(s)).hint(serviceHint)
	}
	return plan.Service{Protocol: protocol, FirstPort: uint16(first), LastPort: uint16(last)}
}

// fqdnForm wants a last label that starts with a letter, so that a mistyped address is not taken for a name.
// Its repeats would make every command slower to start, so it is compiled when it is needed.
var fqdnForm = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^([a-z0-9_][a-z0-9_-]{0,62}\.)+[a-z][a-z0-9-]{0,62}$`)
})

// domainName gives a DNS name in the spelling that a plan uses.
func domainName(s string) string { return strings.TrimSuffix(strings.ToLower(s), ".") }

func readEgressRule(r *report, n *node) plan.EgressRule {
	const code = "invalid-egress-entry"
	var rule plan.EgressRule
	target := n.text
	// An IPv6 subnet has colons of its own.
	if _, err := parseSubnet(target); err != nil && strings.Contains(target, ":") {
		i := strings.LastIndexByte(target, ':')
		target, rule.Service = target[:i], new(readService(r, n, target[i+1:], code))
	}
	prefix, err := parseSubnet(target)
	switch name := domainName(target); {
	case err == nil:
		refuseIPv6(r, n, prefix.Addr())
		rule.To = prefix
	case !fqdnForm().MatchString(name) || !plan.DomainName.Allows(name):
		r.errorf(n, code, "%s is neither a subnet nor a domain name", quote(target)).hint(err.Error())
	case rule.Service == nil:
		r.errorf(n, code, "a domain name needs a service").hint("did you mean " + quote(name+":tcp/443") + "?")
	default:
		rule.FQDN = name
	}
	return rule
}
