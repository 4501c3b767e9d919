// Package api is the ttrpc contract of the guest agent, with the limits and the
// classes of error that both ends rely on.
package api

import (
	"context"
	"errors"
	"regexp"
	"strings"
	"time"
	"unicode"

	"github.com/containerd/ttrpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const (
	// Chunk is the most data of one stream that a message carries. It is a whole number of pages, and fills a slot.
	Chunk = SlotSize - 4<<10
	// Wait is the longest that the agent keeps a call waiting, unless it is patient.
	Wait = 10 * time.Second
	// InitID is the id of the operation that is the workload's init. It alone outlives a session.
	InitID = "init"
	// IdleInit is a name for init's program that stands for one of the agent's own, which only reaps orphans.
	IdleInit = "/sbin/rangectl-idle"
	// Verdict begins the message of every error of the class [Tampered].
	Verdict = "the guest's agent sent "
	// PortName names the virtio-serial port of the control channel.
	PortName = "range.agent"
	// VolumeFolder is where the archive that fills a volume has its content.
	VolumeFolder = "volume"
	// ResolverAddress is where a container finds its [Resolver].
	ResolverAddress = "127.0.0.11"
)

// The classes of error in Operations. They are status codes, so they survive
// being passed along by the shim and the engine.
const (
	// Unreachable means that the call or its reply was lost. It may be repeated.
	Unreachable = codes.Unavailable
	// Unknown means that there is no such range or guest.
	Unknown = codes.NotFound
	// Stopped means that the guest will never answer again.
	Stopped = codes.FailedPrecondition
	// SessionChanged means that the agent has forgotten what it was doing.
	SessionChanged = codes.Aborted
	// Stale means that the operation ran but its result is gone.
	Stale = codes.DataLoss
	// Tampered means that the guest said something that no honest agent could.
	Tampered = codes.Unauthenticated
)

// Class returns the class of an error from a call. Whatever carries no class of
// its own went wrong on the way, and is Unreachable.
func Class(err error) codes.Code {
	if errors.Is(err, context.Canceled) {
		return codes.Canceled
	}
	if s, ok := status.FromError(err); ok && !errors.Is(err, ttrpc.ErrClosed) && s.Code() != codes.DeadlineExceeded {
		return s.Code()
	}
	return Unreachable
}

// Message returns an error's text without the wrapping that an RPC gives it.
func Message(err error) string {
	var rpc interface {
		error
		GRPCStatus() *status.Status
	}
	if errors.As(err, &rpc) {
		return strings.Replace(err.Error(), rpc.Error(), rpc.GRPCStatus().Message(), 1)
	}
	return err.Error()
}

// escapes matches the sequences that colour text and move the cursor.
var escapes = regexp.MustCompile(`\x1b\[[0-?]*[ -/]*[@-~]`)

// Printable makes a guest's text safe to show in a terminal or a log.
func Printable(text string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case r == '\r':
			return -1
		case r == '\n' || r == '\t' || unicode.IsPrint(r):
			return r
		}
		return unicode.ReplacementChar
	}, escapes.ReplaceAllString(text, ""))
}

// Excerpt gives the last lines of a guest's text under a title, to go after an error. It is empty if the text is.
func Excerpt(title string, text []byte) string {
	lines := strings.Split(strings.TrimSpace(Printable(string(text[max(0, len(text)-8<<10):]))), "\n")
	if lines[0] == "" {
		return ""
	}
	return "\n" + title + ":\n  " + strings.Join(lines[max(0, len(lines)-20):], "\n  ")
}

// Bytes converts arguments or variables for a [Command].
func Bytes(texts []string) [][]byte {
	out := make([][]byte, len(texts))
	for i, text := range texts {
		out[i] = []byte(text)
	}
	return out
}

// Strings is the inverse of [Bytes].
func Strings(texts [][]byte) []string {
	out := make([]string, len(texts))
	for i, text := range texts {
		out[i] = string(text)
	}
	return out
}
