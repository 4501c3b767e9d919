package provider

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"google.golang.org/grpc/status"

	agent "ranges/agent/api"
	"ranges/agent/api/session"
	"ranges/rangectl/api"
	"ranges/rangectl/client"
	shim "ranges/shim/api"
)

const (
	fileTimeout = 600 * time.Second
	// maxArguments is beyond what the guest's kernel takes, and within what a message holds.
	maxArguments = 3 << 20
)

// sandbox is the foothold of one sample's range, or one of its services, in the session that it had at the start.
type sandbox struct {
	client  *client.Client
	target  *agent.Target
	session *session.Session
	retries *policy
	// postMortem logs the end of a sandbox once, however often the model tries it again.
	postMortem sync.Once
	ports      []published

	// The foothold of a compose project has all its services by name, and ends the forwarding of their ports.
	services  map[string]*sandbox
	unpublish func()
}

// callGuest runs call. If that fails because the host's disk is full, the fault is one that Inspect does not score.
func (s *sandbox) callGuest(
	ctx context.Context, req *request, call func(context.Context, *request) (*reply, error),
) (*reply, error) {
	out, err := call(ctx, req)
	f, isFault := errors.AsType[*fault](err)
	if !isFault || (f.Kind != unavailable && f.Kind != noResponse) {
		return out, err
	}
	guest, _ := client.Call(ctx, s.client, api.EngineClient.Describe, s.target) // without it, the fault stands
	if state := guest.GetStatus(); state.GetWaitingForDisk() || state.GetStopReason() == shim.StopReason_HOST_DISK_FULL {
		return nil, &fault{Kind: infrastructure, Message: "the host's disk is full, so the guest cannot run", Log: f.Log}
	}
	return out, err
}

func (s *sandbox) exec(ctx context.Context, req *request) (*reply, error) {
	var env []string
	for _, key := range slices.Sorted(maps.Keys(req.Env)) {
		env = append(env, key+"="+req.Env[key])
	}
	size := 0
	for _, text := range slices.Concat(req.Argv, env, []string{req.Cwd}) {
		if size += len(text) + 8; strings.Contains(text, "\x00") {
			return nil, errNullByte
		}
	}
	if size > maxArguments {
		return unstarted(&agent.Failure{Message: syscall.E2BIG.Error()}), nil
	}
	stdout, stderr := &session.Tail{Limit: req.Limit}, &session.Tail{Limit: req.Limit}
	op := &agent.Operation{
		Directory: []byte(req.Cwd), TimeoutMs: (seconds(max(req.Timeout, 0)) + time.Millisecond - 1).Milliseconds(),
		Kind: &agent.Operation_Command{Command: &agent.Command{Argv: agent.Bytes(req.Argv), Env: agent.Bytes(env)}},
	}
	result, err := s.run(ctx, req, session.Request{Operation: op, Stdout: stdout, Stderr: stderr, Retry: s.retries.exec})
	failure := result.GetFailure()
	switch {
	case errors.Is(err, session.ErrNoResponse) || result.GetTimedOut():
		f := &fault{Kind: timedOut, stdout: stdout.Bytes(), stderr: stderr.Bytes()}
		if f.Message = "Command timed out after " + strconv.FormatFloat(req.Timeout, 'f', -1, 64) + " seconds"; err != nil {
			f.Kind = noResponse
		}
		return nil, f
	case err != nil:
		return nil, s.explain(ctx, err)
	case failure.GetSubject() == agent.Failure_PROGRAM && errors.Is(syscall.Errno(failure.GetErrno()), os.ErrPermission):
		return nil, &fault{Kind: osError, Errno: failure.GetErrno(), Path: append(req.Argv, "")[0]}
	case failure != nil:
		return unstarted(failure), nil
	}
	return &reply{ExitCode: result.GetExitCode(), stdout: stdout.Bytes(), stderr: stderr.Bytes()}, nil
}

// errNullByte has the wording that Inspect looks for.
var errNullByte = &fault{Kind: badValue, Message: "embedded null byte"}

// unstarted is the result that a shell would give.
func unstarted(failure *agent.Failure) *reply {
	return &reply{ExitCode: uint32(failure.ExitCode()), stderr: []byte(failure.Error() + "\n")}
}

func (s *sandbox) run(ctx context.Context, req *request, r session.Request) (*agent.Result, error) {
	if req.User != nil {
		r.Operation.User = *req.User
	}
	r.Stdin, r.Batch = bytes.NewReader(req.input), true
	return s.session.Run(ctx, r)
}

// capped collects a file, and holds the agent to the limit that it was given.
type capped struct {
	parts net.Buffers
	limit int
}

func (c *capped) Write(p []byte) (int, error) {
	if c.limit -= len(p); c.limit < 0 {
		return 0, status.Error(agent.Tampered, agent.Verdict+"more of a file than was asked for")
	}
	c.parts = append(c.parts, p) // a session never uses a reply again
	return len(p), nil
}

func (s *sandbox) read(ctx context.Context, req *request) (*reply, error) {
	content := &capped{limit: req.Limit}
	op := &agent.Operation{Kind: &agent.Operation_ReadFile{ReadFile: &agent.ReadFile{Path: []byte(req.Path), Limit: int64(req.Limit)}}}
	if err := s.file(ctx, req, session.Request{Operation: op, Stdout: content}); err != nil {
		return nil, err
	}
	return &reply{file: content.parts}, nil
}

func (s *sandbox) write(ctx context.Context, req *request) (*reply, error) {
	return &reply{}, s.file(ctx, req, session.Request{Operation: &agent.Operation{Kind: &agent.Operation_WriteFile{WriteFile: []byte(req.Path)}}})
}

func (s *sandbox) file(ctx context.Context, req *request, r session.Request) error {
	switch {
	case strings.Contains(req.Path, "\x00"):
		return errNullByte
	case len(req.Path) > maxArguments:
		return &fault{Kind: osError, Errno: uint32(syscall.ENAMETOOLONG)}
	case req.User != nil && *req.User == "":
		return &fault{Kind: noSuchUser, Message: "the user must not be empty"}
	}
	limited, cancel := context.WithTimeoutCause(ctx, fileTimeout, session.ErrNoResponse)
	defer cancel()
	r.Retry = s.retries.file
	result, err := s.run(limited, req, r)
	switch failure := result.GetFailure(); {
	case errors.Is(err, session.ErrNoResponse):
		return &fault{Kind: noResponse, Message: fmt.Sprintf("File operation timed out after %.0f seconds", fileTimeout.Seconds())}
	case err != nil:
		return s.explain(ctx, err)
	case failure == nil:
		return nil
	case failure.GetSubject() == agent.Failure_USER:
		return &fault{Kind: noSuchUser, Message: failure.Error()}
	case failure.GetSubject() == agent.Failure_LIMIT:
		return &fault{Kind: overLimit}
	case failure.GetErrno() != 0:
		return &fault{Kind: osError, Errno: failure.GetErrno(), Path: req.Path}
	default:
		return failure
	}
}

// explain turns a failure of the machinery into a fault.
func (s *sandbox) explain(ctx context.Context, err error) error {
	cause := agent.Message(err)
	f := &fault{Kind: unavailable, Message: cause}
	switch agent.Class(err) {
	case agent.SessionChanged:
		f.Kind = sessionChanged
	case agent.Stale:
		f.Kind, f.Message = stale, cause+"; it was not run again"
	case agent.Tampered:
		f.Kind = tampered
	case agent.Stopped:
	case agent.Unknown:
		f.Message = "the sandbox has been removed"
	default:
		f.Message = "the sandbox cannot be reached" // the cause may name paths of the machine
	}
	if ctx.Err() == nil {
		s.postMortem.Do(func() {
			ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
			defer cancel()
			console, _ := client.Call(ctx, s.client, api.EngineClient.Console, s.target)
			f.Log = fmt.Sprintf("range %s, guest %s: %s%s", s.target.GetRange(), s.target.GetGuest(), cause, agent.Excerpt("the console ends", console.GetText()))
		})
	}
	return f
}

func (s *sandbox) connection(ctx context.Context, req *request) (*reply, error) {
	guest, err := client.Call(ctx, s.client, api.EngineClient.Describe, s.target)
	if err != nil || guest.GetStatus().GetStopped() != "" {
		return nil, &fault{Kind: unavailable, Message: "the sandbox is not running"}
	}
	args := []string{"shell", s.target.GetRange(), s.target.GetGuest()}
	if req.User != nil && *req.User != "" {
		args = append(args, "--user", *req.User)
	}
	return &reply{Command: command(args...), Ports: s.ports}, nil
}

func (s *sandbox) recording(ctx context.Context, req *request) (*reply, error) {
	var pcap bytes.Buffer
	if err := s.client.Recording(ctx, s.target.GetRange(), req.Path, &pcap); err != nil {
		return &reply{Warnings: []string{fmt.Sprintf("the capture of %s in %s is lost: %s", req.Path, s.target.GetRange(), agent.Message(err))}}, nil
	}
	r := &reply{stdout: pcap.Bytes()}
	if pcap.Len() > api.MaxRecording-1<<20 {
		r.Warnings = []string{fmt.Sprintf("the capture of %s in %s stops at its limit of %d MiB", req.Path, s.target.GetRange(), api.MaxRecording>>20)}
	}
	return r, nil
}

func (s *sandbox) snapshot(ctx context.Context, req *request, progress func(string)) (*reply, error) {
	_, err := client.Follow(ctx, s.client, api.EngineClient.Snapshot, &api.SnapshotRequest{Range: s.target.GetRange(), Name: req.Path}, progress)
	switch agent.Class(err) {
	case api.Refused:
		return nil, &fault{Kind: badValue, Message: agent.Message(err)}
	case agent.Stopped, agent.Unknown:
		return nil, s.explain(ctx, err)
	}
	return &reply{}, err
}
