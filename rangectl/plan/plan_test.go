package plan_test

import (
	"encoding/json"
	"errors"
	"net/netip"
	"reflect"
	"strings"
	"testing"

	"gotest.tools/v3/golden"

	"ranges/rangectl/plan"
)

var (
	addr   = netip.MustParseAddr
	prefix = netip.MustParsePrefix
)

// sample is a sound plan: a web server on two segments, one of them behind a router.
func sample() *plan.Plan {
	https := plan.Service{Protocol: plan.TCP, FirstPort: 443, LastPort: 443}
	return &plan.Plan{
		Name: "shop", Foothold: "web", FootholdEgress: plan.Egress{Allow: []plan.EgressRule{{To: prefix("192.0.2.0/24")}}},
		Segments: []plan.Segment{
			{
				Name: "front", CIDR: prefix("10.0.0.0/24"), Mode: plan.NAT, Platform: addr("10.0.0.1"), Gateway: addr("10.0.0.1"), DHCP: true,
				DNS:    &plan.DNS{Serve: true, Search: "front.internal", Records: []plan.Record{{Name: "web", IP: addr("10.0.0.10")}}},
				Egress: []plan.EgressRule{{FQDN: "example.org", Service: &https}},
			},
			{Name: "back", CIDR: prefix("10.0.1.0/24"), Mode: plan.Isolated, Pcap: &plan.Pcap{Snaplen: 256}},
		},
		Guests: []plan.Guest{
			{
				Name: "web", Hostname: "web", Role: plan.Host, Image: "example.org/web:1", CPUs: 2, MemoryMB: 512, DiskGB: 10,
				Interfaces: []plan.Interface{{Network: "front", IP: addr("10.0.0.10"), MAC: "52:54:00:00:00:01"}},
				Routes:     []plan.Route{{To: prefix("0.0.0.0/0"), Via: addr("10.0.0.1")}},
				Hardware:   &plan.Hardware{Firmware: "bios", Machine: "pc", NICModel: "e1000", Disks: []plan.Disk{{SizeGB: 5, Bus: "ide"}}},
				Recipes:    []plan.Recipe{{Name: "shop.web", Vars: map[string]string{"port": "443"}}},
				Activities: []plan.Activity{{Script: "jobs/restock.sh", Schedule: "@boot"}},
			},
			{
				Name: "gw", Hostname: "gw", Role: plan.Router, Image: "router", CPUs: 1, MemoryMB: 128, DiskGB: 1,
				Interfaces: []plan.Interface{
					{Network: "front", IP: addr("10.0.0.2"), MAC: "52:54:00:00:00:02"},
					{Network: "back", IP: addr("10.0.1.1"), MAC: "52:54:00:00:00:03"},
				},
				Routes: []plan.Route{{To: prefix("10.9.0.0/16"), Via: addr("10.0.1.2")}},
				ACL: &plan.ACL{Rules: []plan.Rule{{
					From:     plan.Endpoint{Name: "front", Interface: "eth0"},
					To:       plan.Endpoint{Prefixes: []netip.Prefix{prefix("10.0.1.0/28")}},
					Action:   plan.Allow,
					Services: []plan.Service{https, {Protocol: plan.UDP, FirstPort: 1, LastPort: 9}, {Protocol: plan.ICMP}},
				}}},
			},
		},
	}
}

func TestPlanSurvivesJSON(t *testing.T) {
	p := sample()
	sent, err := json.Marshal(p)
	if err != nil {
		t.Fatal(err)
	}
	var received plan.Plan
	if err := json.Unmarshal(sent, &received); err != nil {
		t.Fatal(err)
	}
	if !reflect.DeepEqual(p, &received) || p.Hash() != received.Hash() {
		t.Errorf("sent %+v\nreceived %+v", p, received)
	}
	received.Guest("gw").ACL.Rules[0].Services[0].LastPort++
	if p.Hash() == received.Hash() {
		t.Error("a changed rule leaves the hash unchanged")
	}
}

func TestLookUps(t *testing.T) {
	p := sample()
	if p.Guest("gw") != &p.Guests[1] || p.Segment("back") != &p.Segments[1] || p.Guest("back") != nil || p.Segment("gw") != nil {
		t.Error("a look-up gives the wrong thing")
	}
	if got, want := p.Resources(), (plan.Resources{CPUs: 3, MemoryMB: 640, DiskGB: 16}); got != want {
		t.Errorf("needs %+v, want %+v", got, want)
	}
}

func TestLeaseRouterFallsBackToThePlatform(t *testing.T) {
	s := plan.Segment{Platform: addr("10.0.0.1")}
	if got := s.LeaseRouter(); got != s.Platform {
		t.Errorf("with no gateway: %s", got)
	}
	s.Gateway = addr("10.0.0.2")
	if got := s.LeaseRouter(); got != s.Gateway {
		t.Errorf("with a gateway: %s", got)
	}
}

func TestText(t *testing.T) {
	p := sample()
	p.Refusals = []plan.Refusal{{Path: "hosts[0].hardware", Feature: "custom hardware", Message: "not supported"}}
	golden.Assert(t, p.Text(), "sample.txt")
}

func TestCheck(t *testing.T) {
	if err := sample().Check(); err != nil {
		t.Fatal(err)
	}
	var (
		p       *plan.Plan
		front   *plan.Segment
		web, gw *plan.Guest
		rule    *plan.Rule
	)
	for want, spoil := range map[string]func(){
		`range: name "../x"`:              func() { p.Name = "../x" },
		`foothold "nobody"`:               func() { p.Foothold = "nobody" },
		"both open and a list":            func() { p.FootholdEgress.Open = true },
		"minimum above its maximum":       func() { p.Draws = []plan.Draw{{Min: 2, Max: 1}} },
		"segments: 1025":                  func() { p.Segments = make([]plan.Segment, plan.MaxSegments+1) },
		`name "a b"`:                      func() { front.Name = "a b" },
		`"front": the name is used twice`: func() { p.Segments[1].Name = "front" },
		`CIDR "10.0.0.1/24"`:              func() { front.CIDR = prefix("10.0.0.1/24") },
		`CIDR "fd00::/64"`:                func() { front.CIDR = prefix("fd00::/64") },
		`mode "bridged"`:                  func() { front.Mode = "bridged" },
		"egress rules need mode nat":      func() { front.Mode = plan.Isolated },
		`address "invalid IP"`:            func() { front.Platform = netip.Addr{} },
		`gateway "10.0.1.1"`:              func() { front.Gateway = addr("10.0.1.1") },
		`record "a\nb"`:                   func() { front.DNS.Records[0].Name = "a\nb" },
		`egress target "a; flush"`:        func() { front.Egress[0].FQDN = "a; flush" },
		"needs a service":                 func() { front.Egress[0].Service = nil },
		"snaplen: -1":                     func() { p.Segments[1].Pcap.Snaplen = -1 },
		`name "gw,file=x"`:                func() { gw.Name = "gw,file=x" },
		`"web": the name is used twice`:   func() { gw.Name = "web" },
		`hostname "web\n"`:                func() { web.Hostname = "web\n" },
		`role "admin"`:                    func() { web.Role = "admin" },
		`image "/etc/shadow"`:             func() { web.Image = "/etc/shadow" },
		`image "a/../b"`:                  func() { web.Image = "a/../b" },
		`image ""`:                        func() { web.Image = "" },
		"CPUs: 0":                         func() { web.CPUs = 0 },
		"memory in MiB: 4194305":          func() { web.MemoryMB = plan.MaxMemoryMB + 1 },
		"disk in GiB: -1":                 func() { web.DiskGB = -1 },
		`network "side"`:                  func() { web.Interfaces[0].Network = "side" },
		"overlaps":                        func() { p.Segments[1].CIDR = prefix("10.0.0.0/16") },
		`"10.0.1.10" is outside`:          func() { web.Interfaces[0].IP = addr("10.0.1.10") },
		`"10.0.0.1" is used twice`:        func() { web.Interfaces[0].IP = front.Platform },
		`MAC "52:54:00:00:00:01,x=y"`:     func() { web.Interfaces[0].MAC += ",x=y" },
		`next hop "10.0.1.1"`:             func() { web.Routes[0].Via = addr("10.0.1.1") },
		`resolver "fe80::1%x"`:            func() { web.Resolvers = []netip.Addr{addr("fe80::1%x")} },
		`search domain "a\nb"`:            func() { web.Search = []string{"a\nb"} },
		"only a router":                   func() { web.ACL = gw.ACL },
		`action "jump"`:                   func() { rule.Action = "jump" },
		`no interface "eth2"`:             func() { rule.From.Interface = "eth2" },
		"either an interface or prefixes": func() { rule.To.Prefixes = nil },
		`protocol "sctp"`:                 func() { rule.Services[0].Protocol = "sctp" },
		"first port: 444":                 func() { rule.Services[0].FirstPort++ },
		`machine "pc,accel=tcg"`:          func() { web.Hardware.Machine += ",accel=tcg" },
		"both a size and an image":        func() { web.Hardware.Disks[0].Image = "data" },
		`recipe ".."`:                     func() { web.Recipes[0].Name = ".." },
		`recipe variable "a=b"`:           func() { web.Recipes[0].Vars["a=b"] = "" },
		`script "../x"`:                   func() { web.Activities[0].Script = "../x" },
	} {
		p = sample()
		front, web, gw = p.Segment("front"), p.Guest("web"), p.Guest("gw")
		rule = &gw.ACL.Rules[0]
		spoil()
		if err := p.Check(); !errors.Is(err, plan.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %s", err, want)
		}
	}
}
