package spec

import (
	"iter"
	"slices"
	"strings"
)

const (
	// maxSearches keeps a file with thousands of wrong names from costing its size squared.
	maxSearches = 100
	// maxListed is the most names that a hint spells out.
	maxListed = 24
	// maxCompared is the longest name worth comparing; no valid one is longer.
	maxCompared = 64
)

// suggest returns a hint for a name that is not among the known ones: the
// nearest if it could be a slip of the keyboard, or else what there is to choose from.
func (r *report) suggest(name string, known ...iter.Seq[string]) string {
	const general = "check the spelling"
	if r.searches++; r.searches > maxSearches {
		return general
	}
	var names []string
	for _, some := range known {
		names = slices.AppendSeq(names, some)
	}
	slices.Sort(names)
	names = slices.Compact(names)
	if best, ok := nearest(name, names); ok {
		return "did you mean " + quote(best) + "?"
	}
	switch {
	case len(names) == 0:
		return "there is none to choose from; declare it first"
	case len(names) > maxListed:
		return general
	}
	for i := range names {
		names[i] = quote(names[i])
	}
	return "expected one of " + strings.Join(names, ", ")
}

func nearest(name string, names []string) (best string, ok bool) {
	if len(name) > maxCompared {
		return "", false
	}
	name = strings.ToLower(name)
	tolerated := max(1, len(name)/3)
	for _, candidate := range names {
		if max(len(candidate)-len(name), len(name)-len(candidate)) > tolerated {
			continue
		}
		if d := editDistance(name, strings.ToLower(candidate)); d <= tolerated {
			best, ok, tolerated = candidate, true, d-1
		}
	}
	return best, ok
}

// editDistance counts the insertions, deletions, replacements and swaps of
// neighbouring bytes that turn a into b.
func editDistance(a, b string) int {
	older, previous, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		older, previous, row = previous, row, older
		row[0] = i + 1
		for j := range len(b) {
			replace := previous[j]
			if a[i] != b[j] {
				replace++
			}
			row[j+1] = min(replace, previous[j+1]+1, row[j]+1)
			if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				row[j+1] = min(row[j+1], older[j-1]+1)
			}
		}
	}
	return row[len(b)]
}
