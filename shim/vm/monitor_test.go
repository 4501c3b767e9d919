package vm

import (
	"bytes"
	"strings"
	"testing"
	"unicode"

	"gotest.tools/v3/assert"
)

// Whatever QEMU says before it exits, a call ends, and with nothing that could steer a terminal.
func FuzzMonitor(f *testing.F) {
	f.Add([]byte(`{"event": "MIGRATION", "data": {"status": "failed"}}` + "\n" + `{"return": {}}` + "\n"))
	f.Add([]byte(`{"error": {"desc": "\u001b[2J"}}` + "\n"))
	f.Add(bytes.Repeat([]byte("["), 100_000))
	f.Fuzz(func(t *testing.T, said []byte) {
		var open files
		defer open.close()
		ours, theirs := open.socketPair()
		assert.NilError(t, open.err)
		m := newMonitor(ours, func(message) {})
		go func() {
			_, _ = theirs.Read(make([]byte, 1024))
			_, _ = theirs.Write(said)
			_ = theirs.Close()
		}()
		if err := m.loadDevices(t.Context(), 3); err != nil {
			assert.Assert(t, !strings.ContainsFunc(err.Error(), unicode.IsControl), err)
		}
		<-m.closed
	})
}
