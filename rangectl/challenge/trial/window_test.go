package trial

import (
	"testing"
	"time"

	"ranges/rangectl/challenge"
)

// In a history, a dot is a quick answer, s one that took a second, x a failure and ? a probe that we missed.
func TestProbedGoals(t *testing.T) {
	for _, c := range []struct {
		kind, measure, history string
		threshold, credit      float64
		doubt                  bool
	}{
		{"degrade", "", ".xxxx.", 0, 1, false},
		{"degrade", "", "xxx.xxx", 0, 0, false},
		{"degrade", "", "xx?xx", 0, 0, true},
		{"degrade", challenge.ErrorFraction, "..x....", 0.5, 0.5, false},
		{"degrade", challenge.Latency, ".ssss.", 2, 0.5, false},
		{"degrade", challenge.Latency, "..s...", 2, 0, false},
		{"availability", "", "x?....", 0, 1, false},
		{"availability", "", "...x?.", 0, 0, false},
		{"availability", "", "....?.", 0, 0, true},
	} {
		goal := challenge.Goal{Type: c.kind, Probe: &challenge.Probe{Measure: c.measure, Threshold: c.threshold}}
		w := &watch{goal: &attempt{Goal: goal}, recent: window{length: 3 * interval}, changed: make(chan struct{})}
		for i, sign := range c.history {
			o := map[rune]observation{'.': {ok: true, latency: time.Millisecond}, 's': {ok: true, latency: time.Second}, '?': {lost: "no engine"}}[sign]
			o.at = time.Time{}.Add(time.Duration(i) * interval)
			w.add(o)
		}
		if credit, doubt := w.result(); credit != c.credit || (doubt != "") != c.doubt {
			t.Errorf("%+v: got %g, %q", c, credit, doubt)
		}
	}
}
