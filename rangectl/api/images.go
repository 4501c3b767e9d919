package api

import (
	"google.golang.org/grpc/status"
)

const (
	// ChunkSize is the most of an image or a snapshot that one message carries.
	ChunkSize = 1 << 20
	// MaxDocument bounds an index, a manifest or a configuration, so that one message can carry it.
	MaxDocument = 3 << 20
)

// Missingf returns an error of the class [Refused] from which [Missing] gets the name of an image.
func Missingf(name, format string, args ...any) error {
	detailed, err := status.Newf(Refused, format, args...).WithDetails(&MissingImage{Name: name})
	if err != nil {
		return Refusef(format, args...)
	}
	return detailed.Err()
}

// Missing returns the image whose absence caused an error, if that was the cause.
func Missing(err error) (name string, ok bool) {
	for _, detail := range status.Convert(err).Details() {
		if missing, ok := detail.(*MissingImage); ok {
			return missing.GetName(), true
		}
	}
	return "", false
}
