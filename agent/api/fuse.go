package api

import (
	"encoding/binary"
	"fmt"
	"io"
)

const (
	// MaxTransfer is the most that one FUSE message reads or writes.
	MaxTransfer = 128 << 10
	// MaxFUSEMessage leaves room for its headers.
	MaxFUSEMessage = MaxTransfer + 4<<10
)

// SplitFUSE cuts a stream into FUSE messages, each of which starts with its length.
func SplitFUSE(stream io.Reader, each func(message []byte) error) error {
	const shortest = 16
	for buffer := make([]byte, MaxFUSEMessage); ; {
		if _, err := io.ReadFull(stream, buffer[:4]); err != nil {
			return err
		}
		length := binary.LittleEndian.Uint32(buffer)
		if length < shortest || length > MaxFUSEMessage {
			return fmt.Errorf("a FUSE message of %d bytes", length)
		}
		if _, err := io.ReadFull(stream, buffer[4:length]); err != nil {
			return err
		}
		if err := each(buffer[:length]); err != nil {
			return err
		}
	}
}
