package operation

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"gotest.tools/v3/assert"

	"ranges/agent/api"
	"ranges/agent/api/session"
)

// cat is a store whose operations copy their input to their output, and count their starts.
func cat() (*Store, *atomic.Int32) {
	var starts atomic.Int32
	return NewStore(func(_ context.Context, _ *api.Operation, h *Handle) *api.Result {
		starts.Add(1)
		h.Started(nil)
		_, _ = io.Copy(h.Stdout(), h)
		return &api.Result{ExitCode: 7}
	}), &starts
}

// lossy loses requests and replies.
type lossy struct {
	*Store
	mu  sync.Mutex
	rng *rand.Rand
}

func lose[Req, Resp any](ctx context.Context, l *lossy, call func(context.Context, Req) (Resp, error), req Req) (none Resp, _ error) {
	l.mu.Lock()
	fate := l.rng.IntN(5)
	l.mu.Unlock()
	if fate > 0 {
		if resp, err := call(ctx, req); fate > 1 {
			return resp, err
		}
	}
	return none, errors.New("the channel broke")
}

// As a real channel does, these copy the caller's buffer.
func (l *lossy) Poll(ctx context.Context, req *api.PollRequest) (*api.PollResponse, error) {
	return lose(ctx, l, l.Store.Poll, proto.CloneOf(req))
}

func (l *lossy) Feed(ctx context.Context, req *api.FeedRequest) (*api.FeedResponse, error) {
	return lose(ctx, l, l.Store.Feed, proto.CloneOf(req))
}

func TestLostMessagesNeitherRepeatNorLoseAnything(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, starts := cat()
		source := rand.NewChaCha8([32]byte{})
		s := session.New(&lossy{Store: store, rng: rand.New(rand.NewPCG(1, 2))}, &api.Target{Session: store.Session()})
		sizes := []int{0, 1, api.Chunk - 1, api.Chunk, api.Chunk + 1, 9*api.Chunk + 5}
		for i := range 60 {
			input := make([]byte, sizes[i%len(sizes)])
			_, _ = source.Read(input)
			var output bytes.Buffer
			result, err := s.Run(t.Context(), session.Request{
				Operation: &api.Operation{}, Stdin: bytes.NewReader(input), Stdout: &output, Batch: i%4 < 2, Retry: session.Retry{Attempts: 5},
			})
			assert.NilError(t, err)
			assert.Equal(t, result.GetExitCode(), uint32(7))
			assert.Assert(t, bytes.Equal(output.Bytes(), input))
		}
		assert.Equal(t, starts.Load(), int32(60))
		s.Flush()
		assert.Equal(t, len(store.ops), 0)
	})
}

func start(s *Store, id string) *api.PollRequest {
	return &api.PollRequest{Target: &api.Target{Session: s.Session()}, Id: id, Start: &api.Operation{}, InputEnds: true}
}

func TestLateDuplicateIsStaleAndNotRunAgain(t *testing.T) {
	store, starts := cat()
	req := start(store, "a")
	_, err := store.Poll(t.Context(), req)
	assert.NilError(t, err)
	_, err = store.Control(t.Context(), &api.ControlRequest{Release: []string{"a", "cancelled before it arrived"}})
	assert.NilError(t, err)
	for _, late := range []*api.PollRequest{req, start(store, "cancelled before it arrived")} {
		_, err = store.Poll(t.Context(), late)
		assert.Equal(t, status.Code(err), api.Stale)
	}
	store.Renew()
	_, err = store.Poll(t.Context(), req)
	assert.Equal(t, status.Code(err), api.SessionChanged)
	assert.Equal(t, starts.Load(), int32(1))
}

func TestFullStoreHoldsBackWorkAndKeepsLiveResults(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, _ := cat()
		poll := func(req *api.PollRequest) *api.PollResponse {
			resp, err := store.Poll(t.Context(), req)
			assert.NilError(t, err)
			return resp
		}
		for i := range Capacity {
			poll(start(store, strconv.Itoa(i)))
		}
		assert.Assert(t, poll(start(store, "new")).GetHeld())
		releasing := start(store, "new")
		releasing.Release = []string{"1"}
		assert.Assert(t, poll(releasing).GetResult() != nil)

		// Only callers that have fallen silent make way.
		time.Sleep(abandoned)
		poll(start(store, "0"))
		time.Sleep(time.Minute)
		assert.Assert(t, poll(start(store, "newer")).GetResult() != nil)
		assert.Equal(t, len(store.ops), 2)
		assert.Equal(t, poll(start(store, "0")).GetResult().GetExitCode(), uint32(7))
	})
}
