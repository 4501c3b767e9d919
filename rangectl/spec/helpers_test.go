package spec_test

import (
	"strings"
	"testing"

	"ranges/rangectl/plan"
	"ranges/rangectl/spec"
)

// baseSections make a small valid range.
var baseSections = []string{
	"range: {name: test, description: A range.}",
	"networks: [{name: lab, cidr: 10.0.0.0/24, mode: isolated}, {name: back, cidr: 10.0.1.0/24, mode: isolated}]",
	"hosts: [{name: web, os: {type: linux}, image: debian, interfaces: [{network: lab}]}]",
	"attacker: {entry: external, interfaces: [{network: lab}]}",
}

// rangeWith completes some top-level sections with those of the base that they lack.
func rangeWith(sections ...string) string {
	source := strings.Join(sections, "\n") + "\n"
	for _, section := range baseSections {
		key, _, _ := strings.Cut(section, " ")
		if !strings.Contains("\n"+strings.ReplaceAll(source, marker, ""), "\n"+key) {
			source += section + "\n"
		}
	}
	return source
}

// hostWith is a hosts section whose one host has further keys.
func hostWith(keys string) string {
	return "hosts: [{name: web, os: {type: linux}, image: debian, interfaces: [{network: lab}], " + keys + "}]"
}

// networkWith is a networks section whose one network has further keys.
func networkWith(keys string) string {
	return "networks: [{name: lab, cidr: 10.0.0.0/24, " + keys + "}]"
}

// routerWith is a routers section whose one router joins the base's networks and has further keys.
func routerWith(keys string) string {
	return "routers: [{name: gw, interfaces: [{network: lab}, {network: back}], " + keys + "}]"
}

// fataler is what testing.T and rapid.T have in common.
type fataler interface {
	Helper()
	Fatalf(format string, args ...any)
}

func mustCompile(t fataler, source string) *plan.Plan {
	t.Helper()
	p, findings := spec.Compile([]byte(source), spec.Options{})
	if p == nil {
		t.Fatalf("does not compile: %+v\n%s", findings, source)
	}
	if err := p.Check(); err != nil {
		t.Fatalf("%v\n%s", err, source)
	}
	return p
}

func onlyFinding(t *testing.T, source string) spec.Finding {
	t.Helper()
	_, findings := spec.Compile([]byte(source), spec.Options{})
	if len(findings) != 1 {
		t.Fatalf("want one finding, got %+v", findings)
	}
	return findings[0]
}
