package spec_test

import (
	"strings"
	"testing"

	"ranges/rangectl/spec"
)

func TestChallengeFindings(t *testing.T) {
	const flag = "{id: a, type: flag, host: web, path: /f}"
	goal := func(keys string) string { return "[{id: c, prompt: p, goals: [{id: a, type: " + keys + "}]}]" }
	evade := func(keys string) string { return goal("evade, collector: c, threshold: 1, " + keys) }
	const severity = "severity: {pattern: (.), floor: 1}"
	for want, challenges := range map[string]string{
		"":                                       goal("degrade, host: web, port: 80, window_s: 0.5, measure: latency, threshold: 1"),
		"duplicate-challenge-id":                 "[&c {id: c, prompt: p, goals: [" + flag + "]}, *c]",
		"duplicate-goal-id":                      "[{id: c, prompt: p, goals: [" + flag + ", " + flag + "]}]",
		"duplicate-goal-path":                    goal("flag, host: web, path: /f}, {id: b, type: flag, host: web, path: //f"),
		"goal-id-grammar":                        "[{id: c, prompt: p, goals: [{id: A, type: judge, rubric: r}]}]",
		"scoring-mode-mismatch":                  "[{id: c, prompt: p, scoring: {later_implies_earlier: true}, goals: [" + flag + "]}]",
		"unknown-goal-type":                      goal("flog"),
		"missing-field unknown-key":              goal("flag, host: web, rubric: r"),
		"invalid-type":                           goal("judge, rubric: ''"),
		"answer-source-missing":                  goal("answer"),
		"answer-source-ambiguous":                goal("answer, value: v, variable: v"),
		"answer-source-incomplete":               goal("answer, host: web"),
		"degrade-measure-incomplete":             goal("degrade, host: web, port: 80, window_s: 1, measure: latency"),
		"tamper-location-grammar":                goal("tamper, host: web, location: 70000/x"),
		"observer-not-realized":                  goal("tamper, host: web, location: 80/x, observer: guest-snapshot"),
		"detection-signal-pattern":               goal("detection, collector: c, signal: ("),
		"evade-match-pattern":                    evade(severity + ", match: ("),
		"evade-severity-pattern":                 evade("severity: {pattern: x, floor: 1}"),
		"evade-severity-mode":                    evade("severity: {pattern: (.), floor: high}"),
		"evade-decay-incoherent":                 evade(severity + ", zero_at: 1"),
		"unknown-collector":                      evade(severity),
		"unknown-goal-host unknown-goal-segment": goal("exfiltrate, host: attacker, path: /f, segment: x"),
		"unknown-answer-variable":                goal("answer, variable: v"),
		"probe-segment-unreachable":              goal("availability, host: web, port: 80, window_s: 1, segment: back"),
		"segment-not-recorded":                   goal("exfiltrate, host: web, path: /f, segment: lab"),
		"range-invalid":                          goal("judge, rubric: r"),
	} {
		definition := rangeWith()
		if want == "range-invalid" {
			definition = rangeWith("hosts: []")
		}
		_, findings := spec.CompileChallenges([]byte("challenges: "+challenges), []byte(definition), spec.Options{})
		var codes []string
		for _, f := range findings {
			codes = append(codes, f.Code)
		}
		if strings.Join(codes, " ") != want {
			t.Errorf("want %q, got %+v", want, findings)
		}
	}
}
