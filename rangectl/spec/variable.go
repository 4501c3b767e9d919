package spec

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"ranges/rangectl/plan"
)

const referenceForm = `\{\{\s*([A-Za-z0-9_]+)\s*\}\}`

var reference = regexp.MustCompile(referenceForm)

// substitution replaces each {{name}} by that variable's default, in one pass.
type substitution struct {
	*report
	defaults map[string]*node
	// inserted counts bytes, because references multiply text just as aliases do.
	inserted int
}

func substitute(r *report, root *node) {
	s := substitution{report: r, defaults: map[string]*node{}}
	variables := root.get("variables")
	for _, v := range variables.children {
		if variables.kind == mapping && v.has("default") {
			s.defaults[v.key] = v.get("default")
		}
	}
	for _, section := range root.children {
		if section != variables {
			s.walk(section)
		}
	}
}

func (s *substitution) walk(n *node) {
	for _, child := range n.children {
		s.walk(child)
	}
	if n.kind != text || !strings.Contains(n.text, "{{") {
		return
	}
	original := n.text
	n.text = reference.ReplaceAllStringFunc(original, func(ref string) string { return s.spliced(n, ref) })
	if ref := strings.TrimSpace(original); ref == reference.FindString(ref) {
		if value := s.defaults[referencedName(ref)]; value != nil && value.isScalar() {
			n.kind, n.text = value.kind, value.text
		}
	}
	for _, ref := range reference.FindAllString(n.text, -1) {
		if s.defaults[referencedName(ref)] != nil {
			s.postponef(n, "unresolved-variable-reference", "%s remains after substitution", quote(ref)).
				hint("a variable's default cannot refer to another variable")
			break
		}
	}
}

func referencedName(ref string) string { return strings.TrimSpace(strings.Trim(ref, "{}")) }

// spliced returns the text that takes the place of one reference in n.
func (s *substitution) spliced(n *node, ref string) string {
	name := referencedName(ref)
	value := s.defaults[name]
	switch {
	case value == nil:
		s.errorf(n, "undeclared-variable", "no variable %s with a default is declared", quote(name)).
			hint(s.suggest(name, maps.Keys(s.defaults)))
		return ""
	case s.inserted > maxTextBytes:
		return ""
	}
	if s.inserted += len(value.text); s.inserted > maxTextBytes {
		s.errorf(n, "limit-exceeded", "variables expand to too much text").
			hint(fmt.Sprintf("the limit is %d MiB", maxTextBytes>>20))
	}
	return spelling(value)
}

// spelling gives a variable's default as a reference to it would.
func spelling(value *node) string {
	if value.kind != boolean {
		return value.canonical()
	}
	// The format spells these as Python does.
	if on, _ := value.asBool(); on {
		return "True"
	}
	return "False"
}

type variable struct {
	origin      `doc:"A named value. Any string elsewhere in the file can refer to it as {{name}}."`
	Default     scalar   `json:"default" jsonschema:"required" doc:"What references are replaced by."`
	Type        string   `json:"type" jsonschema:"enum=text,enum=password,enum=port,enum=int,enum=choice" doc:"Taken from the default when left out."`
	Min         *int     `json:"min" doc:"The lowest value to draw. For a port, 1024 unless given."`
	Max         *int     `json:"max" doc:"The highest value to draw. For a port, 65535 unless given."`
	Choices     []string `json:"choices" doc:"The values that a choice can take."`
	Draw        string   `json:"draw" jsonschema:"enum=boot" doc:"Also pick a value other than the default for each sample."`
	Description string   `json:"description" doc:"Free text."`
}

func (v *variable) isNumber() bool {
	return v.Type == "port" || v.Type == "int" || v.Type == "" && v.at.get("default").kind == integer
}

// draw returns what a sample's value is picked from.
func (v *variable) draw() plan.Draw {
	d := plan.Draw{Name: v.at.key, Default: string(v.Default)}
	if !v.isNumber() {
		d.Choices = v.Choices
		return d
	}
	d.Min, d.Max = 1024, 65535
	if v.Min != nil {
		d.Min = *v.Min
	}
	if v.Max != nil {
		d.Max = *v.Max
	}
	return d
}

func (v *variable) check(r *report) {
	if v.faulty {
		return
	}
	fail := func(key, message, hint string) { r.errorf(v.at.get(key), "invalid-variable", "%s", message).hint(hint) }
	switch {
	case v.isNumber() && v.at.get("default").kind != integer:
		fail("default", "the default is not a whole number", "write it without quotes, or change the type")
	case v.Type == "choice" && len(v.Choices) == 0:
		fail("choices", "a choice has nothing to choose from", "list the values under choices")
	case v.Type == "choice" && !slices.Contains(v.Choices, string(v.Default)):
		fail("default", "the default is not among the choices", r.suggest(string(v.Default), slices.Values(v.Choices)))
	case v.Min != nil && v.Max != nil && *v.Min > *v.Max:
		fail("min", "min is above max", "swap them")
	case v.Draw == "":
	case !v.isNumber() && v.Type != "choice":
		fail("draw", "only a port, an int or a choice can be drawn", "change the type, or remove draw")
	case v.isNumber() && v.Type != "port" && (v.Min == nil || v.Max == nil):
		fail("draw", "a drawn int needs both bounds", "give min and max")
	case !hasAlternative(v.draw()):
		fail("draw", "there is nothing to draw but the default", "widen the bounds or add a choice")
	}
}

func hasAlternative(d plan.Draw) bool {
	if len(d.Choices) > 0 {
		return slices.ContainsFunc(d.Choices, func(choice string) bool { return choice != d.Default })
	}
	return d.Min < d.Max || d.Min == d.Max && fmt.Sprint(d.Min) != d.Default
}
