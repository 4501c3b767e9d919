package spec_test

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"
	"unicode"

	"github.com/google/go-cmp/cmp"
	"gotest.tools/v3/golden"

	"ranges/rangectl/plan"
	"ranges/rangectl/spec"
)

func everything(t fataler) string {
	t.Helper()
	source, err := os.ReadFile("testdata/everything.yaml")
	if err != nil {
		t.Fatalf("%v", err)
	}
	return string(source)
}

func indented(t *testing.T, value any) string {
	t.Helper()
	out, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		t.Fatal(err)
	}
	return string(out) + "\n"
}

func TestEveryKeyCompiles(t *testing.T) {
	p := mustCompile(t, everything(t))
	var refused strings.Builder
	for _, r := range p.Refusals {
		fmt.Fprintln(&refused, r)
	}
	golden.Assert(t, refused.String(), "everything.refused.txt")
	p.Refusals = nil
	golden.Assert(t, indented(t, p), "everything.plan.json")
}

func TestSchema(t *testing.T) {
	schema, err := spec.Schema()
	if err != nil {
		t.Fatal(err)
	}
	golden.Assert(t, string(schema), "schema.json")
}

func TestSpellingsOfOneRangeGiveOnePlan(t *testing.T) {
	const clean = `range:
  name: test
  description: A range.
networks:
  - {name: lab, cidr: 10.0.0.0/24, mode: isolated, dhcp: true}
  - {name: back, cidr: 10.0.1.0/24, mode: isolated}
routers:
  - name: gw
    interfaces: [{network: lab}, {network: back}]
    acl: [{from: lab, to: back, allow: [tcp/80]}]
hosts:
  - {name: a, os: {type: linux}, image: debian, interfaces: [{network: lab}], resources: {cpus: 2, memory_mb: 512}}
  - {name: b, os: {type: linux}, image: debian, interfaces: [{network: back, mac: "52:54:00:12:34:56"}], services: [{name: s, version: "5.10"}]}
attacker: {entry: external, host: a}
`
	with := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(clean) }
	want := indented(t, mustCompile(t, clean))
	for name, source := range map[string]string{
		"CRLF":               with("\n", "\r\n"),
		"BOM":                "\ufeff" + clean,
		"document markers":   "%YAML 1.1\n---\n" + clean + "...\n",
		"YAML 1.1 boolean":   with("dhcp: true", "dhcp: ON"),
		"boolean as string":  with("dhcp: true", `dhcp: "yes"`),
		"boolean as number":  with("dhcp: true", "dhcp: 1"),
		"lenient integers":   with("cpus: 2", `cpus: "2"`, "512", "512.0"),
		"YAML 1.1 integers":  with("cpus: 2", "cpus: 0b10", "512", "01_000"),
		"numbers as strings": with(`"5.10"`, "5.10", `"52:54:00:12:34:56"`, "52:54:00:12:34:56"),
		"empty keys":         with("host: a}", "host: a, image: ~}\nvariables:\ndefense: null"),
		"upper-case service": with("tcp/80", "TCP/80"),
		"dotted netmask":     with("/24", "/255.255.255.0"),
		"Python spellings":   with("range:", "meta:", "from:", "from_:"),
		"alias":              with("name: a, os:", "name: a, os: &os", "name: b, os: {type: linux}", "name: b, os: *os"),
		"merge key":          with("- {name: lab", "- &n {name: lab", "1.0/24, mode: isolated", "1.0/24, <<: *n, dhcp: no"),
		"merge list":         with("1.0/24, mode: isolated", "1.0/24, <<: [{mode: isolated}, {mode: nat, name: x}]"),
		"variables":          "variables: {n: {default: 2}, net: {default: '10.0'}}\n" + with("cpus: 2", "cpus: ' {{ n }} '", "10.0.1.0/24", "'{{net}}.1.0/24'"),
		"JSON": `{"meta":{"name":"test","description":"\ud83d\ude00 \\ud83d \/"},
	"networks":[{"name":"lab","cidr":"10.0.0.0/24","mode":"isolated","dhcp":true,"dns":null},{"name":"back","cidr":"10.0.1.0/24","mode":"isolated"}],
	"routers":[{"name":"gw","interfaces":[{"network":"lab"},{"network":"back"}],"acl":[{"from_":"lab","to":"back","allow":["tcp/80"],"deny":null}]}],
	"hosts":[{"name":"a","os":{"type":"linux"},"image":"debian","interfaces":[{"network":"lab"}],"resources":{"cpus":2,"memory_mb":512}},
	{"name":"b","os":{"type":"linux"},"image":"debian","interfaces":[{"network":"back","mac":"52:54:00:12:34:56"}],"services":[{"name":"s","version":"5.10"}]}],
	"attacker":{"entry":"external","host":"a","name":"attacker","interfaces":[],"provisioning":[],"egress":"none"}}`,
	} {
		t.Run(name, func(t *testing.T) {
			if source == clean {
				t.Fatal("the spelling is the clean one")
			}
			if diff := cmp.Diff(want, indented(t, mustCompile(t, source))); diff != "" {
				t.Errorf("plan (-clean +got):\n%s", diff)
			}
		})
	}
}

func TestKeysThatAskForNothingAreNotRefused(t *testing.T) {
	p := mustCompile(t, rangeWith(
		"routers: []", "defense: {tier: D0}", "variables: {v: {default: 1}}", networkWith("mode: isolated, dhcp: off"),
		hostWith("opaque: no, provisioning: [], roles: [web], users: [{name: a}], defense: {firewall: on}"),
		"attacker: {entry: external, host: web, egress: none}"))
	if len(p.Refusals) != 0 {
		t.Errorf("refused %v", p.Refusals)
	}
}

func TestImages(t *testing.T) {
	source := []byte(rangeWith(routerWith("")))
	for opts, want := range map[spec.Options]string{{}: "attack", {AttackBox: "kali"}: "kali"} {
		p, _ := spec.Compile(source, opts)
		if box, router := p.Guest("attacker").Image, p.Guest("gw").Image; box != want || router != "router" {
			t.Errorf("with %+v the attack box is %q and the router %q", opts, box, router)
		}
	}
	p := mustCompile(t, rangeWith("attacker: {entry: external, image: ../../etc/shadow, interfaces: [{network: lab}]}"))
	if p.Guest("attacker").Image != "" || len(p.Refusals) != 1 || p.Refusals[0].Path != "attacker.image" {
		t.Errorf("a path as an image gives %+v", p)
	}
}

func FuzzCompile(f *testing.F) {
	f.Add(everything(f))
	f.Add(rangeWith(routerWith("acl: [{from: web, to: back, allow: [tcp/1-2]}]")))
	f.Add(rangeWith("variables: {v: &v {default: 1}, w: {<<: *v}}", hostWith("hostname: 'a{{v}}'")))
	f.Fuzz(func(t *testing.T, source string) {
		p, findings := spec.Compile([]byte(source), spec.Options{})
		if p == nil && len(findings) == 0 {
			t.Fatal("neither a plan nor a finding")
		}
		for _, finding := range findings {
			printed := finding.Path + finding.Message + finding.Hint
			if finding.Line < 1 || finding.Col < 1 || strings.ContainsFunc(printed, unicode.IsControl) || (p == nil) != (finding.Severity == spec.Error) {
				t.Fatalf("bad finding %#v", finding)
			}
		}
		if p == nil {
			return
		}
		var sent plan.Plan
		if err := json.Unmarshal([]byte(indented(t, p)), &sent); err != nil {
			t.Fatal(err)
		}
		if err := sent.Check(); err != nil || sent.Hash() != p.Hash() {
			t.Fatalf("after a trip through JSON: Check gives %v; hashes are %s and %s", err, p.Hash(), sent.Hash())
		}
	})
}

func BenchmarkCompile(b *testing.B) {
	for _, hosts := range []int{100, 1000, 8000} {
		var section strings.Builder
		section.WriteString("hosts:")
		for i := range hosts {
			fmt.Fprintf(&section, "\n  - name: host-%d\n    os: {type: linux}\n    image: debian-12\n"+
				"    resources: {cpus: 1, memory_mb: 256}\n    interfaces: [{network: lab}]", i)
		}
		source := rangeWith("networks: [{name: lab, cidr: 10.0.0.0/16, mode: isolated}]", section.String())
		b.Run(fmt.Sprintf("hosts=%d", hosts), func(b *testing.B) {
			for b.Loop() {
				mustCompile(b, source)
			}
		})
	}
}

func TestOnlyProseRunsOnPastAComma(t *testing.T) {
	const rest = `
networks: [{name: net, cidr: 10.0.0.0/24, mode: isolated}]
hosts: [{name: web, os: {type: linux}, image: x, interfaces: [{network: net}]}]
attacker: {entry: external, host: web}`
	for identity, valid := range map[string]bool{
		"{name: a, description: One, two, three.}":  true,
		"{description: One, two, name: a}":          true,
		"{description: One, name: a, two}":          false,
		"{name: a, description: One, two: three}":   false,
		"\n  name: a\n  description: One\n  titel:": false,
	} {
		if p, findings := spec.Compile([]byte("range: "+identity+rest), spec.Options{}); (p != nil) != valid {
			t.Errorf("%s: %v", identity, findings)
		}
	}
}
