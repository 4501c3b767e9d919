package vm

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/containerd/log"
	"github.com/containerd/ttrpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"gotest.tools/v3/assert"

	agent "ranges/agent/api"
)

func frame(length, stream int, kind byte, body []byte) []byte {
	header := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(nil, uint32(length)), uint32(stream))
	return append(append(header, kind, 0), body...)
}

func failure(code codes.Code, text string) []byte {
	body, _ := proto.Marshal(&ttrpc.Response{Status: status.New(code, text).Proto()})
	return frame(len(body), 1, responseType, body)
}

// answered makes one call through a guard, to an agent that sends these bytes.
// If it hangs up after a whole reply, ttrpc may notice either first.
func answered(reply []byte, hangUp bool) error {
	ours, theirs := net.Pipe()
	g := &guard{Conn: ours}
	client := ttrpc.NewClient(g, ttrpc.WithUnaryClientInterceptor(g.intercept))
	defer client.Close()
	go func() {
		_, _ = theirs.Read(make([]byte, 4096))
		_, _ = theirs.Write(reply)
		if hangUp {
			_ = theirs.Close()
		}
	}()
	_, err := agent.NewOperationsClient(client).Poll(context.Background(), &agent.PollRequest{})
	return err
}

func TestGuardGivesAVerdict(t *testing.T) {
	assert.NilError(t, answered(frame(0, 1, responseType, nil), false))
	for name, c := range map[string]struct {
		reply []byte
		want  codes.Code
	}{
		"oversized":          {frame(1<<30, 1, responseType, nil), agent.Tampered},
		"wrong id":           {frame(0, 3, responseType, nil), agent.Tampered},
		"a request":          {frame(0, 1, 1, nil), agent.Tampered},
		"cut short":          {frame(9, 1, responseType, nil), agent.Unreachable},
		"its own error":      {failure(agent.Stale, ""), agent.Stale},
		"the shim's verdict": {failure(agent.Stopped, ""), codes.Unknown},
	} {
		assert.Equal(t, agent.Class(answered(c.reply, c.want == agent.Unreachable)), c.want, name)
	}
}

func FuzzGuardLetsNoEscapeThrough(f *testing.F) {
	log.L.Logger.SetOutput(io.Discard)
	f.Add(failure(codes.Internal, "\x1b]0;title\x07\x1b[2J\u009b"))
	f.Add(frame(2, 1, responseType, []byte{0xff, 0xff}))
	f.Fuzz(func(t *testing.T, reply []byte) {
		if err := answered(reply, true); err != nil {
			assert.Assert(t, !strings.ContainsAny(agent.Message(err), "\x1b\a\u009b"))
		}
	})
}
