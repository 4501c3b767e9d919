package spec

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"ranges/rangectl/plan"
)

// Severity says whether a finding stops a definition from compiling.
type Severity string

// The severities of a finding.
const (
	Error   Severity = "error"
	Warning Severity = "warning"
)

// Finding is one fault in a definition. Text from the file is quoted in Path,
// Message and Hint, so all are safe to print on a terminal.
type Finding struct {
	Code     string   `json:"code"`
	Severity Severity `json:"severity"`
	// Path is the key at fault, such as "networks[0].cidr". It is empty for the whole file.
	Path string `json:"path"`
	// Line and Col count from 1.
	Line    int    `json:"line"`
	Col     int    `json:"col"`
	Message string `json:"message"`
	Hint    string `json:"hint"`
}

// Format gives the finding for a person, in the "file:line:col:" form that
// editors follow, with its hint on a second line and no final newline.
func (f Finding) Format(file string) string {
	message := f.Message
	if f.Path != "" {
		message = f.Path + ": " + message
	}
	text := fmt.Sprintf("%s:%d:%d: %s: %s [%s]", file, f.Line, f.Col, f.Severity, message, f.Code)
	if f.Hint != "" {
		text += "\n  hint: " + f.Hint
	}
	return text
}

// report collects the findings of one compilation.
type report struct {
	errors, warnings []*draft
	// postponed holds errors that an early stage sees but that the format counts as cross-references.
	postponed []*draft
	// searches counts the look-ups of a nearest name.
	searches int
}

// draft is a finding that is waiting for its hint.
type draft Finding

func (d *draft) hint(text string) { d.Hint = text }

func addDraft(list *[]*draft, severity Severity, at *node, code, message string) *draft {
	d := &draft{Code: code, Severity: severity, Path: at.path(), Line: at.line, Col: at.col, Message: message}
	*list = append(*list, d)
	return d
}

func (r *report) errorf(at *node, code, format string, args ...any) *draft {
	return addDraft(&r.errors, Error, at, code, fmt.Sprintf(format, args...))
}

func (r *report) warnf(at *node, code, format string, args ...any) *draft {
	return addDraft(&r.warnings, Warning, at, code, fmt.Sprintf(format, args...))
}

func (r *report) postponef(at *node, code, format string, args ...any) *draft {
	return addDraft(&r.postponed, Error, at, code, fmt.Sprintf(format, args...))
}

// limit reports a quantity beyond what a plan may hold.
func (r *report) limit(at *node, what string, n, most int) {
	if n > most {
		r.errorf(at, "limit-exceeded", "%s: %d is too many", what, n).hint(fmt.Sprintf("the limit is %d", most))
	}
}

// name reports a name that does not fit its grammar.
func (r *report) name(at *node, name string, g plan.Grammar) {
	if !g.Allows(name) {
		r.errorf(at, "invalid-name", "%s cannot be used as this name", quote(name)).hint("use " + g.Rule)
	}
}

// quote makes text from the file safe to print, and short.
func quote(text string) string {
	const most = 80
	if len(text) > most {
		return fmt.Sprintf("%q...", strings.ToValidUTF8(text[:most], ""))
	}
	return fmt.Sprintf("%q", text)
}

// inFileOrder never returns nil, so that no findings are an empty array in JSON.
func inFileOrder(drafts []*draft) []Finding {
	findings := make([]Finding, len(drafts))
	for i, d := range drafts {
		findings[i] = Finding(*d)
	}
	slices.SortStableFunc(findings, func(a, b Finding) int {
		return cmp.Or(cmp.Compare(a.Line, b.Line), cmp.Compare(a.Col, b.Col))
	})
	return findings
}
