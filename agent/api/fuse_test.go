package api

import (
	"bytes"
	"encoding/binary"
	"testing"

	"gotest.tools/v3/assert"
)

func FuzzFUSEMessagesAreWholeAndBounded(f *testing.F) {
	f.Add([]byte("\x10\x00\x00\x00twelve bytes\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, stream []byte) {
		var passed []byte
		assert.Assert(t, SplitFUSE(bytes.NewReader(stream), func(message []byte) error {
			assert.Assert(t, len(message) <= MaxFUSEMessage && len(message) == int(binary.LittleEndian.Uint32(message)))
			passed = append(passed, message...)
			return nil
		}) != nil)
		assert.Assert(t, bytes.HasPrefix(stream, passed))
	})
}
