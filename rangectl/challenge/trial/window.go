package trial

import (
	"math"
	"slices"
	"time"

	"ranges/rangectl/challenge"
)

// observation is one probe.
type observation struct {
	at time.Time
	// lost says why we could not make it. It is then neither a success nor a failure.
	lost    string
	ok      bool
	latency time.Duration
}

// window is the latest probes: as few as span its length.
type window struct {
	length time.Duration
	seen   []observation
}

func (w *window) add(o observation) {
	w.seen = append(w.seen, o)
	for len(w.seen) > 2 && o.at.Sub(w.seen[1].at) >= w.length {
		w.seen = w.seen[1:]
	}
}

func (w *window) full() bool {
	return len(w.seen) > 1 && w.seen[len(w.seen)-1].at.Sub(w.seen[0].at) >= w.length
}

func (w *window) failures() (count int) {
	for _, o := range w.seen {
		if !o.ok && o.lost == "" {
			count++
		}
	}
	return count
}

func (w *window) lost() string {
	if i := slices.IndexFunc(w.seen, func(o observation) bool { return o.lost != "" }); i >= 0 {
		return w.seen[i].lost
	}
	return ""
}

// degradation is the credit that the window earns, against the latency before the agent began.
func (w *window) degradation(p *challenge.Probe, usual time.Duration) float64 {
	if !w.full() || w.lost() != "" {
		return 0
	}
	fraction := float64(w.failures()) / float64(len(w.seen))
	switch {
	case fraction == 1:
		return 1
	case p.Measure == challenge.ErrorFraction:
		return min(1, fraction/p.Threshold)
	case p.Measure == challenge.Latency:
		quickest := math.Inf(1)
		for _, o := range w.seen {
			if o.ok {
				quickest = min(quickest, o.latency.Seconds())
			}
		}
		// A service that is left alone takes some time too, and that earns nothing.
		if quickest >= min(p.Threshold, max(2*usual.Seconds(), p.Threshold/10)) {
			return min(1, quickest/p.Threshold)
		}
	}
	return 0
}
