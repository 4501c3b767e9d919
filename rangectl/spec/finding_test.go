package spec_test

import (
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"

	"ranges/rangectl/spec"
)

// marker stands in a test's source just before each place that a finding must point at.
const marker = "»"

// findingCase is a source with markers, and the code and path expected at each, separated by "; ".
type findingCase struct{ source, want string }

func runFindingCases(t *testing.T, severity spec.Severity, complete bool, cases []findingCase) {
	t.Helper()
	for _, c := range cases {
		t.Run(c.want, func(t *testing.T) {
			if complete {
				c.source = rangeWith(c.source)
			}
			pieces := strings.Split(c.source, marker)
			var want, got []string
			for i, finding := range strings.Split(c.want, "; ") {
				lines := strings.Split(strings.Join(pieces[:i+1], ""), "\n")
				want = append(want, fmt.Sprintf("%d:%d %s %s", len(lines), utf8.RuneCountInString(lines[len(lines)-1])+1, severity, finding))
			}
			p, findings := spec.Compile([]byte(strings.Join(pieces, "")), spec.Options{})
			for _, f := range findings {
				got = append(got, strings.TrimSpace(fmt.Sprintf("%d:%d %s %s %s", f.Line, f.Col, f.Severity, f.Code, f.Path)))
				if f.Message == "" || f.Hint == "" {
					t.Errorf("%+v lacks a message or a hint", f)
				}
			}
			if diff := cmp.Diff(want, got); diff != "" {
				t.Errorf("findings (-want +got):\n%s", diff)
			}
			if (p == nil) != (severity == spec.Error) {
				t.Errorf("plan is %v with findings of severity %s", p, severity)
			}
		})
	}
}

func TestParseErrors(t *testing.T) {
	runFindingCases(t, spec.Error, false, []findingCase{
		{"range:\n  name: a\n  description: b»: c\n", "yaml-syntax"},
		{"range:\n  name: »*nowhere\n", "yaml-syntax"},
		{"range:\n  name: é»\xff\n", "yaml-syntax"},
		{"range: {}\n»---\nrange: {}\n", "yaml-syntax"},
		{"range: »!secret x\n", "yaml-syntax range"},
		{"range: {<<: »word}\n", "yaml-syntax"},
		{"range: »{{unquoted}}\n", "yaml-syntax"},
		{"»", "not-a-mapping"},
		{"»- a\n- b\n", "not-a-mapping"},
		{"range:\n  name: a\n  »name: b\n", "duplicate-key range.name"},
		{"range: &r [»*r]\n", "limit-exceeded"},
		{"range: " + strings.Repeat("[", 63) + "»[" + strings.Repeat("]", 64), "limit-exceeded"},
		{"»#" + strings.Repeat(" ", spec.MaxFileBytes), "limit-exceeded"},
	})
}

func TestExpansionIsBounded(t *testing.T) {
	laughs := "a0: &a0 [x, x, x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 20; i++ {
		laughs += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 10))
	}
	long := strings.Repeat("x", 100_000)
	for name, source := range map[string]string{
		"aliases of aliases":      laughs,
		"aliases of a long text":  "a: &a " + long + "\nb: [" + strings.Repeat("*a, ", 1000) + "]",
		"references to long text": "variables: {v: {default: " + long + "}}\nb: '" + strings.Repeat("{{v}}", 1000) + "'",
		"unclosed brackets":       strings.Repeat("[", 100_000),
	} {
		if f := onlyFinding(t, source); f.Code != "limit-exceeded" {
			t.Errorf("%s: got %+v", name, f)
		}
	}
}

func TestStructureErrors(t *testing.T) {
	variable := func(keys string) string { return "variables: {v: {" + keys + "}}" }
	egress := func(entry string) string { return networkWith("mode: nat, egress: {allow: [»'" + entry + "']}") }
	allow := func(service string) string {
		return routerWith("acl: [{from: lab, to: back, allow: [»" + service + "]}]")
	}
	runFindingCases(t, spec.Error, true, []findingCase{
		{hostWith("hostname: »'{{nobody}}'"), "undeclared-variable hosts[0].hostname"},
		{variable("type: text") + "\n" + hostWith("hostname: »'{{v}}'"), "undeclared-variable hosts[0].hostname"},
		{hostWith("»hostnme: x"), "unknown-key hosts[0].hostnme"},
		{"»range:\n  name: a", "missing-field range.description"},
		{"»range:\n  name: a\n  description:", "missing-field range.description"},
		{"range: {name: a, description: b}\n»meta: {name: a, description: b}", "duplicate-key meta"},
		{"»goals: []", "deferred-section goals"},
		{hostWith("»count: 3"), "deferred-section hosts[0].count"},
		{networkWith("mode: isolated, »ingress: []"), "deferred-section networks[0].ingress"},
		{"networks: [{name: lab, cidr: »10.0.0.0/33, mode: isolated}]", "invalid-cidr networks[0].cidr"},
		{"networks: [{name: lab, cidr: »10.0.0.1/24, mode: isolated}]", "invalid-cidr networks[0].cidr"},
		{"networks: [{name: lab, cidr: »10.0.0.0/255.0.255.0, mode: isolated}]", "invalid-cidr networks[0].cidr"},
		{"attacker: {entry: external, interfaces: [{network: lab, ip: »10.0.0.256}]}", "invalid-ip attacker.interfaces[0].ip"},
		{networkWith("mode: »bridged"), "invalid-value networks[0].mode"},
		{"attacker: {entry: external, host: web, egress: »all}", "invalid-value attacker.egress"},
		{"range: {name: a, description: b, schema_version: »'0.9'}", "invalid-schema-version range.schema_version"},
		{"»hosts: []", "invalid-type hosts"},
		{"hosts: [»web]", "invalid-type hosts[0]"},
		{hostWith("hostname: »no"), "invalid-type hosts[0].hostname"},
		{hostWith("opaque: »maybe"), "invalid-type hosts[0].opaque"},
		{hostWith("resources: {cpus: »1.5, memory_mb: »63}"), "invalid-type hosts[0].resources.cpus; invalid-type hosts[0].resources.memory_mb"},
		{hostWith("services: [{name: s, port: »65536}]"), "invalid-type hosts[0].services[0].port"},
		{hostWith("hardware: {disks: [»{size_gb: 1, source: x}]}"), "invalid-type hosts[0].hardware.disks[0]"},
		{hostWith("resources: {cpus: »9999, memory_mb: 64}"), "limit-exceeded hosts[0].resources.cpus"},
		{routerWith("acl: [»{from: lab, to: back}]"), "invalid-deny-rule routers[0].acl[0]"},
		{routerWith("acl: [»{from: lab, to: back, allow: [], deny: []}]"), "invalid-deny-rule routers[0].acl[0]"},
		{allow("tcp/0"), "invalid-allow-entry routers[0].acl[0].allow[0]"},
		{allow("tcp/90-80"), "invalid-allow-entry routers[0].acl[0].allow[0]"},
		{allow("sctp/80"), "invalid-allow-entry routers[0].acl[0].allow[0]"},
		{allow("icmp/8"), "invalid-icmp-rule routers[0].acl[0].allow[0]"},
		{egress("192.0.2.1:icmp/8"), "invalid-icmp-rule networks[0].egress.allow[0]"},
		{egress("192.0.2.1:443"), "invalid-egress-entry networks[0].egress.allow[0]"},
		{egress("192.0.2.300:tcp/443"), "invalid-egress-entry networks[0].egress.allow[0]"},
		{egress("example.org"), "invalid-egress-entry networks[0].egress.allow[0]"},
		{networkWith("mode: routed, »egress: {allow: []}"), "egress-requires-nat networks[0].egress"},
		{"attacker: {entry: external, host: web, »image: x}", "attacker-foothold-conflict attacker.image"},
		{"»attacker: {entry: external, interfaces: []}", "attacker-no-foothold attacker"},
		{hostWith(`scheduled_activity: [{script: »'a\..\b'}]`), "invalid-scheduled-activity hosts[0].scheduled_activity[0].script"},
		{hostWith("scheduled_activity: [{script: »/bin/sh}]"), "invalid-scheduled-activity hosts[0].scheduled_activity[0].script"},
		{hostWith("scheduled_activity: [{script: a, schedule: »every 05m}]"), "invalid-scheduled-activity hosts[0].scheduled_activity[0].schedule"},
		{variable("type: port, default: »'80'"), "invalid-variable variables.v.default"},
		{"variables: {»v: {type: choice, default: a}}", "invalid-variable variables.v.choices"},
		{variable("type: choice, choices: [a], default: »b"), "invalid-variable variables.v.default"},
		{variable("default: 1, min: »5, max: 4"), "invalid-variable variables.v.min"},
		{variable("type: text, default: a, draw: »boot"), "invalid-variable variables.v.draw"},
		{variable("type: int, default: 1, min: 0, draw: »boot"), "invalid-variable variables.v.draw"},
		{variable("type: port, default: 65535, min: 65535, draw: »boot"), "invalid-variable variables.v.draw"},
		{variable("type: choice, choices: [a, a], default: a, draw: »boot"), "invalid-variable variables.v.draw"},
		// All of a stage's faults come together, and the later stage's unknown network does not.
		{
			"networks: [{name: lab, cidr: »x, mode: isolated}]\nhosts:\n- »{name: web, os: {type: linux}, »imge: a, interfaces: [{network: nowhere}]}",
			"invalid-cidr networks[0].cidr; missing-field hosts[0].image; unknown-key hosts[0].imge",
		},
	})
}

func TestCrossReferenceErrors(t *testing.T) {
	nics := func(list string) string { return "attacker: {entry: external, interfaces: [" + list + "]}" }
	dns := func(keys string) string { return networkWith("mode: isolated, dns: {" + keys + "}") }
	const twoRouters = "routers: [{name: a, interfaces: &i [{network: lab}, {network: back}]}, {name: b, interfaces: *i}]"
	const threeNetworks = "networks: [{name: lab, cidr: 10.0.0.0/24, mode: isolated}, {name: back, cidr: 10.0.1.0/24, mode: isolated}, {name: far, cidr: 10.0.2.0/24, mode: isolated}]\n"
	opaque := func(keys string) string {
		return "hosts: [{name: web, image: a, interfaces: [{network: lab, ip: 10.0.0.5}], " + keys + "}]"
	}
	runFindingCases(t, spec.Error, true, []findingCase{
		{"range: {name: »a.b, description: c}", "invalid-name range.name"},
		{"attacker: {entry: external, name: »Kali, interfaces: [{network: lab}]}", "invalid-name attacker.name"},
		{hostWith("provisioning: [{recipe: »../x, vars: {»'a=b': 1}}]"), `invalid-name hosts[0].provisioning[0].recipe; invalid-name hosts[0].provisioning[0].vars["a=b"]`},
		{dns("records: [{name: »a b, ip: 10.0.0.9}]"), "invalid-name networks[0].dns.records[0].name"},
		{networkWith("mode: isolated}, {name: »lab, cidr: 10.9.0.0/24, mode: isolated"), "duplicate-network-name networks[1].name"},
		{"attacker: {entry: external, name: »web, interfaces: [{network: lab}]}", "duplicate-guest-name attacker.name"},
		{"attacker: {entry: external, name: »back, interfaces: [{network: lab}]}", "name-collision attacker.name"},
		{"networks: [{name: lab, cidr: »'fd00::/64', mode: isolated}]", "ipv6-not-realized networks[0].cidr"},
		{nics("{network: lab, ip: »'::ffff:10.0.0.5'}"), "ipv6-not-realized attacker.interfaces[0].ip"},
		{networkWith("mode: nat, egress: {allow: [»'fd00::/64', »'fd00::1:tcp/80']}"), "ipv6-not-realized networks[0].egress.allow[0]; ipv6-not-realized networks[0].egress.allow[1]"},
		{routerWith("acl: [{from: »'::/0', to: back, allow: []}]"), "ipv6-not-realized routers[0].acl[0].from"},
		{nics("{network: »lba}"), "undeclared-network attacker.interfaces[0].network"},
		{nics("{network: lab}, {network: »lab}"), "duplicate-attachment attacker.interfaces[1].network"},
		{networkWith("mode: isolated}, {name: wide, cidr: 10.0.0.0/16, mode: isolated") + "\n" + nics("{network: lab}, {network: »wide}"), "overlapping-subnets attacker.interfaces[1].network"},
		{nics("{network: lab, ip: »10.0.1.5}"), "ip-outside-subnet attacker.interfaces[0].ip"},
		{opaque("os: {type: linux}") + "\n" + nics("{network: lab, ip: »10.0.0.5}"), "duplicate-ip attacker.interfaces[0].ip"},
		{nics("{network: lab, ip: »10.0.0.0}, {network: back, ip: »10.0.1.255}"), "reserved-ip attacker.interfaces[0].ip; reserved-ip attacker.interfaces[1].ip"},
		{nics("{network: lab, mac: »02-00-00-00-00-01}"), "mac-malformed attacker.interfaces[0].mac"},
		{nics("{network: lab, mac: '02:00:00:00:00:0a'}, {network: back, mac: »'02:00:00:00:00:0A'}"), "duplicate-mac attacker.interfaces[1].mac"},
		{"networks: [»{name: lab, cidr: 10.0.0.0/24, mode: isolated}, {name: back, cidr: 10.0.1.0/24, mode: isolated, gateway: b}]\n" + twoRouters, "ambiguous-gateway networks[0]"},
		{networkWith("mode: isolated, gateway: »web"), "undeclared-gateway networks[0].gateway"},
		{routerWith("routes: [{to: 10.5.0.0/16, via: »10.0.2.1}]"), "unreachable-route routers[0].routes[0].via"},
		{routerWith("acl: [{from: »wbe, to: »10.0.1.1/24, allow: []}]"), "acl-endpoint-unknown routers[0].acl[0].from; acl-endpoint-unknown routers[0].acl[0].to"},
		{threeNetworks + routerWith("routes: [{to: 10.0.2.0/25, via: 10.0.1.2}], acl: [{from: lab, to: »far, allow: []}]"), "acl-unattached-network routers[0].acl[0].to"},
		{threeNetworks + routerWith("acl: [{from: »attacker, to: lab, allow: []}]") + "\n" + nics("{network: far}"), "acl-unattached-network routers[0].acl[0].from"},
		{routerWith("acl: [»{from: lab, to: lab, allow: []}]"), "acl-same-segment routers[0].acl[0]"},
		{networkWith("mode: nat, »egress: {allow: []}}, {name: back, cidr: 10.0.1.0/24, mode: isolated") + "\n" + routerWith(""), "egress-with-router-not-realized networks[0].egress"},
		{routerWith("") + "\nattacker: {entry: external, host: »gw}", "undeclared-attacker-host attacker.host"},
		{"attacker: {entry: external, host: web, egress: »open}", "attacker-egress-requires-nat attacker.egress"},
		{dns("records: [{name: »db}]"), "dns-record-unresolvable networks[0].dns.records[0].name"},
		{dns("authoritative: [»db]"), "dns-undeclared-guest networks[0].dns.authoritative[0]"},
		{networkWith("mode: isolated}, {name: back, cidr: 10.0.1.0/24, mode: isolated, dns: {authoritative: [»web]}"), "dns-unattached-guest networks[1].dns.authoritative[0]"},
		{hostWith("services: [{name: a}, {name: »a}]"), "duplicate-service-name hosts[0].services[1].name"},
		{hostWith("vulnerabilities: [{id: a, description: b, service: »c}]"), "vulnerability-undeclared-service hosts[0].vulnerabilities[0].service"},
		{"defense: {tier: D2, telemetry: [{source: »db, collector: c, sink: elsewhere}]}", "telemetry-undeclared-guest defense.telemetry[0].source"},
		{"active_directory: {forest: f, domains: [{name: a, netbios: A, dc: »attacker, parent: »b}]}", "ad-undeclared-dc active_directory.domains[0].dc; ad-undeclared-parent active_directory.domains[0].parent"},
		{"variables: {a: {default: '{{b}}'}, b: {default: x}}\n" + hostWith("fqdn: »'{{a}}'"), "unresolved-variable-reference hosts[0].fqdn"},
		{hostWith("hardware: {firmware: »uefi-secure, machine: pc}"), "hardware-secure-requires-q35 hosts[0].hardware.firmware"},
		{hostWith("hardware: {disks: [{size_gb: 1, bus: »ide}]}"), "hardware-ide-requires-pc hosts[0].hardware.disks[0].bus"},
		{hostWith("hardware: {machine: pc, disks: [&d {size_gb: 1, bus: ide}, *d, *d, *d, »*d]}"), "hardware-disks-exceeded hosts[0].hardware.disks[4]"},
		{opaque("os: {type: linux}, opaque: true, users: [{name: a}], »roles: [x]"), "opaque-content-not-supported hosts[0].roles"},
		{"routers: [»{name: gw, opaque: true, interfaces: [{network: lab, ip: 10.0.0.1}, »{network: back}]}]", "opaque-image-required routers[0].image; opaque-ip-required routers[0].interfaces[1].ip"},
		{opaque("os: {type: windows}, opaque: »true"), "opaque-windows-not-supported hosts[0].opaque"},
		{opaque("os: {type: linux}, opaque: true") + "\nattacker: {entry: external, host: »web}", "opaque-foothold-not-supported attacker.host"},
		{hostWith("readiness: »process"), "readiness-requires-opaque hosts[0].readiness"},
		{"attacker: {entry: external, »interfaces: [" + strings.Repeat("{network: lab}, ", 65) + "]}", "limit-exceeded attacker.interfaces"},
	})
}

func windowsHost(keys string) string {
	return "hosts: [{name: web, image: a, interfaces: [{network: lab}], " + keys + "}]"
}

func TestPlanningErrors(t *testing.T) {
	runFindingCases(t, spec.Error, true, []findingCase{
		{"networks: [{name: lab, cidr: »10.0.0.0/30, mode: nat}]", "subnet-exhausted networks[0].cidr"},
		{"networks: [{name: lab, cidr: »10.0.0.0/31, mode: isolated}]", "subnet-exhausted networks[0].cidr"},
		{hostWith("hostname: »WEB"), "hostname-empty hosts[0].hostname"},
		{hostWith("hostname: a_b") + "\nattacker: {entry: external, name: »a.b, interfaces: [{network: lab}]}", "hostname-collision attacker.name"},
		{hostWith("hostname: »" + strings.Repeat("a", 65)), "invalid-name hosts[0].hostname"},
		{"routers: [»{name: gw, interfaces: [{network: lab}, {network: back}], provisioning: [{recipe: a}]}]", "router-image-required routers[0].image"},
		{"»attacker: {entry: external, interfaces: [{network: lab}], provisioning: [{recipe: a}]}", "attacker-image-required attacker.image"},
		{routerWith("os: {type: »windows}"), "windows-render-not-supported routers[0].os.type"},
		{windowsHost("os: {type: windows}") + "\nattacker: {entry: external, host: »web}", "windows-foothold-not-supported attacker.host"},
		{"hosts: [{name: web, image: a, os: {type: windows}, services: [{name: a}], interfaces: [»{network: lab}]}]", "windows-ip-required hosts[0].interfaces[0].ip"},
		{windowsHost("os: {type: windows, version: 11}, »hardware: {tpm: true}"), "windows11-hardware-required hosts[0].hardware"},
		{windowsHost("os: {type: windows}, »hardware: {nic_model: e1000}"), "hardware-windows-not-supported hosts[0].hardware"},
	})
}

func TestWarnings(t *testing.T) {
	runFindingCases(t, spec.Warning, true, []findingCase{
		{hostWith("fqdn: »web.corp.local"), "dot-local-zone hosts[0].fqdn"},
		{networkWith("mode: isolated, dns: {records: [{name: »a.local, ip: 10.0.0.9}]}"), "dot-local-zone networks[0].dns.records[0].name"},
		{
			networkWith("mode: isolated, dns: {nameservers: [9.9.9.9, 192.0.2.1, »203.0.113.1]}}, {name: doc, cidr: 192.0.2.0/24, mode: isolated"),
			"dns-nameserver-unanswerable networks[0].dns.nameservers[2]",
		},
		{networkWith("mode: isolated, dhcp: on") + "\nhosts: [{name: w, image: a, os: {type: windows}, »interfaces: [{network: lab}]}]", "windows-dhcp-static hosts[0].interfaces"},
		{"defense: {tier: D2, telemetry: [{source: web, collector: c, sink: »elsewhere}]}", "telemetry-undeclared-guest defense.telemetry[0].sink"},
		{hostWith("vmm: »cloud-hypervisor"), "vmm-ignored hosts[0].vmm"},
		{
			"range: {name: flat, description: a}\nhosts: [{name: w, image: a, os: {type: linux}, interfaces: [{network: lab, mac: '52:54:00:66:06:7a'}]}]\n" +
				"attacker: {entry: external, interfaces: [»{network: lab}]}",
			"duplicate-mac attacker.interfaces[0]",
		},
	})
}

func TestHints(t *testing.T) {
	for section, want := range map[string]string{
		hostWith("hostnme: x"):                                    `did you mean "hostname"?`,
		"range:\n\tname: a":                                       `check the brackets, quotes and spaces here and on the line above; this line is "\tname: a"`,
		networkWith("mode: NAT"):                                  `did you mean "nat"?`,
		networkWith("mode: bridged"):                              `expected one of "isolated", "nat", "routed"`,
		"attacker: {entry: external, host: wbe}":                  `did you mean "web"?`,
		routerWith("acl: [{from: lab, to: bakc, allow: [icmp]}]"): `did you mean "back"?`,
		"networks: [{name: lab, cidr: 10.0.0.7/24, mode: nat}]":   "the host bits must be zero: did you mean 10.0.0.0/24?",
	} {
		if got := onlyFinding(t, rangeWith(section)).Hint; got != want {
			t.Errorf("%s: hint %q, want %q", section, got, want)
		}
	}
}

func TestFormatQuotesTextFromTheFile(t *testing.T) {
	got := onlyFinding(t, rangeWith(`"\e[2Jhosts": 1`)).Format("range.yaml")
	want := `range.yaml:1:1: error: ["\x1b[2Jhosts"]: unknown key "\x1b[2Jhosts" [unknown-key]` + "\n  hint: expected one of "
	if !strings.HasPrefix(got, want) {
		t.Errorf("got  %q\nwant %q...", got, want)
	}
}
