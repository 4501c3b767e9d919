package integration

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"gotest.tools/v3/assert"
	is "gotest.tools/v3/assert/cmp"

	"ranges/rangectl/spec"
	"ranges/rangectl/verify"
)

// chain is a random range whose segments lie in a row, with router i between
// segments i and i+1. Its model works on those positions, and shares nothing with the planner or verify.
type chain struct {
	hosts   []int // the segment of each
	routers []chainRouter
}

type chainRouter struct {
	// knows are the segments that it is on or has a route to.
	knows []int
	acl   []chainRule
}

type chainRule struct {
	from, to    chainEnd
	allow       bool
	protocol    string
	first, last int
}

// chainEnd is a "net" by name, the "cidr" of one, a "host", or "any".
type chainEnd struct {
	kind  string
	index int
}

func randomChain(seed uint64) chain {
	rng := rand.New(rand.NewPCG(seed, 0))
	c := chain{routers: make([]chainRouter, 1+rng.IntN(2))}
	for segment := range len(c.routers) + 1 {
		c.hosts = append(c.hosts, segment)
	}
	c.hosts = append(c.hosts, rng.IntN(len(c.routers)+1))
	for i := range c.routers {
		r := &c.routers[i]
		for segment := range len(c.routers) + 1 {
			if segment == i || segment == i+1 || rng.IntN(6) > 0 {
				r.knows = append(r.knows, segment)
			}
		}
		end := func() chainEnd {
			segment := r.knows[rng.IntN(len(r.knows))]
			return []chainEnd{{"net", segment}, {"net", segment}, {"cidr", segment}, {"host", segment}, {"any", 0}}[rng.IntN(5)]
		}
		for range rng.IntN(9) {
			first := 20 + rng.IntN(4)
			rule := chainRule{end(), end(), rng.IntN(4) > 0, []string{"tcp", "udp", "icmp"}[rng.IntN(3)], first, first + rng.IntN(3)}
			if rule.from != rule.to {
				r.acl = append(r.acl, rule)
			}
		}
	}
	return c
}

func (e chainEnd) String() string {
	if e.kind == "any" {
		return "0.0.0.0/0"
	}
	return fmt.Sprintf(map[string]string{"net": "n%d", "cidr": "10.%d.0.0/24", "host": "h%d"}[e.kind], e.index)
}

func (c chain) yaml(image string) string {
	var out strings.Builder
	line := func(format string, args ...any) { fmt.Fprintf(&out, format+"\n", args...) }
	const small = "resources: {cpus: 1, memory_mb: 128}"
	line("range: {name: chain, description: Random.}\nattacker: {entry: operator, host: h0}\nnetworks:")
	for s := range len(c.routers) + 1 {
		line("  - {name: n%d, cidr: 10.%[1]d.0.0/24, mode: isolated, gateway: r%d}", s, c.gateway(s))
	}
	line("hosts:")
	for i, s := range c.hosts {
		line("  - {name: h%d, os: {type: linux}, image: %q, %s, interfaces: [{network: n%d}]}", i, image, small, s)
	}
	line("routers:")
	for i, r := range c.routers {
		line("  - name: r%d\n    image: %q\n    %s", i, image, small)
		line("    interfaces: [{network: n%d, ip: 10.%[1]d.0.2}, {network: n%d, ip: 10.%[2]d.0.1}]\n    routes:", i, i+1)
		for _, s := range r.knows {
			if s < i {
				line("      - {to: 10.%d.0.0/24, via: 10.%d.0.1}", s, i)
			} else if s > i+1 {
				line("      - {to: 10.%d.0.0/24, via: 10.%d.0.2}", s, i+1)
			}
		}
		line("    acl:")
		for _, rule := range r.acl {
			service := fmt.Sprintf("%s/%d-%d", rule.protocol, rule.first, rule.last)
			if rule.protocol == "icmp" {
				service = "icmp"
			}
			line("      - {from: %s, to: %s, %s: [%s]}", rule.from, rule.to, map[bool]string{true: "allow", false: "deny"}[rule.allow], service)
		}
	}
	return out.String()
}

// gateway is the router to the right of a segment, or to the left of the last.
func (c chain) gateway(segment int) int { return min(segment, len(c.routers)-1) }

type chainHop struct{ router, in, out int }

// path is nil if a router on the way has no route.
func (c chain) path(from, to int) (hops []chainHop) {
	for in, router := from, c.gateway(from); in != to; {
		if !slices.Contains(c.routers[router].knows, to) {
			return nil
		}
		out, next := router+1, router+1
		if to <= router {
			out, next = router, router-1
		}
		hops, in, router = append(hops, chainHop{router, in, out}), out, next
	}
	return hops
}

func (c chain) forwards(hop chainHop, from, to int, protocol string, port int) bool {
	matches := func(e chainEnd, host, side int) bool {
		if attached := e.index == hop.router || e.index == hop.router+1; e.kind == "net" && attached {
			return e.index == side
		}
		return e.kind == "any" || (e.kind == "host" && e.index == host) || (e.kind != "host" && e.index == c.hosts[host])
	}
	acl := c.routers[hop.router].acl
	for _, r := range acl {
		if r.protocol == protocol && (protocol == "icmp" || r.first <= port && port <= r.last) && matches(r.from, from, hop.in) && matches(r.to, to, hop.out) {
			return r.allow
		}
	}
	return len(acl) == 0
}

// compare checks one field of the probes between hosts against the model, and counts the outcomes.
func (c chain) compare(t *testing.T, checks []verify.Check, field func(verify.Check) bool, outcomes map[bool]int) {
	t.Helper()
	for _, check := range checks {
		var from, to int
		if _, err := fmt.Sscanf(check.From+" "+check.To, "h%d h%d", &from, &to); err != nil || c.hosts[from] == c.hosts[to] {
			continue
		}
		there, back := c.path(c.hosts[from], c.hosts[to]), c.path(c.hosts[to], c.hosts[from])
		want := there != nil && back != nil
		for _, hop := range there {
			want = want && c.forwards(hop, from, to, string(check.Protocol), int(check.Port))
		}
		for _, hop := range back {
			seen := slices.ContainsFunc(there, func(h chainHop) bool { return h.router == hop.router })
			want = want && (seen || c.forwards(hop, to, from, string(check.Protocol), 50000))
		}
		outcomes[want]++
		assert.Equal(t, field(check), want, "%+v in\n%s", check, c.yaml("x"))
	}
}

func TestExpectationsAgreeWithAnIndependentModel(t *testing.T) {
	outcomes := map[bool]int{}
	for seed := range uint64(500) {
		c := randomChain(seed)
		p, findings := spec.Compile([]byte(c.yaml("x")), spec.Options{})
		assert.Assert(t, p != nil, "%v", findings)
		c.compare(t, verify.Expect(p), func(c verify.Check) bool { return c.Expected }, outcomes)
	}
	assert.Assert(t, outcomes[true] > 1000 && outcomes[false] > 1000, outcomes)
}

func TestRandomRangesDoAsTheModelSays(t *testing.T) {
	outcomes := map[bool]int{}
	for seed := range uint64(4) {
		c := randomChain(seed)
		name := shared.up(t, write(t, c.yaml(shared.tiny(t))))
		r := shared.try("verify", name, "--json")
		var checks []verify.Check
		assert.NilError(t, json.Unmarshal([]byte(r.stdout), &checks), r.stderr)
		assert.Equal(t, r.code, 0, "%s\n%s", verify.Report(checks), c.yaml("x"))
		c.compare(t, checks, func(c verify.Check) bool { return c.Reached }, outcomes)
		shared.must(t, "down", name)
	}
	assert.Assert(t, outcomes[true] > 10 && outcomes[false] > 10, outcomes)
}

func TestPivotExampleAndWhatVerifyMakesOfAnIntruder(t *testing.T) {
	name := shared.up(t, "../examples/pivot/range.yaml")
	assert.Assert(t, is.Contains(shared.sh(t, name, "gateway", "nft list ruleset"), `ip saddr 10.92.10.10 ip daddr 10.92.20.10 tcp dport 5432 accept comment "acl[0]"`))
	matrix := shared.must(t, "verify", name)
	assert.Assert(t, is.Regexp(`(?m)^TO \\ FROM +web +db +gateway +attacker$`, matrix))
	assert.Assert(t, is.Regexp(`(?m)^db 10.92.20.10 +tcp/5432 +\. +all +none$`, matrix))
	assert.Equal(t, shared.sh(t, name, "db", "ss -Hatun"), "", "verify leaves no socket")

	shared.sh(t, name, "gateway", "nft flush ruleset")
	r := shared.try("verify", name)
	assert.Equal(t, r.code, 1)
	assert.Assert(t, is.Contains(r.stdout, "DIFFERENT: attacker -> db 10.92.20.10 tcp/5432 is reachable, and should not be"))
}

func TestRouterKeepsItsRulesThroughAnImageThatFlushesThem(t *testing.T) {
	flusher := shared.debianWith(t, "flusher", map[string]string{
		"etc/systemd/system/sysinit.target.wants/nftables.service": "-> /lib/systemd/system/nftables.service",
	})
	c := chain{hosts: []int{0, 1}, routers: []chainRouter{{[]int{0, 1}, []chainRule{{chainEnd{"net", 0}, chainEnd{"net", 1}, true, "tcp", 80, 80}}}}}
	definition := strings.Replace(c.yaml(shared.tiny(t)), "    image: \""+shared.tiny(t), "    image: \""+flusher, 1)
	name := shared.up(t, write(t, definition), "--cold")
	assert.Equal(t, shared.sh(t, name, "r0", "systemctl is-active nftables"), "active")
	assert.Equal(t, shared.sh(t, name, "h0", "nc 10.1.0.10 80; ! ping -c1 -W2 10.1.0.10 >/dev/null"), "h1")
}
