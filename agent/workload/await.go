package workload

import (
	"bytes"
	"context"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"ranges/agent/api"
	"ranges/agent/boot"
	"ranges/agent/operation"
	"ranges/agent/volume"
)

// looping is how many restarts it takes, about a minute and a half of them, for a start to be given up.
const looping = 10

func (c *container) step(ctx context.Context, step *api.Step, h *operation.Handle) error {
	switch kind := step.GetKind().(type) {
	case *api.Step_Fill:
		return volume.Fill(kind.Fill, h)
	case *api.Step_Assemble:
		l, _ := c.current()
		return c.assemble(l.Workload)
	}
	condition, err := c.await(ctx, step)
	if err != nil {
		return err
	}
	condition.Detail = strings.ToValidUTF8(condition.GetDetail(), "\uFFFD")
	encoded, err := proto.Marshal(condition)
	if err == nil {
		_, err = h.Stdout().Write(encoded)
	}
	return err
}

// await tries each life in turn, until one lasts through the step.
func (c *container) await(ctx context.Context, step *api.Step) (*api.Condition, error) {
	for {
		l, result := c.current()
		switch {
		case result != nil && result.GetExitCode() == 0:
			return &api.Condition{State: api.Condition_FINISHED, Detail: result.Ending()}, nil
		case result != nil:
			return &api.Condition{State: api.Condition_FAILED, Detail: result.Ending()}, nil
		case l.restarts >= looping:
			return &api.Condition{State: api.Condition_LOOPING, Detail: "it keeps exiting and being restarted"}, nil
		}
		if !step.GetAwaitEnd() {
			condition := &api.Condition{}
			if health := step.GetAwaitHealth(); health != nil {
				condition = l.awaitHealth(ctx, health)
			} else {
				l.awaitQuiet(milliseconds(step.GetAwaitQuietMs()))
			}
			if !l.stub.ending() {
				return condition, ctx.Err()
			}
		}
		if err := l.await(ctx); err != nil {
			return nil, err
		}
	}
}

func milliseconds(n int64) time.Duration { return time.Duration(n) * time.Millisecond }

// awaitQuiet returns once every process waits for something other than the CPU or the disk. By
// then a server is listening and a one-shot command has ended. The kernel has no event for it.
func (l *life) awaitQuiet(limit time.Duration) {
	// The count of runnable threads costs far less to read than their states, and so takes less from them.
	load, err := unix.Open("/proc/loadavg", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	defer unix.Close(load)
	var text [64]byte
	for began := time.Now(); time.Since(began) < limit; time.Sleep(max(15*time.Millisecond, time.Since(began)/20)) {
		boot.Yield()
		n, _ := unix.Pread(load, text[:], 0)
		// Twice, since one that was asleep may have been woken by another that then fell asleep.
		if bytes.Contains(text[:max(n, 0)], []byte(" 1/")) && !l.busy() && !l.busy() {
			return
		}
	}
}

func (l *life) busy() bool {
	threads, _ := os.ReadFile(l.groups.init.path + "/cgroup.threads")
	for id := range strings.FieldsSeq(string(threads)) {
		// One that has just exited may have woken another.
		stat, err := os.ReadFile("/proc/" + id + "/stat")
		if state := stat[bytes.LastIndexByte(stat, ')')+1:]; err != nil || bytes.HasPrefix(state, []byte(" R")) || bytes.HasPrefix(state, []byte(" D")) {
			return true
		}
	}
	return false
}

// awaitHealth counts failures on Docker's schedule, but also looks in between, to notice health sooner.
func (l *life) awaitHealth(ctx context.Context, health *api.Health) *api.Condition {
	op := &api.Operation{TimeoutMs: health.GetTimeoutMs(), Kind: &api.Operation_Command{Command: &api.Command{Argv: api.Bytes(health.GetArgv())}}}
	began, interval := time.Now(), milliseconds(health.GetIntervalMs())
	due := began.Add(max(interval, milliseconds(health.GetStartPeriodMs())))
	for failures := uint32(0); ctx.Err() == nil && !l.stub.ending(); {
		counts, output := !time.Now().Before(due), &console{held: true}
		result, err := l.runCommand(ctx, op, &journal{console: output, started: func(operation.Process) {}})
		if err == nil && result.GetExitCode() == 0 {
			break
		}
		if counts {
			failures, due = failures+1, time.Now().Add(interval)
		}
		if failures >= health.GetRetries() {
			detail := string(output.take())
			if err != nil {
				detail = err.Error()
			} else if result.GetTimedOut() {
				detail += "it timed out"
			}
			return &api.Condition{State: api.Condition_UNHEALTHY, Detail: detail[max(0, len(detail)-4<<10):]}
		}
		time.Sleep(min(time.Until(due), interval, max(100*time.Millisecond, time.Since(began)/8)))
	}
	return &api.Condition{}
}
