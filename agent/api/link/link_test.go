package link

import (
	"bytes"
	"context"
	"io"
	"net"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"gotest.tools/v3/assert"
)

// wire records what a host sends, and repeats its greeting as the agent in an older snapshot would.
type wire struct {
	net.Conn
	sent, replies bytes.Buffer
}

func (w *wire) Write(p []byte) (int, error) {
	if w.sent.Len() == 0 {
		w.replies.Write(p[len(p)-len(magic)-epochSize:])
	}
	return w.sent.Write(p)
}

func (w *wire) Read(p []byte) (int, error)       { return w.replies.Read(p) }
func (w *wire) SetWriteDeadline(time.Time) error { return nil }

// sent returns the bytes that a host puts on the port to connect and say something.
func sent(t testing.TB, note string, message []byte) []byte {
	t.Helper()
	w := &wire{}
	conn, err := Connect(context.Background(), w, []byte(note))
	assert.NilError(t, err)
	_, err = conn.Write(message)
	assert.NilError(t, err)
	return w.sent.Bytes()
}

type port struct {
	io.Reader
	io.Writer
	io.Closer
}

// received returns the notes, and what each connection delivers, to a guest whose port carries these bytes.
func received(stream []byte) (notes []string, messages [][]byte) {
	l := Listen(port{Reader: bytes.NewReader(stream), Writer: io.Discard}, func(note []byte) []byte {
		notes = append(notes, string(note))
		return nil
	})
	for {
		conn, err := l.Accept()
		if err != nil {
			return notes, messages
		}
		message, _ := io.ReadAll(conn)
		messages = append(messages, message)
	}
}

func TestACutAtAnyByteCorruptsNothing(t *testing.T) {
	// The payload holds what would fool a reader that looked for markers in it.
	first := slices.Concat(bytes.Repeat([]byte("x"), maxPayload-4), []byte(magic), []byte("12345678 and more"), []byte(noteMagic))
	stream, second := sent(t, "one", first), sent(t, "two", []byte("second"))
	for cut := maxFrame - 1; cut <= len(stream); cut++ {
		if cut == maxFrame+100 {
			cut += maxPayload - 200 // the middle of a payload is all alike
		}
		notes, messages := received(slices.Concat(stream[:cut], second))
		assert.Assert(t, slices.Equal(notes, []string{"two"}) || slices.Equal(notes, []string{"one", "two"}), "cut at %d: %q", cut, notes)
		assert.Equal(t, string(messages[len(messages)-1]), "second", "cut at %d", cut)
		assert.Assert(t, len(messages) == 1 || bytes.HasPrefix(first, messages[0]), "cut at %d", cut)
	}
	_, messages := received(slices.Concat(stream, second))
	assert.DeepEqual(t, messages[0], first)
}

func TestANoteAloneIsAnsweredWithoutAConnection(t *testing.T) {
	notes, messages := received(slices.Concat(sent(t, "one", []byte("first")), sent(t, "two", nil), sent(t, "three", nil)))
	assert.DeepEqual(t, notes, []string{"one", "two", "three"})
	assert.DeepEqual(t, messages, [][]byte{[]byte("first")})
}

func TestTheBellStirsTheHostWheneverItWasRung(t *testing.T) {
	for _, early := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			host, guest := net.Pipe()
			defer host.Close()
			l := Listen(guest, bytes.ToUpper)
			go func() {
				if conn, err := l.Accept(); err == nil {
					_, _ = io.Copy(conn, conn)
				}
			}()
			if early {
				l.Ring()
			}
			conn, err := Connect(t.Context(), host, []byte("note"))
			assert.NilError(t, err)
			assert.Equal(t, string(conn.Answer), "NOTE")
			stirred, reply := false, make([]byte, 4)
			conn.Stirred = func() { stirred = true }
			go io.ReadFull(conn, reply) //nolint:errcheck // the reply is checked
			synctest.Wait()
			assert.Equal(t, stirred, early)
			l.Ring()
			synctest.Wait()
			assert.Assert(t, stirred)
			_, err = conn.Write([]byte("echo"))
			assert.NilError(t, err)
			synctest.Wait()
			assert.Equal(t, string(reply), "echo")
		})
	}
}

func TestHostSkipsWhatAnEarlierConnectionLeft(t *testing.T) {
	w := &wire{}
	w.replies.WriteString("stale" + magic + "oldepoch half a rep" + noteMagic + "oldepoch\x00\x03old\xff")
	conn, err := Connect(t.Context(), w, nil)
	assert.NilError(t, err)
	assert.Equal(t, len(conn.Answer), 0)
	w.replies.WriteString("fresh")
	reply, _ := io.ReadAll(conn)
	assert.Equal(t, string(reply), "fresh")

	w = &wire{}
	w.replies.Write(bytes.Repeat([]byte(noteMagic), maxStale/len(noteMagic)+1))
	_, err = Connect(t.Context(), w, nil)
	assert.ErrorIs(t, err, ErrFlood)
}

func FuzzGuestRecoversFromAnything(f *testing.F) {
	f.Add([]byte(noteMagic + "\x00\x01a" + magic + "epoch..!epoch..!\x00\x05ab"))
	f.Add([]byte(noteMagic + "\x40\x00"))
	f.Add([]byte(magic[:4]))
	fresh := sent(f, "note", []byte("fresh"))
	f.Fuzz(func(t *testing.T, stale []byte) {
		notes, messages := received(slices.Concat(stale, fresh))
		assert.Equal(t, notes[len(notes)-1], "note")
		assert.Equal(t, string(messages[len(messages)-1]), "fresh")
	})
}
