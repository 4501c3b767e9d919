// Package admission decides when there is room for a range: first come, first
// served, against the machine's measured capacity.
package admission

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
)

// Size is an amount of the machine.
type Size struct {
	CPUs, MemoryMB int
}

func (s Size) String() string { return fmt.Sprintf("%d CPUs and %d MiB", s.CPUs, s.MemoryMB) }

func (s Size) plus(o Size) Size { return Size{s.CPUs + o.CPUs, s.MemoryMB + o.MemoryMB} }

func (s Size) minus(o Size) Size { return Size{s.CPUs - o.CPUs, s.MemoryMB - o.MemoryMB} }

func (s Size) within(o Size) bool { return s.CPUs <= o.CPUs && s.MemoryMB <= o.MemoryMB }

// ErrNoRoom means that waiting would not help.
var ErrNoRoom = errors.New("no room")

// Queue shares out a capacity.
type Queue struct {
	capacity Size

	mu sync.Mutex
	// kept is the part of used that nothing is going to release by itself.
	used, kept Size
	waiting    []*Ticket
}

// Ticket is a range's share, or its place in the queue for one.
type Ticket struct {
	q    *Queue
	size Size
	// patient tickets wait even for kept ranges, since someone is there to remove them.
	patient bool
	decided chan struct{}
	err     error

	granted, kept bool
}

// New returns an empty queue.
func New(capacity Size) *Queue { return &Queue{capacity: capacity} }

// Capacity is all that the queue shares out.
func (q *Queue) Capacity() Size { return q.capacity }

// Fits refuses a size that an empty machine has no room for.
func (q *Queue) Fits(size Size) error {
	if size.within(q.capacity) {
		return nil
	}
	return fmt.Errorf("%w: the range needs %s and this machine offers %s; make it smaller, or raise %s or %s for the engine",
		ErrNoRoom, size, q.capacity, CPUVariable, MemoryVariable)
}

// Join takes a place in the queue. The ticket must be released, whatever becomes of it.
func (q *Queue) Join(size Size, patient bool) *Ticket {
	q.mu.Lock()
	defer q.mu.Unlock()
	t := &Ticket{q: q, size: size, patient: patient, decided: make(chan struct{})}
	q.waiting = append(q.waiting, t)
	q.advance(true)
	return t
}

// Borrow returns a share that nobody is waiting for, or nil if there is none.
func (q *Queue) Borrow(size Size) *Ticket {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.waiting) > 0 || !size.plus(q.used).within(q.capacity) {
		return nil
	}
	t := &Ticket{q: q, size: size, decided: make(chan struct{})}
	t.grant()
	return t
}

// Charge counts a range that is running already, whether or not it fits.
func (q *Queue) Charge(size Size) *Ticket {
	q.mu.Lock()
	defer q.mu.Unlock()
	t := &Ticket{q: q, size: size, decided: make(chan struct{})}
	t.grant()
	return t
}

func (t *Ticket) grant() {
	t.granted, t.q.used = true, t.q.used.plus(t.size)
	close(t.decided)
}

// advance admits from the front. With review, it first turns away whoever would wait for ever.
func (q *Queue) advance(review bool) {
	if review {
		q.waiting = slices.DeleteFunc(q.waiting, func(t *Ticket) bool {
			if t.err = q.Fits(t.size); t.err == nil && !t.patient && !t.size.plus(q.kept).within(q.capacity) {
				t.err = fmt.Errorf("%w: ranges kept by --no-sandbox-cleanup hold %s of this machine's %s; remove them with: inspect sandbox cleanup range",
					ErrNoRoom, q.kept, q.capacity)
			}
			if t.err != nil {
				close(t.decided)
			}
			return t.err != nil
		})
	}
	for len(q.waiting) > 0 && q.waiting[0].size.plus(q.used).within(q.capacity) {
		q.waiting[0].grant()
		q.waiting = q.waiting[1:]
	}
}

// Waiting reports whether the ticket is still in the queue.
func (t *Ticket) Waiting() bool {
	select {
	case <-t.decided:
		return false
	default:
		return true
	}
}

// Wait returns once there is room. If there is none yet, it first calls waiting.
func (t *Ticket) Wait(ctx context.Context, waiting func(used Size)) error {
	if !t.Waiting() {
		return t.err
	}
	t.q.mu.Lock()
	used := t.q.used
	t.q.mu.Unlock()
	waiting(used)
	select {
	case <-t.decided:
		return t.err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Keep marks a share as held until someone removes its range by hand.
func (t *Ticket) Keep() {
	t.q.mu.Lock()
	defer t.q.mu.Unlock()
	if t.granted && !t.kept {
		t.kept, t.q.kept = true, t.q.kept.plus(t.size)
		t.q.advance(true)
	}
}

// Release gives up the share or the place. Doing so again does nothing.
func (t *Ticket) Release() {
	q := t.q
	q.mu.Lock()
	defer q.mu.Unlock()
	if t.kept {
		q.kept = q.kept.minus(t.size)
	}
	if t.granted {
		q.used = q.used.minus(t.size)
	} else {
		q.waiting = slices.DeleteFunc(q.waiting, func(other *Ticket) bool { return other == t })
	}
	t.granted, t.kept = false, false
	q.advance(false)
}
