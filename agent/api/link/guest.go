package link

import (
	"bufio"
	"bytes"
	"io"
	"net"
	"slices"
	"sync"
)

// Listener accepts the host's connections, one at a time.
type Listener struct {
	port   io.ReadWriteCloser
	answer func(note []byte) []byte
	// reading and writing keep an ended connection and its successor apart.
	reading, writing sync.Mutex
	in               *bufio.Reader
	accepted         *guestConn
	// next is for Accept, from the connection whose read has met it.
	next *guestConn

	// These belong to writing. Only the newest connection may write.
	newest        *guestConn
	dormant, rung bool
}

// Listen takes over a port whose reads wait while no host is connected.
func Listen(port io.ReadWriteCloser, answer func(note []byte) []byte) *Listener {
	return &Listener{port: port, answer: answer, in: bufio.NewReaderSize(port, 4*maxFrame)}
}

// Accept waits for the current connection to end and for another that is no longer dormant.
func (l *Listener) Accept() (_ net.Conn, err error) {
	if l.accepted != nil {
		<-l.accepted.ended
	}
	l.reading.Lock()
	defer l.reading.Unlock()
	if l.accepted, l.next = l.next, nil; l.accepted == nil {
		if l.accepted, err = l.await(); err != nil {
			return nil, err
		}
	}
	return l.accepted, nil
}

// await answers notes until a frame follows one.
func (l *Listener) await() (*guestConn, error) {
	for {
		found, err := skipMagic(l.in)
		if err != nil {
			return nil, err
		}
		if found != noteMagic {
			continue
		}
		note, greeting, ok := peekSized(l.in, 0, len(magic)+epochSize)
		if !ok || string(greeting[:len(magic)]) != magic {
			continue
		}
		conn := &guestConn{l: l, epoch: slices.Clone(greeting[len(magic):]), ended: make(chan struct{})}
		if err := l.greet(conn, note); err != nil {
			return nil, err
		}
		if _, _ = l.in.Discard(lengthSize + len(note) + len(greeting)); conn.nextFrame() {
			l.writing.Lock()
			defer l.writing.Unlock()
			l.dormant = false
			return conn, nil
		}
	}
}

func (l *Listener) greet(conn *guestConn, note []byte) error {
	reply := appendSized(append([]byte(noteMagic), conn.epoch...), l.answer(note))
	l.writing.Lock()
	defer l.writing.Unlock()
	if l.newest, l.dormant = conn, !l.rung; l.rung {
		reply = append(reply, bell)
	}
	_, err := l.port.Write(reply)
	return err
}

// Ring tells the host that it has something to ask about, now and on every later connection.
func (l *Listener) Ring() {
	l.writing.Lock()
	defer l.writing.Unlock()
	if l.dormant {
		_, _ = l.port.Write([]byte{bell}) // a host that is away hears it when it is back
	}
	l.dormant, l.rung = false, true
}

// Close closes the port.
func (l *Listener) Close() error { return l.port.Close() }

// Addr names the port.
func (l *Listener) Addr() net.Addr { return &net.UnixAddr{Name: "serial", Net: "unix"} }

type guestConn struct {
	net.Conn // nil: ttrpc uses neither addresses nor deadlines
	l        *Listener
	epoch    []byte
	unread   []byte // of the current frame, in the listener's buffer
	ended    chan struct{}
	end      sync.Once
}

func (c *guestConn) Close() error {
	c.end.Do(func() { close(c.ended) })
	return nil
}

func (c *guestConn) closed() bool {
	select {
	case <-c.ended:
		return true
	default:
		return false
	}
}

func (c *guestConn) Read(p []byte) (int, error) {
	c.l.reading.Lock()
	defer c.l.reading.Unlock()
	if c.closed() {
		return 0, io.EOF
	}
	if len(c.unread) == 0 && !c.nextFrame() {
		// Until there is more for it to do, the server need not hear of the end. Accept meets any error again.
		c.l.next, _ = c.l.await()
		_ = c.Close()
		return 0, io.EOF
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

// nextFrame consumes nothing unless a whole frame of this connection comes next.
func (c *guestConn) nextFrame() bool {
	if epoch, _ := c.l.in.Peek(epochSize); !bytes.Equal(epoch, c.epoch) {
		return false
	}
	payload, epoch, ok := peekSized(c.l.in, epochSize, epochSize)
	if !ok || len(payload) == 0 || !bytes.Equal(epoch, c.epoch) {
		return false
	}
	c.unread = payload
	_, _ = c.l.in.Discard(epochSize + lengthSize + len(payload) + epochSize)
	return true
}

func (c *guestConn) Write(p []byte) (int, error) {
	c.l.writing.Lock()
	defer c.l.writing.Unlock()
	if c.closed() || c != c.l.newest {
		return 0, net.ErrClosed
	}
	return c.l.port.Write(p)
}
