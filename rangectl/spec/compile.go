// Package spec owns the range.yaml format: it reads a definition, reports what
// is wrong with it and where, and compiles it to a [plan.Plan].
// [CompileChallenges] does the same for the challenges.yaml beside it.
//
// [Compile] works in stages: parse, substitute variables, check structure, check
// cross-references, plan. A stage reports all its faults, and an error stops the
// later stages, so each may rely on what the earlier ones have established.
// The tagged types that start at definition describe the format once, for both
// the decoder and [Schema].
package spec

import (
	"cmp"

	"ranges/rangectl/plan"
)

// The images of guests that name none.
const (
	DefaultAttackBox = "attack"
	DefaultRouter    = "router"
)

// Options are the choices that a definition leaves to its deployment.
type Options struct {
	// AttackBox is the image of an attack box that names none. It defaults to [DefaultAttackBox].
	AttackBox string
}

// Compile turns a definition, in YAML or JSON, into a plan. The findings are in
// the order of the file. They are either all errors, and the plan is nil, or all
// warnings. A plan that is returned passes [plan.Plan.Check].
func Compile(source []byte, opts Options) (*plan.Plan, []Finding) {
	_, p, findings := compile(source, opts)
	return p, findings
}

func compile(source []byte, opts Options) (*topology, *plan.Plan, []Finding) {
	var (
		r    report
		root *node
		def  *definition
		top  *topology
		p    *plan.Plan
	)
	for _, stage := range []func(){
		func() { root = parse(&r, source, "a range has the keys range, networks, hosts and attacker") },
		func() { substitute(&r, root) },
		func() { def = decode(&r, root) },
		func() { top = link(&r, def) },
		func() { p = build(&r, top, cmp.Or(opts.AttackBox, DefaultAttackBox)) },
	} {
		if stage(); len(r.errors) > 0 {
			return nil, nil, inFileOrder(r.errors)
		}
	}
	return top, p, inFileOrder(r.warnings)
}
