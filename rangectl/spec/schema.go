package spec

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/netip"
	"reflect"
	"strings"

	"github.com/invopop/jsonschema"

	"ranges/rangectl/plan"
)

// Schema returns the JSON Schema of a definition, for editors and code
// generators. It describes structure only; [Compile] checks the rest.
func Schema() ([]byte, error) {
	root, shapes := describeFormat(definition{})
	root.Title = "RangeDefinition"
	root.Definitions["Reference"] = &jsonschema.Schema{
		Type: "string", Pattern: referenceForm, Description: "A string that refers to a variable as {{name}}.",
	}
	for t, s := range shapes {
		for _, f := range s.fields {
			// Variables are not substituted into their own section.
			widen(f, t != reflect.TypeFor[variable]())
		}
	}
	out, err := json.MarshalIndent(root, "", "  ")
	if err != nil {
		return nil, fmt.Errorf("encode the range schema: %w", err)
	}
	return append(out, '\n'), nil
}

// widen adds to a property the other spellings that valid files commonly use,
// so that an editor does not mark them.
func widen(f *field, references bool) {
	s := f.schema
	var others []*jsonschema.Schema
	switch {
	case f.words != nil:
		others = append(others, enumSchema(f.words...))
	case s.Type == "boolean":
		// Editors read YAML 1.2, where these are strings.
		others = append(others, enumSchema("on", "off", "yes", "no"))
	case f.key == "version":
		others = append(others, &jsonschema.Schema{Type: "integer"}, &jsonschema.Schema{Type: "number"})
	}
	if references && (s.Type == "integer" || s.Type == "boolean" || s.Enum != nil) {
		others = append(others, &jsonschema.Schema{Ref: "#/$defs/Reference"})
	}
	if others != nil {
		strict := *s
		strict.Description, strict.Default = "", nil
		*s = jsonschema.Schema{Description: s.Description, Default: s.Default, AnyOf: append([]*jsonschema.Schema{&strict}, others...)}
	}
}

func enumSchema(words ...string) *jsonschema.Schema {
	s := &jsonschema.Schema{Type: "string"}
	for _, word := range words {
		s.Enum = append(s.Enum, word)
	}
	return s
}

// reflectSchema returns the schema as the types and their tags state it, and the mappings that it found.
func reflectSchema(file any) (*jsonschema.Schema, []reflect.Type) {
	var mappings []reflect.Type
	reflector := jsonschema.Reflector{
		Anonymous:                  true,
		ExpandedStruct:             true,
		RequiredFromJSONSchemaTags: true,
		Namer:                      schemaName,
		Mapper:                     leafSchema,
		LookupComment: func(t reflect.Type, name string) string {
			if t.Kind() != reflect.Struct {
				return ""
			}
			if name == "" {
				mappings = append(mappings, t)
			}
			f, _ := t.FieldByName(cmp.Or(name, "origin"))
			return f.Tag.Get("doc")
		},
	}
	return reflector.Reflect(file), mappings
}

var initialisms = strings.NewReplacer("Dns", "DNS", "Acl", "ACL", "Nic", "Interface")

func schemaName(t reflect.Type) string {
	name := t.Name()
	if name == "" {
		return ""
	}
	return initialisms.Replace(strings.ToUpper(name[:1]) + name[1:])
}

// leafSchema describes the types that are read from one scalar.
func leafSchema(t reflect.Type) *jsonschema.Schema {
	switch t {
	case reflect.TypeFor[netip.Addr](), reflect.TypeFor[netip.Prefix](),
		reflect.TypeFor[plan.Service](), reflect.TypeFor[plan.EgressRule]():
		return &jsonschema.Schema{Type: "string"}
	case reflect.TypeFor[scalar]():
		return &jsonschema.Schema{AnyOf: []*jsonschema.Schema{{Type: "string"}, {Type: "integer"}, {Type: "boolean"}}}
	}
	return nil
}
