package verify

import (
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
)

// Report gives the matrix of what was reached, and then each difference.
func Report(checks []Check) string {
	type pair struct{ from, target string }
	var sources, targets, legend, notes []string
	cells := map[pair][]Check{}
	differences := 0
	for _, c := range checks {
		at := pair{c.From, c.To + " " + c.Address.String()}
		if len(cells[at]) == 0 {
			sources, targets = appendNew(sources, at.from), appendNew(targets, at.target)
		}
		cells[at] = append(cells[at], c)
		if attempt := fmt.Sprintf("%s -> %s %s", at.from, at.target, c.Service()); c.Untried {
			notes = appendNew(notes, fmt.Sprintf("not tried: %s %s, which a service is using", at.target, c.Service()))
		} else if c.Differs() {
			differences++
			notes = append(notes, "DIFFERENT: "+attempt+map[bool]string{true: " is reachable, and should not be", false: " is not reachable, and should be"}[c.Reached])
		}
	}
	// The rows are the targets, whose names are long, in the order of the columns.
	slices.SortStableFunc(targets, func(a, b string) int {
		return slices.Index(sources, strings.Fields(a)[0]) - slices.Index(sources, strings.Fields(b)[0])
	})
	var out strings.Builder
	table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, "TO \\ FROM\t"+strings.Join(sources, "\t"))
	for _, target := range targets {
		row := []string{target}
		for _, source := range sources {
			row = append(row, cell(cells[pair{source, target}], &legend))
		}
		_, _ = fmt.Fprintln(table, strings.Join(row, "\t"))
	}
	_ = table.Flush()
	for i, services := range legend {
		fmt.Fprintf(&out, "[%d] %s\n", i+1, services)
	}
	for _, note := range notes {
		fmt.Fprintln(&out, note)
	}
	fmt.Fprintf(&out, "%d probes, %d differences from the definition\n", len(checks), differences)
	return out.String()
}

// cell says what one guest reached at one address, by number if that would be long.
func cell(checks []Check, legend *[]string) string {
	var reached []string
	for _, c := range checks {
		if c.Reached {
			reached = append(reached, c.Service())
		}
	}
	text := strings.Join(reached, " ")
	switch {
	case len(checks) == 0:
		return "."
	case len(reached) == 0:
		text = "none"
	case !slices.ContainsFunc(checks, func(c Check) bool { return !c.Reached && !c.Untried }):
		text = "all"
	case len(reached) > 2:
		*legend = appendNew(*legend, text)
		text = fmt.Sprintf("[%d]", slices.Index(*legend, text)+1)
	}
	if slices.ContainsFunc(checks, Check.Differs) {
		text += " (!)"
	}
	return text
}

func appendNew(list []string, item string) []string {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}
