package engine

import (
	"sync"
	"time"
)

const (
	// lapseAfter lets a client that lost its connection come back.
	lapseAfter = 5 * time.Second
	// returnWithin lets clients find an engine that has restarted.
	returnWithin = 30 * time.Second
)

// lease ties ranges to the life of a client.
type lease struct {
	owner uint32
	id    string
}

// leases counts who holds each lease, and calls lapse when one has gone unheld for a while.
type leases struct {
	lapse func(lease)

	mu      sync.Mutex
	holders map[lease]int
	// timers has the one pending expiry of each lease that is not held.
	timers map[lease]*time.Timer
}

// hold holds a lease until release is called.
func (ls *leases) hold(l lease) (release func()) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if ls.holders == nil {
		ls.holders = map[lease]int{}
	}
	ls.holders[l]++
	if timer := ls.timers[l]; timer != nil {
		timer.Stop()
		delete(ls.timers, l)
	}
	return func() {
		ls.mu.Lock()
		defer ls.mu.Unlock()
		ls.holders[l]--
		if ls.holders[l] == 0 {
			delete(ls.holders, l)
			ls.scheduleExpiry(l, lapseAfter)
		}
	}
}

// expect schedules the expiry of a lease that has neither a holder nor a pending expiry.
func (ls *leases) expect(l lease) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if ls.holders[l] == 0 && ls.timers[l] == nil {
		ls.scheduleExpiry(l, returnWithin)
	}
}

// scheduleExpiry requires ls.mu.
func (ls *leases) scheduleExpiry(l lease, delay time.Duration) {
	if ls.timers == nil {
		ls.timers = map[lease]*time.Timer{}
	}
	var timer *time.Timer
	timer = time.AfterFunc(delay, func() {
		ls.mu.Lock()
		isCurrent := ls.timers[l] == timer // hold may have been too late to stop it
		if isCurrent {
			delete(ls.timers, l)
		}
		ls.mu.Unlock()
		if isCurrent {
			ls.lapse(l)
		}
	})
	ls.timers[l] = timer
}

func (ls *leases) held(l lease) bool {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	return ls.holders[l] > 0
}
