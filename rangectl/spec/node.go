package spec

import (
	"regexp"
	"strconv"
)

// kind is the type of a value as YAML 1.1 reads it.
type kind uint8

const (
	null kind = iota
	boolean
	integer
	float
	text
	list
	mapping
)

func (k kind) String() string {
	return [...]string{"nothing", "a boolean", "a whole number", "a number", "a string", "a list", "a mapping"}[k]
}

// position is a place in the file, counted from 1.
type position struct{ line, col int }

// node is a value in the document after aliases and merges have been expanded,
// so that each has one path.
type node struct {
	kind kind
	// position is where a finding about the value points: at a scalar itself, and
	// at the key of anything else, whose content may start lines later.
	position
	// text is a scalar as it was typed, less its quoting.
	text     string
	children []*node

	parent *node
	key    string // in a parent mapping
	keyAt  position
	index  int // in a parent list
}

// fileStart stands for the document as a whole.
func fileStart() *node { return &node{position: position{1, 1}} }

func (n *node) isScalar() bool { return n.kind != null && n.kind < list }

// get returns the value under a key. For an absent key it returns a null that
// has the key's path and the mapping's position, so a finding can still cite it.
func (n *node) get(key string) *node {
	if n.kind == mapping {
		for _, child := range n.children {
			if child.key == key && child.kind != null {
				return child
			}
		}
	}
	return &node{position: n.position, parent: n, key: key, keyAt: n.position}
}

// has reports whether a key is present. One with no value is not.
func (n *node) has(key string) bool { return n.get(key).kind != null }

// filled returns the values of those keys that are present and are not empty lists.
func (n *node) filled(keys ...string) []*node {
	var found []*node
	for _, key := range keys {
		if child := n.get(key); !child.isEmpty() {
			found = append(found, child)
		}
	}
	return found
}

func (n *node) isEmpty() bool { return n.kind == null || n.kind == list && len(n.children) == 0 }

// atKey returns the node as seen from its key, for a finding about the key itself.
func (n *node) atKey() *node {
	moved := *n
	moved.position = n.keyAt
	return &moved
}

var plainKey = regexp.MustCompile(`^[\w-]+$`)

// path gives the way from the root, such as networks[0].cidr.
func (n *node) path() string {
	switch {
	case n.parent == nil:
		return ""
	case n.parent.kind == list:
		return n.parent.path() + "[" + strconv.Itoa(n.index) + "]"
	case len(n.key) > 80 || !plainKey.MatchString(n.key):
		return n.parent.path() + "[" + quote(n.key) + "]"
	case n.parent.parent == nil:
		return n.key
	}
	return n.parent.path() + "." + n.key
}

// describe names the value in a message.
func (n *node) describe() string {
	if n.isScalar() {
		return n.kind.String() + ", " + quote(n.text)
	}
	return n.kind.String()
}
