package spec

import (
	"strings"

	"ranges/rangectl/plan"
)

// unrealised lists what a valid definition can ask for and rangectl cannot yet
// provide. The plan describes all of it; removing a row lets it through.
var unrealised = []struct {
	feature string
	// keys are the paths that ask for the feature, where * is every item or entry.
	keys string
	// value, if set, is the only one that asks for it.
	value string
	// unless, if set, is a key beside it that makes it possible.
	unless string
}{
	{feature: "custom hardware on a guest that is not opaque", keys: "hosts.*.hardware", unless: "opaque"},
	{feature: "nested virtualization", keys: "hosts.*.nested_virtualization"},
	{feature: "Windows guests", keys: "hosts.*.os.type", value: "windows"},
	{feature: "Active Directory", keys: "active_directory"},
}

func refusals(root *node) []plan.Refusal {
	var refused []plan.Refusal
	for _, row := range unrealised {
		for keys := range strings.FieldsSeq(row.keys) {
			for _, n := range root.find(strings.Split(keys, ".")) {
				if n.isOn() && (row.value == "" || n.text == row.value) && (row.unless == "" || !n.parent.get(row.unless).isOn()) {
					message := "rangectl does not support " + row.feature + " yet"
					refused = append(refused, plan.Refusal{Path: n.path(), Feature: row.feature, Message: message})
				}
			}
		}
	}
	return refused
}

// find returns the values at the end of a path of keys.
func (n *node) find(keys []string) []*node {
	if len(keys) == 0 {
		return []*node{n}
	}
	if keys[0] != "*" {
		return n.get(keys[0]).find(keys[1:])
	}
	var found []*node
	for _, child := range n.children {
		found = append(found, child.find(keys[1:])...)
	}
	return found
}

// isOn reports whether a value asks for anything: an empty list, false and none do not.
func (n *node) isOn() bool {
	if on, isBool := n.asBool(); isBool {
		return on
	}
	return !n.isEmpty() && n.text != "none"
}
