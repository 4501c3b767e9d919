package provider

import (
	"bufio"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"net"
	"slices"

	agent "ranges/agent/api"
)

// A message is three lengths, each of 8 bytes, and then what they measure: a
// JSON object, and two runs of raw bytes. Before its reply, a call may be sent
// messages that have only "progress".
type lengths struct{ JSON, First, Second uint64 }

type request struct {
	Call string `json:"call"`

	// For variables, prepare and up. Dir is the task's folder. Envs has the variables of every sample, and Env those of one.
	Envs     []map[string]string `json:"envs"`
	Dir      string              `json:"dir"`
	Prebuilt bool                `json:"prebuilt"`
	Config   json.RawMessage     `json:"config"`
	Sample   sample              `json:"sample"`
	// For down and keep.
	Ranges []string `json:"ranges"`
	// For finish.
	Cleanup bool `json:"cleanup"`

	// For the calls on one sandbox.
	Range   string            `json:"range"`
	Service string            `json:"service"`
	User    *string           `json:"user"`
	Argv    []string          `json:"argv"`
	Env     map[string]string `json:"env"`
	Cwd     string            `json:"cwd"`
	Timeout float64           `json:"timeout"`
	Path    string            `json:"path"`
	Limit   int               `json:"limit"`
	input   []byte
}

type sample struct {
	Run   string `json:"run"`
	Task  string `json:"task"`
	ID    string `json:"id"`
	Epoch string `json:"epoch"`
}

type reply struct {
	Progress string `json:"progress,omitempty"`
	Fault    *fault `json:"fault,omitempty"`
	// Warnings are for the eval's log, and Text for its user.
	Warnings []string `json:"warnings,omitempty"`
	Text     string   `json:"text,omitempty"`

	Range    string `json:"range,omitempty"`
	Foothold string `json:"foothold,omitempty"`
	// Services are the sandboxes besides the foothold.
	Services []string    `json:"services,omitempty"`
	Ports    []published `json:"ports,omitempty"`
	// For variables.
	Variables []string `json:"variables,omitempty"`
	// Record is for the sample's transcript.
	Record any `json:"record,omitempty"`
	// Events are for the sample's transcript too.
	Events []serviceExit `json:"events,omitempty"`
	// Recorded are the networks to ask for a "recording" of, with their name as the path.
	Recorded []string `json:"recorded,omitempty"`
	ExitCode uint32   `json:"exit_code"`
	Command  string   `json:"command,omitempty"`

	stdout, stderr []byte
	// file follows stdout, in parts that would be dear to join.
	file net.Buffers
}

// The kinds of fault. The adapter has an exception for each.
const (
	prerequisite   = "prerequisite"
	failed         = "failed"
	unavailable    = "unavailable"
	infrastructure = "infrastructure"
	sessionChanged = "session-changed"
	stale          = "stale"
	tampered       = "tampered"
	timedOut       = "timeout"
	noResponse     = "no-response"
	osError        = "os"
	overLimit      = "limit"
	noSuchUser     = "user"
	badValue       = "value"
)

// fault is a call's failure. Its message may reach the model.
type fault struct {
	Kind    string `json:"kind"`
	Message string `json:"message"`
	Errno   uint32 `json:"errno,omitempty"`
	Path    string `json:"path,omitempty"`
	// Log is what only the eval's log should have.
	Log string `json:"log,omitempty"`
	// output is the end of what a command printed before it timed out.
	stdout, stderr []byte
}

func (f *fault) Error() string { return f.Message }

type handler func(ctx context.Context, req *request, progress func(string)) (*reply, error)

func serveCalls(ctx context.Context, conn net.Conn, handle handler) {
	defer conn.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// Reading goes on during a call, since that is how its cancellation arrives.
	for in := bufio.NewReader(conn); ; {
		req, err := readRequest(in)
		if err != nil {
			return
		}
		go func() {
			r, err := handle(ctx, req, func(step string) { writeReply(conn, &reply{Progress: step}) })
			if err != nil {
				f, ok := errors.AsType[*fault](err)
				if !ok {
					f = &fault{Kind: failed, Message: agent.Message(err)}
				}
				r = &reply{Fault: f, stdout: f.stdout, stderr: f.stderr}
			}
			writeReply(conn, r)
		}()
	}
}

func readRequest(in io.Reader) (*request, error) {
	var size lengths
	if err := binary.Read(in, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	message := make([]byte, size.JSON+size.First+size.Second)
	if _, err := io.ReadFull(in, message); err != nil {
		return nil, err
	}
	req := &request{input: message[size.JSON:]}
	return req, json.Unmarshal(message[:size.JSON], req)
}

// writeReply can only fail if the caller has gone.
func writeReply(conn net.Conn, r *reply) {
	encoded, _ := json.Marshal(r)
	first := len(r.stdout)
	for _, part := range r.file {
		first += len(part)
	}
	header, _ := binary.Append(nil, binary.BigEndian, lengths{uint64(len(encoded)), uint64(first), uint64(len(r.stderr))})
	_, _ = new(slices.Concat(net.Buffers{header, encoded, r.stdout}, r.file, net.Buffers{r.stderr})).WriteTo(conn)
}
