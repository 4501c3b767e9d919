package vm

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"sync/atomic"

	"github.com/containerd/ttrpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	agent "ranges/agent/api"
)

const (
	// A ttrpc message starts with its length (4 bytes), stream (4), type and flags.
	headerSize   = 10
	responseType = 2
	// maxReply has room for a chunk of each stream.
	maxReply = 2*agent.Chunk + 64<<10
)

// guard stands between ttrpc and an agent. ttrpc trusts its peer: it would skip
// and log nonsense for ever, where we want a verdict.
type guard struct {
	net.Conn
	calls   atomic.Uint64
	replies uint64
	verdict atomic.Pointer[error]

	header  [headerSize]byte
	pending []byte // of the header, checked and not yet passed on
	left    int    // of the message's body
}

func tampered(what string) error {
	return status.Error(agent.Tampered, agent.Verdict+what)
}

func (g *guard) Read(p []byte) (int, error) {
	if len(g.pending) == 0 && g.left == 0 {
		if _, err := io.ReadFull(g.Conn, g.header[:]); err != nil {
			return 0, io.EOF
		}
		if lie := g.check(); lie != "" {
			verdict := tampered(lie)
			g.verdict.Store(&verdict)
			return 0, io.EOF
		}
		g.pending, g.left = g.header[:], int(binary.BigEndian.Uint32(g.header[:]))
	}
	if len(g.pending) > 0 {
		n := copy(p, g.pending)
		g.pending = g.pending[n:]
		return n, nil
	}
	n, err := g.Conn.Read(p[:min(len(p), g.left)])
	g.left -= n
	return n, err
}

func (g *guard) check() string {
	g.replies++
	calls := g.calls.Load()
	// ttrpc numbers its calls 1, 3, 5 and so on.
	switch stream := uint64(binary.BigEndian.Uint32(g.header[4:])); {
	case g.header[8] != responseType:
		return "something other than a reply"
	case binary.BigEndian.Uint32(g.header[:]) > maxReply:
		return "an oversized reply"
	case stream%2 == 0 || stream > 2*calls || g.replies > calls:
		return "a reply to a call that was never made"
	}
	return ""
}

// intercept counts the calls, and lets through only the errors that an agent may give.
func (g *guard) intercept(ctx context.Context, req *ttrpc.Request, resp *ttrpc.Response, _ *ttrpc.UnaryClientInfo, invoke ttrpc.Invoker) error {
	req.TimeoutNano = 0 // the agent limits its own waits, and a timer costs it dear
	g.calls.Add(1)
	err := invoke(ctx, req, resp)
	if verdict := g.verdict.Load(); verdict != nil {
		return *verdict
	} else if err != nil {
		return err
	}
	reported := resp.GetStatus()
	code, text := codes.Code(reported.GetCode()), reported.GetMessage()
	if code == codes.OK {
		return nil
	}
	if code != agent.SessionChanged && code != agent.Stale && code != codes.DeadlineExceeded {
		code = codes.Unknown // it may not pass itself off as the shim or the engine
	}
	return status.Error(code, agent.Printable(text[:min(len(text), 4<<10)]))
}
