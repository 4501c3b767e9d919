package client

import (
	"fmt"
	"sync"
	"time"

	"github.com/docker/go-units"
)

// meter reports a transfer in lines that suit a log as well as a terminal: the longer it runs, the rarer they are.
type meter struct {
	what string
	// total is 0 if it is not known.
	total    int64
	progress func(string)

	mu            sync.Mutex
	done          int64
	started, said time.Time
}

func newMeter(what string, done, total int64, progress func(string)) *meter {
	return &meter{what: what, done: done, total: total, progress: progress, started: time.Now(), said: time.Now()}
}

func size(bytes int64) string { return units.BytesSize(float64(bytes)) }

// Write counts what has been moved.
func (m *meter) Write(p []byte) (int, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.done += int64(len(p)); time.Since(m.said) > min(max(time.Since(m.started)/5, 2*time.Second), 30*time.Second) {
		m.said = time.Now()
		if m.total > 0 {
			m.progress(fmt.Sprintf("  %s: %s of %s", m.what, size(m.done), size(m.total)))
		} else {
			m.progress(fmt.Sprintf("  %s: %s", m.what, size(m.done)))
		}
	}
	return len(p), nil
}

// checking accounts for the pause that follows a large transfer.
func (m *meter) checking() {
	if m.done > 256<<20 {
		m.progress(fmt.Sprintf("  %s: checking %s", m.what, size(m.done)))
	}
}
