package spec

import (
	"fmt"

	"go.yaml.in/yaml/v4"
)

var taggedKinds = map[string]kind{
	"!!null": null, "!!bool": boolean, "!!int": integer, "!!float": float, "!!str": text, "!!seq": list, "!!map": mapping,
}

func resolved(y *yaml.Node) *yaml.Node {
	if y.Kind == yaml.AliasNode {
		return y.Alias
	}
	return y
}

// expand fills in a node, whose place in the tree is already set, from the
// library's node, copying aliases and applying merge keys.
func expand(r *report, n *node, y *yaml.Node) {
	n.position = position{y.Line, y.Column}
	y = resolved(y)
	tagged := y.Style&yaml.TaggedStyle != 0
	tagKind, knownTag := taggedKinds[y.Tag]
	switch {
	case tagged && !knownTag:
		r.errorf(n, "yaml-syntax", "unsupported tag %s", quote(y.Tag)).hint("quote a value that starts with !")
	case y.Kind == yaml.MappingNode:
		n.kind = mapping
		addEntries(r, n, y, map[string]bool{})
	case y.Kind == yaml.SequenceNode:
		n.kind = list
		for i, item := range y.Content {
			n.children = append(n.children, &node{parent: n, index: i})
			expand(r, n.children[i], item)
		}
	case tagged:
		n.kind, n.text = min(tagKind, text), y.Value
	case y.Style == 0:
		n.kind, n.text = plainKind(y.Value), y.Value
	default:
		n.kind, n.text = text, y.Value
	}
}

// addEntries gives n the entries of a mapping that it lacks so far. A mapping's
// own keys go in before those it merges, which is what lets them override.
func addEntries(r *report, n *node, y *yaml.Node, present map[string]bool) {
	var merged []*yaml.Node
	lines := map[string]int{}
	for i := 0; i < len(y.Content); i += 2 {
		key, value := resolved(y.Content[i]), y.Content[i+1]
		if key.Kind != yaml.ScalarNode {
			r.errorf(at(y), "yaml-syntax", "a key must be a plain name").hint(`quote a variable reference: "{{name}}"`)
			continue
		}
		if key.Tag == "!!merge" {
			merged = append(merged, mergeSources(r, value)...)
			continue
		}
		child := &node{parent: n, key: key.Value, keyAt: at(y.Content[i]).position}
		if first, repeated := lines[child.key]; repeated {
			reportRepeatedKey(r, child, first)
			continue
		}
		lines[child.key] = child.keyAt.line
		if present[child.key] {
			continue
		}
		present[child.key] = true
		expand(r, child, value)
		if !child.isScalar() {
			child.position = child.keyAt
		}
		n.children = append(n.children, child)
	}
	for _, source := range merged {
		addEntries(r, n, source, present)
	}
}

func reportRepeatedKey(r *report, n *node, firstLine int) {
	r.errorf(n.atKey(), "duplicate-key", "the key %s is given twice", quote(n.key)).
		hint(fmt.Sprintf("it is also on line %d; keep one", firstLine))
}

// mergeSources returns the mappings that the value of a << key names.
func mergeSources(r *report, value *yaml.Node) []*yaml.Node {
	items := []*yaml.Node{value}
	if resolved(value).Kind == yaml.SequenceNode {
		items = resolved(value).Content
	}
	var sources []*yaml.Node
	for _, item := range items {
		if resolved(item).Kind != yaml.MappingNode {
			r.errorf(at(item), "yaml-syntax", "only mappings can be merged").hint("write <<: *anchor, or a list of aliases")
			continue
		}
		sources = append(sources, resolved(item))
	}
	return sources
}
