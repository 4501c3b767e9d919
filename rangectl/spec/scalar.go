package spec

import (
	"go.yaml.in/yaml/v4"

	"math"
	"regexp"
	"strconv"
	"strings"
)

// The YAML library resolves plain scalars by YAML 1.2 and the format is YAML 1.1,
// so their types are worked out here. Base-60 numbers and dates stay strings:
// they only ever stand where a string is expected, such as an all-digit MAC.
var (
	integerForm = regexp.MustCompile(`^[-+]?(0b[01_]+|0x[0-9a-fA-F_]+|0[0-7_]*|[1-9][0-9_]*)$`)
	floatForm   = regexp.MustCompile(`^[-+]?([0-9][0-9_]*\.[0-9_]*|\.[0-9][0-9_]*)([eE][-+][0-9]+)?$`)
	decimalForm = regexp.MustCompile(`^[-+]?[0-9][0-9_]*(\.0*)?$`)
)

// plainKind returns the type of a scalar that has no quotes and no tag.
func plainKind(s string) kind {
	switch s {
	case "", "~", "null", "Null", "NULL":
		return null
	case "true", "True", "TRUE", "yes", "Yes", "YES", "on", "On", "ON",
		"false", "False", "FALSE", "no", "No", "NO", "off", "Off", "OFF":
		return boolean
	}
	switch {
	case s[0] > '9':
		return text
	case integerForm.MatchString(s):
		return integer
	case floatForm.MatchString(s):
		return float
	}
	return text
}

// asInt reads a whole number, also when it is written 2.0 or "2".
func (n *node) asInt() (int, bool) {
	digits := strings.ReplaceAll(strings.TrimSpace(n.text), "_", "")
	switch {
	case n.kind == integer:
		i, err := strconv.ParseInt(digits, 0, 0)
		return int(i), err == nil
	case n.kind == float, n.kind == text && decimalForm.MatchString(digits):
		const exact = 1 << 53
		f, err := strconv.ParseFloat(digits, 64)
		return int(f), err == nil && f == math.Trunc(f) && math.Abs(f) <= exact
	}
	return 0, false
}

// asFloat reads a finite number, also when it is written "0.5" or 1e3.
func (n *node) asFloat() (float64, bool) {
	if i, ok := n.asInt(); ok {
		return float64(i), true
	}
	f, err := strconv.ParseFloat(strings.ReplaceAll(strings.TrimSpace(n.text), "_", ""), 64)
	return f, err == nil && !math.IsNaN(f) && !math.IsInf(f, 0)
}

// asBool reads a boolean, also when it is written 1 or "yes".
func (n *node) asBool() (value, ok bool) {
	switch strings.ToLower(n.text) {
	case "true", "t", "yes", "y", "on", "1", "1.0":
		return true, true
	case "false", "f", "no", "n", "off", "0", "0.0":
		return false, true
	}
	return false, false
}

// canonical gives a scalar's value as text: integers in decimal and booleans as true or false.
func (n *node) canonical() string {
	if i, ok := n.asInt(); ok && n.kind == integer {
		return strconv.Itoa(i)
	}
	if b, ok := n.asBool(); ok && n.kind == boolean {
		return strconv.FormatBool(b)
	}
	return n.text
}

// Scalar gives a value from another file as a definition's own would be given to a recipe, and false if there is none.
func Scalar(y *yaml.Node) (string, bool) {
	if y = resolved(y); y.Kind != yaml.ScalarNode {
		return "", false
	}
	n := &node{}
	expand(&report{}, n, y)
	return n.canonical(), n.isScalar()
}
