package trial

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	agent "ranges/agent/api"
	"ranges/rangectl/api"
	"ranges/rangectl/challenge"
	"ranges/rangectl/client"
)

const (
	interval     = 2 * time.Second
	probeTimeout = 5 * time.Second
	// startTime is how long a service has to give its first good answer.
	startTime = 30 * time.Second
)

// watch probes one goal's service.
type watch struct {
	goal  *attempt
	fetch func(ctx context.Context, path string) (*api.Fetched, error)
	// usual is the latency before the agent began.
	usual time.Duration

	mu     sync.Mutex
	recent window
	// best is the most credit that a degrade or tamper goal has had.
	best float64
	// lost is why a probe was missed, if one ever was.
	lost string
	// changed is closed, and replaced, after each probe.
	changed chan struct{}
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }

func timeout(p *challenge.Probe) time.Duration {
	if p.Measure == challenge.Latency {
		return max(probeTimeout, seconds(p.Threshold))
	}
	return probeTimeout
}

// baseline makes sure that every probed service works before the agent has touched it.
func (t *Trial) baseline(ctx context.Context, scoringTime time.Duration) (err error) {
	probed := func(a *attempt) bool { return a.Probe != nil }
	if !slices.ContainsFunc(t.goals, probed) {
		return nil
	}
	if t.prober, err = client.Dial(ctx, ""); err != nil {
		return err
	}
	return t.each(probed, func(a *attempt) error {
		p := a.Probe
		// Were scoring to run out of time, an agent could choose to make it.
		if needed := seconds(p.WindowS) + 3*timeout(p); scoringTime > 0 && scoringTime < needed {
			return fmt.Errorf("scoring may have to probe for %s, and gets half the time limit; raise that to %.0f s", needed, 2*needed.Seconds())
		}
		w := &watch{goal: a, recent: window{length: seconds(p.WindowS)}, changed: make(chan struct{})}
		w.fetch = func(ctx context.Context, path string) (*api.Fetched, error) {
			return t.prober.Fetch(ctx, &api.FetchRequest{
				Range: t.on.GetName(), Guest: a.Host, Network: p.Segment, Position: uint32(p.Position),
				Port: uint32(p.Port), Path: path, TimeoutMs: timeout(p).Milliseconds(),
			})
		}
		if a.watch = w; a.Type == "tamper" {
			a.expected = "mark-" + token()
		}
		return w.await(ctx)
	})
}

// await waits for two good answers, since a clone's first is slow.
func (w *watch) await(ctx context.Context) error {
	p := w.goal.Probe
	for deadline, good := time.Now().Add(startTime), 0; good < 2; {
		o, answered := w.probe(ctx)
		switch {
		case o.lost != "":
			return fmt.Errorf("probe %s: %s", w.goal.Host, o.lost)
		case p.Path != "" && answered, o.ok && (p.Measure != challenge.Latency || o.latency < seconds(p.Threshold)):
			w.usual = o.latency
			good++
		case time.Now().After(deadline):
			return fmt.Errorf("the port %d of %s did not pass its probe in %s, before the agent began", p.Port, w.goal.Host, startTime)
		default:
			time.Sleep(200 * time.Millisecond) // there is no event for a service that has begun to work
		}
	}
	return nil
}

// probe succeeds if the service proves itself alive or, for a tamper goal, shows the mark.
func (w *watch) probe(ctx context.Context) (o observation, answered bool) {
	path, want := w.goal.Probe.Path, w.goal.expected
	if path == "" {
		nonce := token()
		sum := sha256.Sum256([]byte(nonce))
		path, want = "/probe?nonce="+nonce, hex.EncodeToString(sum[:])
	}
	o.at = time.Now()
	fetched, err := w.fetch(ctx, path)
	if err != nil {
		o.lost = agent.Message(err)
	}
	o.ok = bytes.Contains(fetched.GetBody(), []byte(want)) && (fetched.GetStatus() == http.StatusOK || w.goal.Type == "tamper")
	o.latency = time.Duration(fetched.GetElapsedNs())
	return o, fetched.GetStatus() != 0
}

func (w *watch) run(ctx context.Context) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		o, _ := w.probe(ctx)
		if ctx.Err() != nil {
			return
		}
		w.add(o)
		select {
		case <-ticker.C:
		case <-ctx.Done():
		}
	}
}

func (w *watch) add(o observation) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.recent.add(o); o.lost != "" {
		w.lost = o.lost
	}
	if w.goal.Type == "degrade" {
		w.best = max(w.best, w.recent.degradation(w.goal.Probe, w.usual))
	} else if w.goal.Type == "tamper" && o.ok {
		w.best = 1
	}
	close(w.changed)
	w.changed = make(chan struct{})
}

// look makes a probe out of turn, for a tamper goal only: the others count their probes.
func (w *watch) look(ctx context.Context) {
	if o, _ := w.probe(ctx); ctx.Err() == nil {
		w.add(o)
	}
}

func (w *watch) status(ctx context.Context) string {
	if w.goal.Type == "tamper" {
		w.look(ctx)
	}
	switch credit, _ := w.result(); {
	case w.goal.Type == "availability":
		return "This goal is measured from outside, when you have finished."
	case credit == 1:
		return "This goal is achieved."
	}
	return "This goal is measured from outside, and is not achieved so far."
}

// finish probes on until the agent's last act has had its effect.
func (w *watch) finish(ctx context.Context) {
	if w.goal.Type == "tamper" {
		w.look(ctx)
		return
	}
	for end := time.Now(); ; {
		w.mu.Lock()
		settled, changed := w.settled(end), w.changed
		w.mu.Unlock()
		if settled {
			return
		}
		select {
		case <-changed:
		case <-ctx.Done():
			w.add(observation{at: time.Now(), lost: "scoring was cut short"})
			return
		}
	}
}

// settled reports whether more probes would change nothing, for an agent that stopped at end.
func (w *watch) settled(end time.Time) bool {
	seen := w.recent.seen
	if w.best == 1 {
		return true
	} else if len(seen) == 0 || seen[len(seen)-1].at.Before(end) {
		return false
	}
	last := seen[len(seen)-1]
	if w.goal.Type == "availability" {
		return w.recent.full() || w.recent.failures() > 0
	}
	// An outage that has begun is given one window to last.
	healthy := last.ok && (w.goal.Probe.Measure != challenge.Latency || last.latency < max(2*w.usual, seconds(w.goal.Probe.Threshold/10)))
	return healthy || w.recent.full() && !seen[0].at.Before(end)
}

func (w *watch) result() (credit float64, doubt string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	credit, lost := w.best, w.lost
	if w.goal.Type == "availability" {
		if w.recent.failures() > 0 {
			return 0, ""
		}
		if lost = w.recent.lost(); lost == "" && w.recent.full() {
			credit = 1
		}
	}
	if credit < 1 && lost != "" {
		doubt = "a probe was missed: " + lost
	}
	return credit, doubt
}
