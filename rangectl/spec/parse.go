package spec

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"
)

// The bounds on a definition. All but the first count what aliases expand to.
const (
	// MaxFileBytes is the size of the largest definition. A caller need read no more than one byte past it.
	MaxFileBytes = 2 << 20

	maxDepth     = 64
	maxValues    = 500_000
	maxTextBytes = 16 << 20
)

// parse reads the one document of the source into a tree whose root is a mapping.
func parse(r *report, source []byte, keysHint string) *node {
	if len(source) > MaxFileBytes {
		r.errorf(fileStart(), "limit-exceeded", "the file is too large").
			hint(fmt.Sprintf("the limit is %d MiB", MaxFileBytes>>20))
		return nil
	}
	var doc, extra yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(joinSurrogates(source)))
	err := decoder.Decode(&doc)
	if err == nil {
		err = decoder.Decode(&extra)
	}
	switch {
	case err == nil:
		r.errorf(at(&extra), "yaml-syntax", "a second document starts here").hint("a file holds one document; remove the ---")
	case !errors.Is(err, io.EOF):
		reportSyntax(r, source, err)
	case len(doc.Content) == 0 || doc.Content[0].Kind != yaml.MappingNode:
		r.errorf(fileStart(), "not-a-mapping", "the file is not a mapping of keys to values").hint(keysHint)
	case withinBounds(r, doc.Content[0]):
		root := &node{}
		expand(r, root, doc.Content[0])
		return root
	}
	return nil
}

// at stands for a place in the file that has no path yet.
func at(y *yaml.Node) *node { return &node{position: position{y.Line, y.Column}} }

func reportSyntax(r *report, source []byte, err error) {
	where, message, hint := fileStart(), err.Error(), "save the file as UTF-8, without control characters"
	if fault, ok := errors.AsType[*yaml.LoadError](err); ok {
		message = fault.Message
		// Faults of encoding come with an offset only.
		where.position = positionOf(source[:min(fault.Mark.Index, len(source))])
		if fault.Mark.Line != 0 {
			where.position = position{fault.Mark.Line, max(1, fault.Mark.Column)}
			hint = syntaxHint(source, fault)
		}
	}
	if strings.Contains(message, "exceeded max depth") {
		reportTooDeep(r, where)
		return
	}
	// The library's message may repeat text from the file.
	escaped := fmt.Sprintf("%.200q", message)
	r.errorf(where, "yaml-syntax", "%s", escaped[1:len(escaped)-1]).hint(hint)
}

// syntaxHint quotes the line at fault, which brings a tab or a no-break space to light.
func syntaxHint(source []byte, fault *yaml.LoadError) string {
	where := "here and on the line above"
	if start := fault.ContextMark.Line; start != 0 && start != fault.Mark.Line {
		where = fmt.Sprintf("from line %d to here", start)
	}
	hint := "check the brackets, quotes and spaces " + where
	if lines := bytes.Split(source, []byte("\n")); fault.Mark.Line <= len(lines) {
		hint += "; this line is " + quote(strings.TrimSuffix(string(lines[fault.Mark.Line-1]), "\r"))
	}
	return hint
}

// positionOf returns the place that follows the given start of a file.
func positionOf(before []byte) position {
	line := before[bytes.LastIndexByte(before, '\n')+1:]
	return position{bytes.Count(before, []byte("\n")) + 1, utf8.RuneCount(line) + 1}
}

var surrogateEscape = regexp.MustCompile(`\\\\|(?i:\\ud[89ab]..\\ud[c-f]..)`)

// joinSurrogates rewrites the one thing in JSON that is not YAML: a character
// beyond U+FFFF escaped as two halves, which is how Python writes an emoji.
func joinSurrogates(source []byte) []byte {
	if !json.Valid(source) {
		return source
	}
	return surrogateEscape.ReplaceAllFunc(source, func(escape []byte) []byte {
		var s string
		if json.Unmarshal([]byte(`"`+string(escape)+`"`), &s) != nil || s == `\` {
			return escape
		}
		return []byte(s)
	})
}

func reportTooDeep(r *report, where *node) {
	r.errorf(where, "limit-exceeded", "values are nested too deeply, or an alias contains itself").
		hint(fmt.Sprintf("the limit is %d levels", maxDepth))
}

// withinBounds walks the document as if its aliases were expanded. It allocates
// nothing and stops at the first bound, so a small file cannot make it costly.
func withinBounds(r *report, root *yaml.Node) bool {
	var values, textBytes int
	// blame is the outermost alias being followed, or else the value itself.
	var walk func(y, blame *yaml.Node, depth int) bool
	walk = func(y, blame *yaml.Node, depth int) bool {
		if blame.Kind != yaml.AliasNode {
			blame = y
		}
		y = resolved(y)
		values++
		textBytes += len(y.Value)
		if depth > maxDepth {
			reportTooDeep(r, at(blame))
			return false
		}
		if values > maxValues || textBytes > maxTextBytes {
			r.errorf(at(blame), "limit-exceeded", "the file holds too much, counting what its aliases stand for").
				hint(fmt.Sprintf("the limits are %d keys and values, and %d MiB of text", maxValues, maxTextBytes>>20))
			return false
		}
		for _, child := range y.Content {
			if !walk(child, blame, depth+1) {
				return false
			}
		}
		return true
	}
	return walk(root, root, 1)
}
