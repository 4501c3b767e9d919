// Package api is the ttrpc contract between the engine and its clients.
package api

import (
	"crypto/rand"
	"errors"
	"io"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Refused is the class of error for a request that would fail again just as it stands.
const Refused = codes.InvalidArgument

// Refusef returns an error of the class [Refused].
func Refusef(format string, args ...any) error { return status.Errorf(Refused, format, args...) }

// The values of Range.status.
const (
	// Starting includes waiting for room.
	Starting = "starting"
	Running  = "running"
	// Degraded means that a guest has stopped.
	Degraded = "degraded"
	Removing = "removing"
)

// WarmPoolStage is the name of a [Stage] that only a range taken from the warm pool has.
const WarmPoolStage = "spare"

// RandomWord makes a name unique.
func RandomWord(letters int) string { return strings.ToLower(rand.Text()[:letters]) }

// Follow reads a streaming call to its end, passing on its progress, and returns its last other event.
func Follow(receive func() (*Event, error), progress func(string)) (last *Event, _ error) {
	for {
		switch event, err := receive(); {
		case errors.Is(err, io.EOF):
			return last, nil
		case err != nil:
			return last, err
		case event.GetProgress() != "":
			progress(event.GetProgress())
		default:
			last = event
		}
	}
}

// MaxRecording is the size at which the recording of a network stops.
const MaxRecording = 128 << 20
