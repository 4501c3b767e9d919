package session

import (
	"context"
	"math/rand/v2"
	"time"

	"google.golang.org/grpc/status"

	"ranges/agent/api"
)

// replyTimeout leaves a starved guest ample time beyond the agent's own wait.
const replyTimeout = api.Wait + 50*time.Second

// resends are the pauses before each repeat of a call whose reply was lost.
var resends = []time.Duration{0, 0, 10 * time.Millisecond, 50 * time.Millisecond, 200 * time.Millisecond, 500 * time.Millisecond}

// Retry is how long to keep trying a guest that cannot be reached. Within one
// attempt a lost call is sent again a few times at once; it keeps its id
// throughout, so nothing runs twice. The zero value makes one attempt.
type Retry struct {
	Attempts int
	// The wait between attempts doubles from Wait to MaxWait.
	Wait, MaxWait time.Duration
}

// Pause waits, with jitter, after the given attempt, which counts from 1.
func (r Retry) Pause(ctx context.Context, attempt int) error {
	wait := min(r.Wait<<min(attempt-1, 20), r.MaxWait)
	return sleep(ctx, wait/2+rand.N(wait/2+1))
}

// Do makes a call that is safe to repeat. It gives each try of the call the timeout, unless that is 0.
func (r Retry) Do(ctx context.Context, timeout time.Duration, call func(context.Context) error) error {
	for attempt, resend := 1, 0; ; {
		began := time.Now()
		err := within(ctx, timeout, call)
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case api.Class(err) != api.Unreachable:
			return err
		case timeout == 0 && time.Since(began) > time.Second:
			resend = 0 // an endless wait may be interrupted any number of times
		case resend < len(resends) && time.Since(began) < replyTimeout:
			err = sleep(ctx, resends[resend])
			resend++
			if err != nil {
				return err
			}
		case attempt < r.Attempts:
			err = r.Pause(ctx, attempt)
			attempt, resend = attempt+1, 0
			if err != nil {
				return err
			}
		default:
			return status.Errorf(api.Unreachable, "the guest cannot be reached: %s", api.Message(err))
		}
	}
}

func within(ctx context.Context, timeout time.Duration, call func(context.Context) error) error {
	if timeout == 0 {
		return call(ctx)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return call(ctx)
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
