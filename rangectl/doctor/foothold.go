package doctor

import (
	"bytes"
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	agent "ranges/agent/api"
	"ranges/agent/api/session"
	"ranges/rangectl/client"
)

const (
	operationTimeout = 5 * time.Minute
	// clockTolerance is how far a guest's clock may be from the host's.
	clockTolerance = time.Second
)

// foothold runs operations on the attacker guest of a trial range.
type foothold struct {
	client    *client.Client
	rangeName string
}

// runOperation returns an error unless the operation succeeds.
func (f foothold) runOperation(ctx context.Context, request session.Request) error {
	guestSession, err := f.client.Session(ctx, f.rangeName, "")
	if err != nil {
		return err
	}
	defer guestSession.Flush()
	var stderr bytes.Buffer
	request.Stderr = &stderr
	request.Operation.TimeoutMs = operationTimeout.Milliseconds()
	result, err := guestSession.Run(ctx, request)
	if err != nil {
		return err
	}
	if failure := result.GetFailure(); failure != nil {
		return failure
	}
	if result.GetTimedOut() {
		return fmt.Errorf("the operation did not finish within %s", operationTimeout)
	}
	if code := result.GetExitCode(); code != 0 {
		return fmt.Errorf("exit status %d%s", code, agent.Excerpt("its output", stderr.Bytes()))
	}
	return nil
}

// runScript returns the standard output of a shell script.
func (f foothold) runScript(ctx context.Context, script string) (string, error) {
	var stdout bytes.Buffer
	command := &agent.Command{Argv: agent.Bytes([]string{"sh", "-ec", script})}
	operation := &agent.Operation{Kind: &agent.Operation_Command{Command: command}}
	if err := f.runOperation(ctx, session.Request{Operation: operation, Stdout: &stdout}); err != nil {
		return "", fmt.Errorf("run %q in a guest: %w", script, err)
	}
	return strings.TrimSpace(stdout.String()), nil
}

func (f foothold) pingPeer(ctx context.Context) error {
	_, err := f.runScript(ctx, "ping -c1 -W10 10.0.0.2 >&2")
	return err
}

// checkClock returns an error unless the guest's time lies within the interval in which the host asked for it.
func (f foothold) checkClock(ctx context.Context) error {
	earliest := time.Now().Add(-clockTolerance)
	output, err := f.runScript(ctx, "date +%s%N")
	if err != nil {
		return err
	}
	nanoseconds, err := strconv.ParseInt(output, 10, 64)
	if err != nil {
		return fmt.Errorf("read the guest's clock: %w", err)
	}
	guestTime := time.Unix(0, nanoseconds)
	if guestTime.Before(earliest) || time.Until(guestTime) > clockTolerance {
		return fmt.Errorf("the guest's clock differs from the host's by %s", time.Until(guestTime).Round(time.Millisecond))
	}
	return nil
}
