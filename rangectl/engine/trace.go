package engine

import (
	"slices"
	"sync"
	"time"

	"ranges/rangectl/api"
)

// trace records the stages and the warnings of a start. Only the goroutine that leads the start adds stages.
type trace struct {
	last   time.Time
	stages []*api.Stage

	mu       sync.Mutex
	warnings []string
}

func (t *trace) addWarning(text string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.warnings = append(t.warnings, text)
}

func (t *trace) listWarnings() []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.warnings)
}

// done ends a stage, which began when the one before it ended.
func (t *trace) done(name string) {
	now := time.Now()
	t.last, t.stages = now, append(t.stages, &api.Stage{Name: name, Nanoseconds: now.Sub(t.last).Nanoseconds()})
}
