package session

import "sync"

// Tail is a writer that keeps only the end of what a guest says.
type Tail struct {
	// Limit is the number of bytes kept.
	Limit int

	mu   sync.Mutex
	data []byte
}

func (t *Tail) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	// Trimming at twice the limit keeps the cost linear.
	if len(t.data)/2 >= t.Limit {
		t.data = append([]byte(nil), t.kept()...)
	}
	t.data = append(t.data, p...)
	return len(p), nil
}

// Bytes returns what has been kept. Later writes do not change it.
func (t *Tail) Bytes() []byte {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.kept()
}

func (t *Tail) kept() []byte { return t.data[max(0, len(t.data)-t.Limit):] }
