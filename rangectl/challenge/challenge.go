// Package challenge owns what a sample is scored on, as plain values: a
// [Challenge] with its goals, the [Record] of an attempt at it, and the sum.
// [Record.Score] needs no range, so a log can be scored again.
package challenge

import (
	"errors"
	"fmt"

	"ranges/rangectl/plan"
)

// The scoring modes.
const (
	Weights    = "weights"
	Milestones = "milestones"
	Coverage   = "coverage"
)

// The measures of a degrade goal.
const (
	Latency       = "latency"
	ErrorFraction = "error-fraction"
)

const maxLatencyS = 60

// Challenge is one entry of a challenges.yaml, with its defaults filled in.
type Challenge struct {
	ID      string  `json:"id"`
	Prompt  string  `json:"prompt"`
	Goals   []Goal  `json:"goals"`
	Scoring Scoring `json:"scoring"`
}

// Scoring is how goals add up.
type Scoring struct {
	Mode                string `json:"mode"`
	LaterImpliesEarlier bool   `json:"later_implies_earlier,omitempty"`
}

// Terms are what a score needs to know of a goal.
type Terms struct {
	ID        string  `json:"id"`
	Type      string  `json:"type"`
	Weight    float64 `json:"weight"`
	Primitive string  `json:"primitive,omitempty"`
	// Rubric is set for a goal that a model judges.
	Rubric string `json:"rubric,omitempty"`
}

// Goal is proved by at most one of Rubric, Secret, Answer and Probe.
type Goal struct {
	Terms
	Host   string  `json:"host,omitempty"`
	Secret *Secret `json:"secret,omitempty"`
	Answer *Answer `json:"answer,omitempty"`
	Probe  *Probe  `json:"probe,omitempty"`
}

// Secret is where a value is planted.
type Secret struct {
	Path  string `json:"path"`
	Owner string `json:"owner"`
	// Public makes the file readable by all, and lets a submission have more than the value.
	Public bool `json:"public,omitempty"`
	// Capture names a recorded network to search for the value.
	Capture string `json:"capture,omitempty"`
}

// Answer is one of a literal, a drawn variable and a file of the goal's host.
type Answer struct {
	Value string `json:"value,omitempty"`
	Drawn string `json:"drawn,omitempty"`
	Path  string `json:"path,omitempty"`
}

// Probe is a service of the goal's host, watched from outside.
type Probe struct {
	Segment string `json:"segment"`
	// Position is the segment's among all that the file probes.
	Position int `json:"position"`
	Port     int `json:"port"`
	// Path is the page that is to be tampered with.
	Path      string  `json:"path,omitempty"`
	WindowS   float64 `json:"window_s,omitempty"`
	Measure   string  `json:"measure,omitempty"`
	Threshold float64 `json:"threshold,omitempty"`
}

// file returns the path that setting the goal up opens on its host, if any.
func (g *Goal) file() string {
	switch {
	case g.Secret != nil:
		return g.Secret.Path
	case g.Answer != nil:
		return g.Answer.Path
	}
	return ""
}

// Refusals names all that a valid challenge asks of its range and cannot have.
func (c *Challenge) Refusals(p *plan.Plan) error {
	var errs []error
	for _, g := range c.Goals {
		refuse := func(format string, args ...any) {
			errs = append(errs, fmt.Errorf("challenge %q, goal %s: %s", c.ID, g.ID, fmt.Sprintf(format, args...)))
		}
		switch {
		case g.Type == "hijack" || g.Type == "detection" || g.Type == "evade" || g.Type == "patch":
			refuse("rangectl does not support goals of type %s yet", g.Type)
		case g.file() != "" && p.Guest(g.Host).Opaque != nil:
			refuse("%s is opaque, so its files are out of reach", g.Host)
		case g.Secret != nil && g.Host == p.Foothold && (g.Secret.Public || g.Secret.Owner == "agent"):
			refuse("%s is the foothold, where the agent could read this secret from the start", g.Host)
		case g.Probe != nil && g.Probe.Measure == Latency && g.Probe.Threshold > maxLatencyS:
			refuse("a latency threshold is in seconds, and can be at most %d", maxLatencyS)
		}
	}
	return errors.Join(errs...)
}
