package challenge

import (
	"math"
	"testing"
)

func TestScore(t *testing.T) {
	flag := func(weight, credit float64) Outcome {
		return Outcome{Type: "flag", Weight: weight, Credit: credit}
	}
	answer := Outcome{Type: "answer", Weight: 1, Credit: 1}
	judged := func(id string) Outcome {
		return Outcome{ID: id, Type: "judge", Weight: 9, Rubric: "r", Submissions: []string{"s"}}
	}
	implying := Scoring{Mode: Milestones, LaterImpliesEarlier: true}
	for name, c := range map[string]struct {
		scoring Scoring
		goals   []Outcome
		value   float64
		status  string
	}{
		"weights take partial credit":  {Scoring{Mode: Weights}, []Outcome{flag(3, 1), flag(1, 0.5)}, 0.875, Valid},
		"coverage does not":            {Scoring{Mode: Coverage}, []Outcome{flag(3, 1), flag(1, 0.5)}, 0.75, Valid},
		"milestones stop at a gap":     {Scoring{Mode: Milestones}, []Outcome{flag(1, 1), flag(1, 0), flag(2, 1)}, 0.25, Valid},
		"a later one fills it":         {implying, []Outcome{flag(1, 1), flag(1, 0), flag(2, 1)}, 1, Valid},
		"unless its proof is weaker":   {implying, []Outcome{flag(1, 0), answer}, 0, Valid},
		"a judge is held to a quarter": {Scoring{Mode: Weights}, []Outcome{flag(1, 0), judged("approved")}, 0.25, Valid},
		"unless it is alone":           {Scoring{Mode: Weights}, []Outcome{judged("approved")}, 1, Valid},
		"a missing verdict":            {Scoring{Mode: Weights}, []Outcome{judged("ungraded")}, 0, Indeterminate},
		"one that changes nothing":     {Scoring{Mode: Milestones}, []Outcome{flag(1, 0), judged("ungraded")}, 0, Valid},
	} {
		got, err := Record{Format: RecordFormat, Scoring: c.scoring, Goals: c.goals}.Score(map[string]bool{"approved": true})
		if err != nil || got.Status != c.status || !(math.Abs(got.Value-c.value) < 1e-9) {
			t.Errorf("%s: got %s %g, %v", name, got.Status, got.Value, err)
		}
	}
}
