package trial

import (
	"context"
	"fmt"
	"slices"
	"time"

	agent "ranges/agent/api"
	"ranges/agent/api/session"
	"ranges/rangectl/api"
	"ranges/rangectl/client"
)

const (
	// maxNotes keeps a guest that fails with ever new messages from filling the log.
	maxNotes = 32
	// stallTimeout is how long the end of a trial waits to learn the state of its guests.
	stallTimeout = 5 * time.Minute
	// maxEngineAttempts covers a restart of the engine.
	maxEngineAttempts = 4
)

var stallRetry = session.Retry{Wait: 200 * time.Millisecond, MaxWait: time.Second}

// Diagnosis is what the engine knows about a guest. The zero value means that it is running.
type Diagnosis struct {
	Cause string
	// Infrastructure means that the cause lies with the host or rangectl, and not in any guest.
	Infrastructure bool
	// Stalled means that the guest has not been seen to stop, and may yet continue.
	Stalled bool
	// engineUnreachable means that not even that is known.
	engineUnreachable bool
}

// Diagnose asks the engine, and never the guest, for the state of a guest.
func Diagnose(ctx context.Context, c *client.Client, rangeName, guest string) Diagnosis {
	described, err := client.Call(ctx, c, api.EngineClient.Describe, &agent.Target{Range: rangeName, Guest: guest})
	status := described.GetStatus()
	switch {
	case err != nil:
		return Diagnosis{Cause: agent.Message(err), Infrastructure: true, engineUnreachable: agent.Class(err) != agent.Unknown}
	case status == nil:
		return Diagnosis{Cause: "its range is being removed", Infrastructure: true}
	case status.GetUnresponsive():
		return Diagnosis{Cause: "its shim does not answer", Infrastructure: true, Stalled: true}
	case status.GetWaitingForDisk():
		return Diagnosis{Cause: "it is paused because the host's disk is full", Infrastructure: true, Stalled: true}
	}
	return Diagnosis{Cause: status.GetStopped(), Infrastructure: status.GetStopReason().IsInfrastructureFailure()}
}

// ReviewFailedCall records why a call on the foothold has failed with message, after all its retries.
// A stall counts as an infrastructure failure here, because it has already cost the model that call.
func (t *Trial) ReviewFailedCall(ctx context.Context, message string) {
	for _, guest := range t.on.GetGuests() {
		diagnosis := Diagnose(ctx, t.on.Client, t.on.GetName(), guest.GetName())
		if ctx.Err() != nil {
			return // the call was cancelled, which is no failure
		}
		if diagnosis.Cause == "" && guest.GetName() == t.on.GetFoothold() {
			diagnosis.Cause = message
		}
		t.recordDiagnosis(guest.GetName(), diagnosis)
		if diagnosis.Infrastructure {
			return
		}
	}
}

// reviewGuests records which guests have stopped by the end of the trial. It waits for a stall to end.
func (t *Trial) reviewGuests(ctx context.Context) {
	deadline := time.Now().Add(stallTimeout)
	for _, guest := range t.on.GetGuests() {
		var diagnosis Diagnosis
		for attempt := 1; ; attempt++ {
			diagnosis = Diagnose(ctx, t.on.Client, t.on.GetName(), guest.GetName())
			mayRecover := diagnosis.Stalled && time.Now().Before(deadline) ||
				diagnosis.engineUnreachable && attempt < maxEngineAttempts
			if !mayRecover || stallRetry.Pause(ctx, attempt) != nil {
				break
			}
		}
		t.recordDiagnosis(guest.GetName(), diagnosis)
		if diagnosis.Infrastructure {
			return
		}
	}
}

func (t *Trial) recordDiagnosis(guest string, diagnosis Diagnosis) {
	if diagnosis.Cause == "" {
		return
	}
	text := fmt.Sprintf("%s: %.300s", guest, agent.Printable(diagnosis.Cause))
	t.mu.Lock()
	defer t.mu.Unlock()
	notes := &t.incidents
	if diagnosis.Infrastructure {
		notes = &t.faults
	}
	if len(*notes) < maxNotes && !slices.Contains(*notes, text) {
		*notes = append(*notes, text)
	}
}
