package verify

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	agent "ranges/agent/api"
	"ranges/agent/api/session"
	"ranges/rangectl/plan"
)

const (
	// What should answer gets long to do so, so that a busy machine raises no false alarm.
	patience = 15 * time.Second
	// What should not is waited for once all else has answered, through two repeats of a TCP SYN.
	silence = 3500 * time.Millisecond
	// batch is how many probes one guest makes at a time.
	batch = 256
)

// Sessions opens a guest's session.
type Sessions func(ctx context.Context, guest string) (*session.Session, error)

// Probe tries the checks and fills in what came of them. Every port has a
// listener behind it meanwhile, so that only the network can be why one is not reached.
func Probe(ctx context.Context, checks []Check, open Sessions) error {
	from, to := map[string][]*Check{}, map[string][]*Check{}
	for i := range checks {
		c := &checks[i]
		from[c.From], to[c.To] = append(from[c.From], c), append(to[c.To], c)
	}
	var listening sync.WaitGroup
	defer listening.Wait()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	each := func(byGuest map[string][]*Check, limit int, f func(*session.Session, []*Check) error) error {
		var group errgroup.Group
		group.SetLimit(limit)
		for guest, own := range byGuest {
			group.Go(func() error {
				s, err := open(ctx, guest)
				if err == nil {
					defer s.Flush()
					err = f(s, own)
				}
				if err != nil {
					return fmt.Errorf("guest %s: %w", guest, err)
				}
				return nil
			})
		}
		return group.Wait()
	}
	if err := each(to, -1, func(s *session.Session, own []*Check) error { return listen(ctx, s, own, &listening, stop) }); err != nil {
		return err
	}
	for _, expected := range []bool{true, false} {
		// Few at a time, so that the machine is not too busy for a wrongly open port to answer.
		if err := each(from, 4*runtime.NumCPU(), func(s *session.Session, own []*Check) error {
			return try(ctx, s, slices.DeleteFunc(slices.Clone(own), func(c *Check) bool { return c.Expected != expected || c.Untried }))
		}); err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}

func endpoint(c *Check) *agent.Endpoint {
	timeout := silence
	if c.Expected {
		timeout = patience
	}
	return &agent.Endpoint{Protocol: string(c.Protocol), Address: c.Address.String(), Port: uint32(c.Port), TimeoutMs: timeout.Milliseconds()}
}

// listen returns once the guest listens. It goes on until ctx ends, and calls lost if it cannot.
func listen(ctx context.Context, s *session.Session, checks []*Check, running *sync.WaitGroup, lost func(error)) error {
	endpoints, position := &agent.Endpoints{}, map[string]int{}
	key := func(c *Check) string { return c.Address.String() + c.Service() }
	for _, c := range checks {
		if _, ok := position[key(c)]; !ok && c.Protocol != plan.ICMP {
			position[key(c)], endpoints.Endpoints = len(position), append(endpoints.Endpoints, endpoint(c))
		}
	}
	reports, report := io.Pipe()
	defer reports.Close()
	running.Go(func() {
		result, err := s.Run(ctx, session.Request{Stdout: report, Operation: &agent.Operation{Kind: &agent.Operation_Listen{Listen: endpoints}}})
		if err == nil {
			err = fmt.Errorf("listen: %s", result.GetFailure().Error())
		}
		lost(err)
		_ = report.CloseWithError(err)
	})
	own := make([]byte, len(position))
	if _, err := io.ReadFull(reports, own); err != nil {
		return err
	}
	for _, c := range checks {
		c.Untried = c.Protocol == plan.UDP && own[position[key(c)]] == 0
	}
	return nil
}

func try(ctx context.Context, s *session.Session, checks []*Check) error {
	for some := range slices.Chunk(checks, batch) {
		endpoints := &agent.Endpoints{}
		for _, c := range some {
			endpoints.Endpoints = append(endpoints.Endpoints, endpoint(c))
		}
		answers := &session.Tail{Limit: len(some) + 1}
		op := &agent.Operation{TimeoutMs: 2 * patience.Milliseconds(), Kind: &agent.Operation_Probe{Probe: endpoints}}
		if _, err := s.Run(ctx, session.Request{Stdout: answers, Batch: true, Operation: op}); err != nil {
			return err
		}
		answered := answers.Bytes()
		if len(answered) != len(some) {
			return errors.New("its agent did not report on every probe")
		}
		for i, c := range some {
			c.Reached = answered[i] == 1
		}
	}
	return nil
}
