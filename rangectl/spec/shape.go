package spec

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/invopop/jsonschema"
)

// shape is what the decoder knows of one mapping of the format.
type shape struct {
	fields []*field
	// byKey also holds the other spellings of a key.
	byKey map[string]*field
	// reserved keys belong to a later version of the format.
	reserved []string
}

// field is one key of a mapping. Its bounds, enumeration and default are read
// from the published schema, so that the two cannot disagree.
type field struct {
	key      string
	index    []int
	schema   *jsonschema.Schema
	required bool
	enum     []string
	// words are the strings that may stand in place of a mapping.
	words []string
	// code, if set, is reported for a value outside enum.
	code string
}

var formatShapes = sync.OnceValue(func() map[reflect.Type]*shape {
	_, shapes := describeFormat(definition{})
	return shapes
})

// challengeShapes are apart, so that reading a range does not pay for them.
var challengeShapes = sync.OnceValue(func() map[reflect.Type]*shape {
	_, shapes := describeFormat(challengeFile{})
	return shapes
})

func shapeOf(t reflect.Type) *shape {
	if s := formatShapes()[t]; s != nil {
		return s
	}
	return challengeShapes()[t]
}

// describeFormat returns a fresh schema, and shapes whose fields point into it.
func describeFormat(file any) (*jsonschema.Schema, map[reflect.Type]*shape) {
	root, mappings := reflectSchema(file)
	shapes := map[reflect.Type]*shape{}
	for _, t := range mappings {
		object, nested := root.Definitions[schemaName(t)]
		if !nested {
			object = root
		}
		shapes[t] = newShape(t, object)
	}
	return root, shapes
}

func newShape(t reflect.Type, object *jsonschema.Schema) *shape {
	s := &shape{byKey: map[string]*field{}}
	for _, member := range reflect.VisibleFields(t) {
		s.reserved = append(s.reserved, tagList(member, "reserved")...)
		key := member.Tag.Get("json")
		if key == "" {
			continue
		}
		f := &field{
			key:      key,
			index:    member.Index,
			schema:   object.Properties.Value(key),
			required: slices.Contains(object.Required, key),
			words:    tagList(member, "or"),
			code:     member.Tag.Get("code"),
		}
		for _, word := range f.schema.Enum {
			f.enum = append(f.enum, fmt.Sprint(word))
		}
		s.fields = append(s.fields, f)
		for _, spelling := range append(tagList(member, "alias"), key) {
			s.byKey[spelling] = f
		}
	}
	return s
}

func tagList(member reflect.StructField, tag string) []string {
	if value := member.Tag.Get(tag); value != "" {
		return strings.Split(value, ",")
	}
	return nil
}

// keys yields the keys of the mapping in their usual spelling.
func (s *shape) keys(yield func(string) bool) {
	for _, f := range s.fields {
		if !yield(f.key) {
			return
		}
	}
}
