package spec_test

import (
	"flag"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"ranges/rangectl/spec"
)

func TestAddressesOfASlash24(t *testing.T) {
	const back = "}, {name: back, cidr: 10.0.1.0/24, mode: isolated"
	for _, c := range []struct{ network, routers, want string }{
		{"mode: isolated", "", "web=10 attacker=1"},
		{"mode: isolated, dns: {nameservers: [9.9.9.9]}", "", "web=10 attacker=1"},
		{"mode: isolated", routerWith(""), "web=10 gw=1 attacker=2 gateway=1"},
		{"mode: nat", routerWith(""), "web=10 gw=1 attacker=2 gateway=1"},
		{"mode: isolated, dhcp: true", "", "web=10 attacker=2 platform=1"},
		{"mode: isolated, dns: {records: []}", "", "web=10 attacker=2 platform=1"},
		{"mode: routed", "", "web=10 attacker=2 platform=1 gateway=1"},
		{"mode: isolated, dhcp: true", routerWith(""), "web=10 gw=2 attacker=3 platform=1 gateway=2"},
	} {
		p := mustCompile(t, rangeWith(networkWith(c.network+back), c.routers))
		var got []string
		note := func(who string, ip netip.Addr) {
			if ip.IsValid() {
				got = append(got, fmt.Sprintf("%s=%d", who, ip.As4()[3]))
			}
		}
		for _, g := range p.Guests {
			note(g.Name, g.Interfaces[0].IP)
		}
		note("platform", p.Segment("lab").Platform)
		note("gateway", p.Segment("lab").Gateway)
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s %s: got %v, want %s", c.network, c.routers, got, c.want)
		}
	}
}

func TestGeneratedMACIsTheFormats(t *testing.T) {
	p := mustCompile(t, rangeWith("range: {name: flat, description: a}"))
	if got := p.Guest("attacker").Interfaces[0].MAC; got != "52:54:00:66:06:7a" {
		t.Errorf("got %s", got)
	}
}

func TestBothAddressesOfASlash31CanBeStated(t *testing.T) {
	p := mustCompile(t, rangeWith("networks: [{name: lab, cidr: 10.0.0.0/31, mode: isolated}]",
		"hosts: [{name: web, os: {type: linux}, image: a, interfaces: [{network: lab, ip: 10.0.0.0}]}]",
		"attacker: {entry: external, interfaces: [{network: lab, ip: 10.0.0.1}]}"))
	if got := p.Guest("web").Interfaces[0].IP.String(); got != "10.0.0.0" {
		t.Errorf("got %s", got)
	}
}

// modelOffsets allocates by searching from scratch for each claimant, or returns nil if one gets nothing.
func modelOffsets(size int, claimants []string, stated map[string]int) map[string]int {
	offsets := maps.Clone(stated)
	for _, who := range claimants {
		var candidates []int
		for offset := 1; offset < size-1; offset++ {
			candidates = append(candidates, offset)
		}
		if strings.HasPrefix(who, "host") && size >= 16 {
			candidates = slices.Concat(candidates[9:], candidates[:9])
		}
		if offsets[who] != 0 {
			continue
		}
		taken := slices.Collect(maps.Values(offsets))
		free := slices.IndexFunc(candidates, func(offset int) bool { return !slices.Contains(taken, offset) })
		if free < 0 {
			return nil
		}
		offsets[who] = candidates[free]
	}
	return offsets
}

func TestAllocationMatchesModel(t *testing.T) {
	if seed := flag.Lookup("rapid.seed").Value; seed.String() == "0" {
		if err := seed.Set("1"); err != nil {
			t.Fatal(err)
		}
	}
	rapid.Check(t, func(t *rapid.T) {
		bits := rapid.IntRange(26, 30).Draw(t, "bits")
		size := 1 << (32 - bits)
		mode := rapid.SampledFrom([]string{"isolated", "nat", "routed"}).Draw(t, "mode")
		dhcp := rapid.Bool().Draw(t, "dhcp")
		routers, hosts := rapid.IntRange(0, 2).Draw(t, "routers"), rapid.IntRange(1, size-1).Draw(t, "hosts")

		var claimants []string
		if dhcp || mode != "isolated" && routers == 0 {
			claimants = append(claimants, "platform")
		}
		stated := map[string]int{}
		nic := func(who string) string {
			claimants = append(claimants, who)
			offset := rapid.IntRange(1, size-2).Draw(t, "offset")
			if !rapid.Bool().Draw(t, "stated") || slices.Contains(slices.Collect(maps.Values(stated)), offset) {
				return "{network: lab}"
			}
			stated[who] = offset
			return fmt.Sprintf("{network: lab, ip: 10.0.0.%d}", 64+offset)
		}
		gateway, source := "", "routers:"
		for i := range routers {
			gateway = "gateway: router0"
			source += fmt.Sprintf("\n- {name: router%d, interfaces: [%s, {network: back}]}", i, nic(fmt.Sprint("router", i)))
		}
		source += "\nattacker: {entry: external, interfaces: [" + nic("attacker") + "]}\nhosts:"
		for i := range hosts {
			source += fmt.Sprintf("\n- {name: host%d, os: {type: linux}, image: a, interfaces: [%s]}", i, nic(fmt.Sprint("host", i)))
		}
		source = rangeWith(source, "networks:",
			fmt.Sprintf("- {name: lab, cidr: 10.0.0.64/%d, mode: %s, dhcp: %t, %s}", bits, mode, dhcp, gateway),
			"- {name: back, cidr: 10.0.1.0/24, mode: isolated, "+gateway+"}")

		want := modelOffsets(size, claimants, stated)
		if want == nil {
			if _, findings := spec.Compile([]byte(source), spec.Options{}); len(findings) != 1 || findings[0].Code != "subnet-exhausted" {
				t.Fatalf("want subnet-exhausted, got %+v\n%s", findings, source)
			}
			return
		}
		p, got := mustCompile(t, source), map[string]int{}
		if platform := p.Segment("lab").Platform; platform.IsValid() {
			got["platform"] = int(platform.As4()[3]) - 64
		}
		for _, g := range p.Guests {
			got[g.Name] = int(g.Interfaces[0].IP.As4()[3]) - 64
		}
		if !maps.Equal(got, want) {
			t.Fatalf("got %v\nwant %v\n%s", got, want, source)
		}
	})
}
