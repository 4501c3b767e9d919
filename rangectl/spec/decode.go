package spec

import (
	"cmp"
	"fmt"
	"net/netip"
	"reflect"
	"slices"

	"github.com/invopop/jsonschema"

	"ranges/rangectl/plan"
)

// decoder fills the format's types from the tree. Unlike a library's it goes on
// after a fault, and leaves the field at fault zero.
type decoder struct{ *report }

// listItem stands in for the field of a value that is not directly under a key of the format.
var listItem = &field{schema: &jsonschema.Schema{}}

func decode(r *report, root *node) *definition {
	var def definition
	decoder{r}.value(root, reflect.ValueOf(&def).Elem(), listItem)
	return &def
}

func (d decoder) value(n *node, v reflect.Value, f *field) {
	switch target := v.Addr().Interface().(type) {
	case *netip.Addr:
		*target = parsed(d, n, readAddress)
	case *netip.Prefix:
		*target = parsed(d, n, readSubnet)
	case *plan.Service:
		*target = parsed(d, n, readACLService)
	case *plan.EgressRule:
		*target = parsed(d, n, readEgressRule)
	case *scalar:
		if d.expect(n, n.isScalar(), "a string, a whole number or a boolean") {
			*target = scalar(n.canonical())
		}
	case *bool:
		var ok bool
		*target, ok = n.asBool()
		d.expect(n, ok, "true or false")
	case *int:
		*target = d.integer(n, f.schema)
	case *float64:
		*target = d.number(n, f.schema)
	default:
		d.byKind(n, v, f)
	}
}

func (d decoder) byKind(n *node, v reflect.Value, f *field) {
	switch v.Kind() {
	case reflect.Pointer:
		if f.words != nil && n.isScalar() {
			d.oneOf(n, f.words, f.code)
			return
		}
		v.Set(reflect.New(v.Type().Elem()))
		d.value(n, v.Elem(), f)
	case reflect.Struct:
		d.object(n, v)
	case reflect.Slice:
		d.list(n, v, f.schema)
	case reflect.Map:
		d.dictionary(n, v)
	default:
		if f.enum == nil && d.isString(n) || f.enum != nil && d.oneOf(n, f.enum, f.code) {
			v.SetString(n.text)
		}
	}
}

// expect reports a value of the wrong type unless ok, and returns ok.
func (d decoder) expect(n *node, ok bool, want string) bool {
	if !ok {
		hint := "write " + want + " here"
		switch {
		case n.kind == boolean && want == text.String():
			hint = "YAML reads this word as a boolean; put it in quotes"
		case n.kind != null && want == list.String():
			hint = "put a single item in brackets, or start it with a dash"
		}
		d.errorf(n, "invalid-type", "expected %s but found %s", want, n.describe()).hint(hint)
	}
	return ok
}

// isString takes a number too, as it was typed: version 5.10 must not become 5.1.
func (d decoder) isString(n *node) bool {
	return d.expect(n, n.isScalar() && n.kind != boolean, text.String())
}

func parsed[T any](d decoder, n *node, read func(*report, *node) T) (value T) {
	if d.isString(n) {
		value = read(d.report, n)
	}
	return value
}

func (d decoder) oneOf(n *node, words []string, code string) bool {
	if !d.expect(n, n.isScalar(), text.String()) {
		return false
	}
	ok := slices.Contains(words, n.text)
	if !ok {
		d.errorf(n, cmp.Or(code, "invalid-value"), "%s is not a value of this key", quote(n.text)).
			hint(d.suggest(n.text, slices.Values(words)))
	}
	return ok
}

func (d decoder) integer(n *node, s *jsonschema.Schema) int {
	i, ok := n.asInt()
	if !d.expect(n, ok, integer.String()) {
		return 0
	}
	if least, err := s.Minimum.Int64(); err == nil && int64(i) < least {
		d.errorf(n, "invalid-type", "%d is too small", i).hint(fmt.Sprintf("the minimum is %d", least))
	}
	if most, err := s.Maximum.Int64(); err == nil && int64(i) > most {
		d.errorf(n, "invalid-type", "%d is too large", i).hint(fmt.Sprintf("the maximum is %d", most))
	}
	return i
}

func (d decoder) number(n *node, s *jsonschema.Schema) float64 {
	x, ok := n.asFloat()
	if !d.expect(n, ok, float.String()) {
		return 0
	}
	if least, err := s.Minimum.Float64(); err == nil && x < least {
		d.errorf(n, "invalid-type", "%g is too small", x).hint(fmt.Sprintf("the minimum is %g", least))
	}
	if bound, err := s.ExclusiveMinimum.Float64(); err == nil && x <= bound {
		d.errorf(n, "invalid-type", "%g is too small", x).hint(fmt.Sprintf("it must be above %g", bound))
	}
	if most, err := s.Maximum.Float64(); err == nil && x > most {
		d.errorf(n, "invalid-type", "%g is too large", x).hint(fmt.Sprintf("the maximum is %g", most))
	}
	return x
}

func (d decoder) list(n *node, v reflect.Value, s *jsonschema.Schema) {
	if !d.expect(n, n.kind == list, list.String()) {
		return
	}
	count := len(n.children)
	if s.MinItems != nil && uint64(count) < *s.MinItems {
		d.errorf(n, "invalid-type", "the list is too short").hint(fmt.Sprintf("give at least %d", *s.MinItems))
	}
	v.Set(reflect.MakeSlice(v.Type(), count, count))
	for i, child := range n.children {
		d.value(child, v.Index(i), listItem)
	}
}

// dictionary reads a mapping whose keys are the author's own.
func (d decoder) dictionary(n *node, v reflect.Value) {
	if !d.expect(n, n.kind == mapping, mapping.String()) {
		return
	}
	v.Set(reflect.MakeMap(v.Type()))
	for _, child := range n.children {
		if child.kind != null {
			item := reflect.New(v.Type().Elem()).Elem()
			d.value(child, item, listItem)
			v.SetMapIndex(reflect.ValueOf(child.key), item)
		}
	}
}

// object reads a mapping of the format, and then runs its own check if it has one.
func (d decoder) object(n *node, v reflect.Value) {
	if !d.expect(n, n.kind == mapping, mapping.String()) {
		return
	}
	s := shapeOf(v.Type())
	given := d.matchKeys(n, s)
	before := len(d.errors)
	for _, f := range s.fields {
		switch child := given[f]; {
		case child != nil:
			d.value(child, v.FieldByIndex(f.index), f)
		case f.required:
			d.errorf(n.get(f.key), "missing-field", "the key %q is required", f.key).
				hint("add it. " + f.schema.Description)
		case f.schema.Default != nil:
			d.value(&node{kind: text, text: fmt.Sprint(f.schema.Default)}, v.FieldByIndex(f.index), f)
		}
	}
	object := v.Addr().Interface()
	*object.(interface{ source() *origin }).source() = origin{at: n, faulty: len(d.errors) > before}
	if checked, ok := object.(interface{ check(*report) }); ok {
		checked.check(d.report)
	}
}

// matchKeys pairs the entries of a mapping that have a value with their fields, and reports the strays.
func (d decoder) matchKeys(n *node, s *shape) map[*field]*node {
	given := make(map[*field]*node, len(n.children))
	var prose *node // the entry just before, if that is free text
	for _, child := range n.children {
		f := s.byKey[child.key]
		// YAML ends "{description: One, two}" at the comma, and takes the rest for a key with no value.
		if f == nil && child.kind == null && prose != nil && child.keyAt.line == prose.line {
			prose.text += ", " + child.key
			continue
		}
		if prose = nil; child.kind == text && (child.key == "description" || child.key == "note") {
			prose = child
		}
		switch {
		case slices.Contains(s.reserved, child.key):
			d.errorf(child.atKey(), "deferred-section", "the key %q is reserved for a later version of the format", child.key).
				hint("remove it")
		case f == nil:
			d.errorf(child.atKey(), "unknown-key", "unknown key %s", quote(child.key)).hint(d.suggest(child.key, s.keys))
		case child.kind == null:
		case given[f] != nil:
			reportRepeatedKey(d.report, child, given[f].keyAt.line)
		default:
			// Later stages look the value up by its usual spelling.
			child.key = f.key
			given[f] = child
		}
	}
	return given
}
