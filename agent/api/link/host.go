package link

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"slices"
	"sync"
	"time"
)

const (
	// maxStale is well beyond one message and the port's queue.
	maxStale = 8 << 20
	// writeTimeout frees the host from a guest that has stopped reading.
	writeTimeout = time.Minute
)

// ErrFlood means that a guest sent more than a dead connection could have left behind.
var ErrFlood = errors.New("endless data instead of a greeting")

// Conn is the host's end of a connection.
type Conn struct {
	net.Conn
	// Answer is the guest's answer to the note. The agent in an older snapshot gives none.
	Answer []byte
	// Stirred, if it is set before the first read, is called when the guest rings, replies or goes.
	Stirred func()

	in    *bufio.Reader
	first sync.Once
	epoch []byte
	out   []byte
}

// Connect opens a new connection over the port's socket, ending the one before it.
func Connect(ctx context.Context, port net.Conn, note []byte) (*Conn, error) {
	defer context.AfterFunc(ctx, func() { _ = port.SetDeadline(time.Now()) })()
	limited := &io.LimitedReader{R: port, N: maxStale}
	c := &Conn{Conn: port, in: bufio.NewReaderSize(limited, maxFrame), epoch: make([]byte, epochSize)}
	_, _ = rand.Read(c.epoch)
	c.epoch[epochSize-1] |= 1 // padding must never complete a frame
	if _, err := port.Write(slices.Concat(make([]byte, maxFrame), appendSized([]byte(noteMagic), note), []byte(magic), c.epoch)); err != nil {
		return nil, fmt.Errorf("greet the agent: %w", err)
	}
	if err := c.awaitGreeting(); err != nil {
		if limited.N <= 0 {
			return nil, ErrFlood
		}
		return nil, fmt.Errorf("wait for the agent: %w", err)
	}
	limited.N = math.MaxInt64
	return c, nil
}

func (c *Conn) awaitGreeting() error {
	for {
		found, err := skipMagic(c.in)
		if err != nil {
			return err
		}
		if epoch, _ := c.in.Peek(epochSize); !bytes.Equal(epoch, c.epoch) {
			continue
		}
		if _, _ = c.in.Discard(epochSize); found == magic {
			return nil
		}
		if answer, _, ok := peekSized(c.in, 0, 0); ok {
			c.Answer = slices.Clone(answer)
			_, err := c.in.Discard(lengthSize + len(answer))
			return err
		}
	}
}

func (c *Conn) Read(p []byte) (int, error) {
	c.first.Do(func() {
		if next, err := c.in.Peek(1); err == nil && next[0] == bell {
			_, _ = c.in.Discard(1)
		}
		if c.Stirred != nil {
			c.Stirred()
		}
	})
	return c.in.Read(p)
}

func (c *Conn) Write(p []byte) (int, error) {
	c.out = c.out[:0]
	for payload := range slices.Chunk(p, maxPayload) {
		c.out = append(appendSized(append(c.out, c.epoch...), payload), c.epoch...)
	}
	_ = c.SetWriteDeadline(time.Now().Add(writeTimeout))
	if _, err := c.Conn.Write(c.out); err != nil {
		_ = c.Close() // part of a message may have gone
		return 0, err
	}
	return len(p), nil
}
