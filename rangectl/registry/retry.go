package registry

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/net/http2"
)

const (
	// maxAttempts bounds the attempts at one request, and those at one blob that receive no data.
	maxAttempts = 6
	// initialBackoff doubles after each attempt.
	initialBackoff = 500 * time.Millisecond
	// maxRetryAfter is the longest Retry-After that is waited for.
	maxRetryAfter = 5 * time.Minute
	// idleTimeout is how long a registry may send nothing.
	idleTimeout = time.Minute
)

var errIdleTimeout = fmt.Errorf("the registry sent nothing for %s", idleTimeout)

// retryTransport repeats a download request that the registry answers with "try again later".
type retryTransport struct {
	next     http.RoundTripper
	progress func(string)
}

// RoundTrip returns an error, not the last response, when it gives up: containerd would repeat that with no delay.
func (t *retryTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Method != http.MethodGet && request.Method != http.MethodHead {
		return t.next.RoundTrip(request)
	}
	for attempt := 1; ; attempt++ {
		response, err := t.next.RoundTrip(request)
		if err != nil {
			return nil, err
		}
		retryAfter, hasRetryAfter := parseRetryAfter(response.Header, time.Now())
		// Without Retry-After, containerd moves on from an unavailable mirror to the next, which is quicker.
		isUnavailable := response.StatusCode == http.StatusServiceUnavailable && hasRetryAfter
		if response.StatusCode != http.StatusTooManyRequests && !isUnavailable {
			return response, nil
		}
		body, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorBodyBytes)) // it only adds detail
		_ = response.Body.Close()
		answer := fmt.Sprintf("%s answered %s%s", request.URL.Host, response.Status, formatReason(body))
		if retryAfter > maxRetryAfter {
			return nil, fmt.Errorf("%s, with a Retry-After of %s; the limit is %s", answer, retryAfter, maxRetryAfter)
		}
		if attempt == maxAttempts {
			return nil, fmt.Errorf("%s, in %d attempts", answer, attempt)
		}
		delay := max(retryAfter, computeBackoff(attempt))
		t.progress(fmt.Sprintf("  %s; retrying in %s", answer, delay.Round(100*time.Millisecond)))
		if err := sleep(request.Context(), delay); err != nil {
			return nil, err
		}
	}
}

// parseRetryAfter reads either form of the header: a number of seconds, or a date.
func parseRetryAfter(header http.Header, now time.Time) (time.Duration, bool) {
	value := header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil || errors.Is(err, strconv.ErrRange) {
		return time.Duration(seconds) * time.Second, true
	}
	date, err := http.ParseTime(value)
	if err != nil {
		return 0, false
	}
	return max(date.Sub(now), 0), true
}

// computeBackoff returns the delay after an attempt, which counts from 1, with jitter.
func computeBackoff(attempt int) time.Duration {
	delay := initialBackoff << (attempt - 1)
	return delay + rand.N(delay/2)
}

// sleep suspends the idle timer of ctx, because the registry is not expected to send anything meanwhile.
func sleep(ctx context.Context, delay time.Duration) error {
	if timer, ok := ctx.Value(idleTimerKey{}).(*time.Timer); ok {
		timer.Reset(delay + idleTimeout)
	}
	select {
	case <-time.After(delay):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

type idleTimerKey struct{}

// withIdleTimeout returns a context that ends with errIdleTimeout unless the timer is reset in time.
func withIdleTimeout(ctx context.Context) (_ context.Context, timer *time.Timer, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	timer = time.AfterFunc(idleTimeout, func() { cancel(errIdleTimeout) })
	return context.WithValue(ctx, idleTimerKey{}, timer), timer, func() {
		timer.Stop()
		cancel(nil)
	}
}

// isConnectionLost reports whether a download ended in a way that a new connection may not repeat.
func isConnectionLost(err error) bool {
	_, isStreamReset := errors.AsType[http2.StreamError](err)
	operation, isNetworkError := errors.AsType[*net.OpError](err)
	return isStreamReset || isNetworkError && operation.Op == "read" ||
		errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNREFUSED)
}
