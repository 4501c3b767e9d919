package doctor

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	agent "ranges/agent/api"
	"ranges/agent/api/session"
	"ranges/rangectl/api"
	"ranges/rangectl/client"
	"ranges/rangectl/settings"
)

const (
	// minimumPause is well above clockTolerance, so a clock that stopped with its guest is detected.
	minimumPause = 5 * time.Second
	transferMiB  = 64
	transferPath = "/var/tmp/self-test"
)

// selfTest is the state that the steps share. All its ranges are under the client's lease.
type selfTest struct {
	client   *client.Client
	progress func(string)
	request  *api.UpRequest

	rangeNames []string
	// randomValues has the first UUID that each range's kernel generated.
	randomValues  []string
	clone         foothold
	cloneDuration time.Duration
	snapshotName  string
	payload       []byte
}

// selfTestStep returns the duration of the operation that it tests.
type selfTestStep struct {
	name, detail string
	run          func(context.Context) (time.Duration, error)
}

// runSelfTest reports each step until one fails, and then removes all that the steps made.
func runSelfTest(ctx context.Context, c *client.Client, progress func(string), report func(Check) bool) {
	const fix = `run no eval on this host, and report this with the output of "rangectl version" and "uname -a"`
	t := &selfTest{client: c, progress: progress}
	for _, step := range t.listSteps() {
		duration, err := step.run(ctx)
		check := outcome(step.name, step.detail, err, fix)
		check.Seconds = duration.Seconds()
		if !report(check) {
			break
		}
	}
	if err := t.removeResources(context.WithoutCancel(ctx)); err != nil {
		report(outcome("cleanup", "", err, fix))
	}
}

func (t *selfTest) listSteps() []selfTestStep {
	pause := selfTestStep{"pause", "resumed a range from the warm pool, with the right time and its own entropy", t.testPause}
	if _, isCluster := settings.Cluster(); isCluster {
		pause.detail = "not tested, because a cluster has no warm pool"
		pause.run = func(context.Context) (time.Duration, error) { return 0, nil }
	}
	return []selfTestStep{
		{"checkpoint", "made the checkpoint of two guests, or found it in the cache", t.testCheckpoint},
		{"clone", "started a clone, with the right time and a working network", t.testClone},
		pause,
		{"snapshot", "saved a running range", t.testSnapshot},
		{"fork", "started a copy of the snapshot, with its process, memory and disk", t.testFork},
		{"upload", fmt.Sprintf("wrote %d MiB to a guest", transferMiB), t.testUpload},
		{"download", fmt.Sprintf("read the same %d MiB back", transferMiB), t.testDownload},
	}
}

func measureDuration(operation func() error) (time.Duration, error) {
	startTime := time.Now()
	err := operation()
	return time.Since(startTime), err
}

// startRange starts a range and checks its clock, entropy and network. The duration is that of the start alone.
func (t *selfTest) startRange(ctx context.Context, request *api.UpRequest) (*api.Range, time.Duration, error) {
	startTime := time.Now()
	started, err := t.client.Up(ctx, request, t.progress)
	if err != nil {
		return nil, 0, err
	}
	duration := time.Since(startTime)
	t.rangeNames = append(t.rangeNames, started.GetName())
	guest := foothold{t.client, started.GetName()}
	randomValue, err := guest.runScript(ctx, "cat /proc/sys/kernel/random/uuid")
	if err != nil {
		return nil, 0, err
	}
	if slices.Contains(t.randomValues, randomValue) {
		return nil, 0, fmt.Errorf("two ranges generated the same random value, %q", randomValue)
	}
	t.randomValues = append(t.randomValues, randomValue)
	if err := guest.checkClock(ctx); err != nil {
		return nil, 0, err
	}
	return started, duration, guest.pingPeer(ctx)
}

func (t *selfTest) testCheckpoint(ctx context.Context) (time.Duration, error) {
	request, err := newTrialRequest(ctx, t.client, t.progress)
	if err != nil {
		return 0, err
	}
	t.request = request
	return measureDuration(func() error { return t.client.Prepare(ctx, request, t.progress) })
}

func (t *selfTest) testClone(ctx context.Context) (time.Duration, error) {
	started, duration, err := t.startRange(ctx, t.request)
	t.clone = foothold{t.client, started.GetName()}
	t.cloneDuration = duration
	return duration, err
}

func (t *selfTest) testPause(ctx context.Context) (time.Duration, error) {
	// A start with Again takes a range from the pool if it has one, and then refills it.
	request := proto.CloneOf(t.request)
	request.Again = true
	if _, _, err := t.startRange(ctx, request); err != nil {
		return 0, err
	}
	t.progress("leaving a range paused")
	select {
	case <-time.After(minimumPause + 2*t.cloneDuration):
	case <-ctx.Done():
		return 0, context.Cause(ctx)
	}
	started, duration, err := t.startRange(ctx, request)
	if err != nil {
		return 0, err
	}
	if !slices.ContainsFunc(started.GetStages(), func(s *api.Stage) bool { return s.GetName() == api.WarmPoolStage }) {
		return 0, errors.New("the warm pool had no range\nFix: run this again when the engine has free capacity")
	}
	return duration, t.dropPooledRanges(ctx)
}

func (t *selfTest) testSnapshot(ctx context.Context) (time.Duration, error) {
	const createState = `echo disk >/var/tmp/state; echo memory >/dev/shm/state
		sleep 3600 >/dev/null 2>&1 & echo $! >/dev/shm/pid`
	if _, err := t.clone.runScript(ctx, createState); err != nil {
		return 0, err
	}
	t.snapshotName = "self-test-" + api.RandomWord(8)
	return measureDuration(func() error {
		request := &api.SnapshotRequest{Range: t.clone.rangeName, Name: t.snapshotName}
		_, err := client.Follow(ctx, t.client, api.EngineClient.Snapshot, request, t.progress)
		return err
	})
}

func (t *selfTest) testFork(ctx context.Context) (time.Duration, error) {
	request := client.Fork(t.snapshotName)
	request.Lease = t.client.Lease()
	started, duration, err := t.startRange(ctx, request)
	if err != nil {
		return 0, err
	}
	const readState = "dd if=/var/tmp/state iflag=direct bs=4096; cat /dev/shm/state /proc/$(cat /dev/shm/pid)/comm"
	state, err := foothold{t.client, started.GetName()}.runScript(ctx, readState)
	if err != nil {
		return 0, err
	}
	if expected := "disk\nmemory\nsleep"; state != expected {
		return 0, fmt.Errorf("the copy's state is %q; expected %q", state, expected)
	}
	return duration, nil
}

func (t *selfTest) testUpload(ctx context.Context) (time.Duration, error) {
	t.payload = make([]byte, transferMiB<<20)
	_, _ = rand.Read(t.payload) // it never fails
	operation := &agent.Operation{Kind: &agent.Operation_WriteFile{WriteFile: []byte(transferPath)}}
	return measureDuration(func() error {
		return t.clone.runOperation(ctx, session.Request{Operation: operation, Stdin: bytes.NewReader(t.payload)})
	})
}

func (t *selfTest) testDownload(ctx context.Context) (time.Duration, error) {
	read := &agent.ReadFile{Path: []byte(transferPath), Limit: transferMiB << 20}
	operation := &agent.Operation{Kind: &agent.Operation_ReadFile{ReadFile: read}}
	received := bytes.NewBuffer(make([]byte, 0, len(t.payload)))
	duration, err := measureDuration(func() error {
		return t.clone.runOperation(ctx, session.Request{Operation: operation, Stdout: received, Batch: true})
	})
	if err != nil {
		return 0, err
	}
	if !bytes.Equal(received.Bytes(), t.payload) {
		return 0, fmt.Errorf("the %d bytes read differ from the %d written", received.Len(), len(t.payload))
	}
	return duration, nil
}

func (t *selfTest) dropPooledRanges(ctx context.Context) error {
	_, err := client.Call(ctx, t.client, api.EngineClient.DropSpares, &api.Name{Name: t.client.Lease()})
	return err
}

func (t *selfTest) removeResources(ctx context.Context) error {
	errs := t.client.Down(ctx, t.rangeNames, true)
	errs = append(errs, t.dropPooledRanges(ctx))
	if t.snapshotName != "" {
		_, err := client.Call(ctx, t.client, api.EngineClient.RemoveSnapshot, &api.Name{Name: t.snapshotName})
		if agent.Class(err) != agent.Unknown {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}
