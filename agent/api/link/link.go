// Package link turns the guest's serial port, one endless stream of bytes, into
// a series of connections.
//
// A clone or a reconnect can leave half a message in either direction, and the
// guest is not reliably told that it happened. So the host frames what it sends:
//
//	frame    = epoch, length, payload, epoch
//	greeting = magic, epoch
//	note     = noteMagic, length, payload
//
// A connection opens with enough zeros to complete any frame, which then fails
// its closing check, a note, and a greeting with a new random epoch. The guest repeats
// the greeting with noteMagic, followed by the length and payload of its answer to the
// note, and the host discards all that came before. What the guest sends after that
// needs no frames, because the host does see a connection end.
//
// The note lets a clone be woken without its server running at all, whose code an emulator
// would have to translate. The connection is dormant until the host sends a frame or the guest
// rings the bell. The agent in an older snapshot skips the note and repeats the greeting as it is.
package link

import (
	"bufio"
	"bytes"
	"encoding/binary"
)

const (
	magic     = "\xffrange\x01\xfe"
	noteMagic = "\xffrange\x02\xfe"
	// bell can be the first byte after an answer, which the first of a ttrpc message cannot.
	bell       = 0xff
	epochSize  = 8
	lengthSize = 2
	maxPayload = 16 << 10
	maxFrame   = epochSize + lengthSize + maxPayload + epochSize
)

// skipMagic discards input up to and including either magic, and returns that.
func skipMagic(r *bufio.Reader) (string, error) {
	for {
		next, err := r.Peek(len(magic))
		if err != nil {
			return "", err
		}
		if found := string(next); found == magic || found == noteMagic {
			_, err = r.Discard(len(found))
			return found, err
		}
		buffered, _ := r.Peek(r.Buffered())
		skip := len(buffered)
		if i := bytes.IndexByte(buffered[1:], magic[0]); i >= 0 {
			skip = 1 + i
		}
		_, _ = r.Discard(skip)
	}
}

func appendSized(to, payload []byte) []byte {
	return append(binary.BigEndian.AppendUint16(to, uint16(len(payload))), payload...)
}

// peekSized consumes nothing. It returns a payload that comes with its length after
// some bytes, and a number of bytes after it. It reports false if the length is too great.
func peekSized(r *bufio.Reader, before, after int) (payload, trailer []byte, ok bool) {
	header, err := r.Peek(before + lengthSize)
	if err != nil {
		return nil, nil, false
	}
	size := int(binary.BigEndian.Uint16(header[before:]))
	if size > maxPayload {
		return nil, nil, false
	}
	all, err := r.Peek(len(header) + size + after)
	if err != nil {
		return nil, nil, false
	}
	return all[len(header):][:size], all[len(header)+size:], true
}
