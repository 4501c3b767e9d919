package snapshot

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"os"

	"ranges/images"
)

// The packed form of a file leaves out its zeros. It is a series of runs in rising
// order, each an offset and a length (8 bytes each, big-endian) and then that many bytes.
// A run is as many blocks that are not all zero as follow each other within one window.
const block, window = 4 << 10, 1 << 20

type run struct{ Offset, Length int64 }

// Pack writes the packed form of a file, which is the same wherever the file has holes.
func Pack(to io.Writer, file *os.File) error {
	buffer, done := make([]byte, window), int64(0)
	_, err := images.Extents(file, func(offset, length int64) error {
		for done = max(done, offset/window*window); done < offset+length; done += window {
			n, err := file.ReadAt(buffer, done)
			if err != nil && !errors.Is(err, io.EOF) {
				return err
			}
			if err := packWindow(to, done, buffer[:n]); err != nil {
				return err
			}
		}
		return nil
	})
	return err
}

var zeros [block]byte

func packWindow(to io.Writer, offset int64, data []byte) error {
	empty := func(at int) bool { return bytes.HasPrefix(zeros[:], data[at:min(at+block, len(data))]) }
	for start, end := 0, 0; start < len(data); start = end + block {
		for end = start; end < len(data) && !empty(end); {
			end = min(end+block, len(data))
		}
		if end == start {
			continue
		}
		if err := binary.Write(to, binary.BigEndian, run{offset + int64(start), int64(end - start)}); err != nil {
			return err
		}
		if _, err := to.Write(data[start:end]); err != nil {
			return err
		}
	}
	return nil
}

// Unpack undoes Pack. It writes each byte at most once, and none past the size.
func Unpack(to io.WriterAt, from io.Reader, size int64) error {
	buffer := make([]byte, window)
	for done := int64(0); ; {
		var r run
		if err := binary.Read(from, binary.BigEndian, &r); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if r.Offset < done || r.Length <= 0 || r.Length > window || r.Offset > size-r.Length {
			return errors.New("it is not a packed file of its stated size")
		}
		if _, err := io.ReadFull(from, buffer[:r.Length]); err != nil {
			return err
		}
		if _, err := to.WriteAt(buffer[:r.Length], r.Offset); err != nil {
			return err
		}
		done = r.Offset + r.Length
	}
}
