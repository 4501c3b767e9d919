package registry

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"gotest.tools/v3/assert"
)

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }

// sendThroughRetries returns the simulated delay before each repeat of a request that is answered
// failureCount times with status and retryAfter.
func sendThroughRetries(t *testing.T, status, failureCount int, retryAfter string) (delays []time.Duration, err error) {
	synctest.Test(t, func(t *testing.T) {
		var lastTime time.Time
		transport := &retryTransport{progress: func(string) {}}
		transport.next = roundTripFunc(func(*http.Request) (*http.Response, error) {
			if !lastTime.IsZero() {
				delays = append(delays, time.Since(lastTime))
			}
			lastTime = time.Now()
			recorder := httptest.NewRecorder()
			if len(delays) < failureCount {
				recorder.Header().Set("Retry-After", retryAfter)
				recorder.WriteHeader(status)
			}
			return recorder.Result(), nil
		})
		ctx, _, stop := withIdleTimeout(t.Context())
		defer stop()
		_, err = transport.RoundTrip(httptest.NewRequestWithContext(ctx, http.MethodGet, "/v2/", nil))
	})
	return delays, err
}

func TestRetryAfterIsHonouredInBothForms(t *testing.T) {
	// The clock of synctest starts at midnight on this date. Both delays are longer than idleTimeout.
	for _, retryAfter := range []string{"90", "Sat, 01 Jan 2000 00:01:30 GMT"} {
		for _, status := range []int{http.StatusTooManyRequests, http.StatusServiceUnavailable} {
			delays, err := sendThroughRetries(t, status, 1, retryAfter)
			assert.NilError(t, err)
			assert.DeepEqual(t, delays, []time.Duration{90 * time.Second})
		}
	}
}

func TestRetriesBackOffAndAreBounded(t *testing.T) {
	delays, err := sendThroughRetries(t, http.StatusTooManyRequests, 100, "")
	assert.Assert(t, err != nil)
	assert.Equal(t, len(delays), maxAttempts-1)
	for index, delay := range delays {
		assert.Assert(t, delay >= initialBackoff<<index)
	}
	for _, retryAfter := range []string{"301", "99999999999999999999"} {
		delays, err = sendThroughRetries(t, http.StatusTooManyRequests, 1, retryAfter)
		assert.Assert(t, err != nil)
		assert.Equal(t, len(delays), 0)
	}
}

func openRemote(t *testing.T, server *httptest.Server) *Remote {
	t.Helper()
	t.Cleanup(server.Close)
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	remote, err := Open(t.Context(), server.Listener.Addr().String()+"/app:1", func(string) {})
	assert.NilError(t, err)
	return remote
}

func TestFetchResumesAfterEachConnectionReset(t *testing.T) {
	const bytesPerConnection = 256 << 10
	content := make([]byte, 3*bytesPerConnection)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	blob := ocispec.Descriptor{Digest: digest.FromBytes(content), Size: int64(len(content))}
	var requestCount atomic.Int32
	consumed := make(chan struct{}, 1)
	remote := openRemote(t, httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		requestCount.Add(1)
		var offset int
		_, _ = fmt.Sscanf(request.Header.Get("Range"), "bytes=%d-", &offset)
		w.Header().Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", offset, len(content)-1, len(content)))
		w.Header().Set("Content-Length", fmt.Sprint(len(content)-offset))
		w.WriteHeader(http.StatusPartialContent)
		_, _ = w.Write(content[offset : offset+bytesPerConnection])
		controller := http.NewResponseController(w)
		assert.Check(t, controller.Flush())
		<-consumed
		connection, _, err := controller.Hijack()
		assert.Check(t, err)
		assert.Check(t, connection.(*net.TCPConn).SetLinger(0)) // closing now sends RST
		assert.Check(t, connection.Close())
	})))
	var received bytes.Buffer
	assert.NilError(t, remote.FetchChecked(t.Context(), blob, WriterFunc(func(p []byte) (int, error) {
		if (received.Len()+len(p))%bytesPerConnection == 0 {
			consumed <- struct{}{}
		}
		return received.Write(p)
	})))
	assert.Assert(t, bytes.Equal(received.Bytes(), content))
	assert.Equal(t, requestCount.Load(), int32(3))
}

func TestFetchDoesNotRetryAnErrorOfItsWriter(t *testing.T) {
	var requestCount atomic.Int32
	remote := openRemote(t, httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		requestCount.Add(1)
		_, _ = io.WriteString(w, "blob")
	})))
	blob := ocispec.Descriptor{Digest: digest.FromString("blob"), Size: 4}
	err := remote.Fetch(t.Context(), blob, 0, WriterFunc(func([]byte) (int, error) { return 0, io.EOF }))
	assert.ErrorIs(t, err, io.EOF)
	assert.Equal(t, requestCount.Load(), int32(1))
}

func TestForbiddenShowsTheReasonOfTheRegistry(t *testing.T) {
	for body, expected := range map[string]string{
		`{"errors": [{"code": "DENIED", "message": "blocked by \u001b[31mpolicy 7"}]}`: "blocked by policy 7 (DENIED)",
		"Your address is\nnot on the allowlist.\n":                                     "Your address is not on the allowlist.",
	} {
		remote := openRemote(t, httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, body, http.StatusForbidden)
		})))
		_, err := remote.Resolve(t.Context())
		assert.ErrorContains(t, err, expected)
		blob := ocispec.Descriptor{Digest: digest.FromString("blob"), Size: 4}
		assert.ErrorContains(t, remote.Fetch(t.Context(), blob, 0, io.Discard), expected)
	}
}

func FuzzFormatReason(f *testing.F) {
	f.Add([]byte(`{"errors": [{"code": "DENIED", "message": "a\nb\u001b[2J"}]}`))
	f.Add(bytes.Repeat([]byte("<p>"), 1000))
	f.Fuzz(func(t *testing.T, body []byte) {
		reason := formatReason(body)
		assert.Assert(t, !strings.ContainsAny(reason, "\n\r\x1b"))
		assert.Assert(t, len([]rune(reason)) <= 502)
	})
}
