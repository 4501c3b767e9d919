package operation

import (
	"context"
	"io"
	"sync"
	"syscall"
	"time"

	"ranges/agent/api"
)

// Process is a running command.
type Process interface {
	Signal(signal syscall.Signal, all bool)
	Resize(size *api.Size)
}

// Handle is an operation as its runner sees it. Reading gives the operation's input.
type Handle struct {
	changed sync.Cond
	cancel  context.CancelFunc
	heard   time.Time

	stdin, stdout, stderr stream
	started               bool
	process               Process
	result                *api.Result
	released, orphaned    bool
	inputRefused          bool
}

func (h *Handle) update(change func()) {
	h.changed.L.Lock()
	defer h.changed.L.Unlock()
	change()
	h.changed.Broadcast()
}

// Started reports that the operation is under way. Only a command has a process.
func (h *Handle) Started(process Process) {
	h.update(func() { h.started, h.process = true, process })
}

// RefuseInput reports that the operation will read no more.
func (h *Handle) RefuseInput() {
	h.update(func() {
		h.inputRefused = true
		h.stdin.discard()
	})
}

func (h *Handle) finish(result *api.Result) {
	h.update(func() {
		h.result = result
		h.stdin.discard()
	})
	h.cancel()
}

func (h *Handle) deaf() bool { return h.inputRefused || h.released || h.result != nil }

func (h *Handle) reached(until api.PollRequest_Until) bool {
	waiting := max(h.stdout.size, h.stderr.size)
	switch {
	case h.result != nil || h.released || h.orphaned:
		return true
	case until == api.PollRequest_STARTED:
		return h.started
	case until == api.PollRequest_CHUNK:
		return waiting >= api.Chunk
	}
	return waiting > 0
}

// HasInput reports whether there is or may yet be any input.
func (h *Handle) HasInput() bool {
	h.changed.L.Lock()
	defer h.changed.L.Unlock()
	return h.stdin.size > 0 || !h.stdin.ended
}

// take waits for input and consumes up to limit bytes of it.
func (h *Handle) take(limit int) ([]byte, error) {
	h.changed.L.Lock()
	defer h.changed.L.Unlock()
	in := &h.stdin
	for in.size == 0 && !in.ended && !h.deaf() {
		h.changed.Wait()
	}
	switch {
	case h.deaf():
		return nil, io.ErrClosedPipe
	case in.size == 0:
		return nil, io.EOF
	}
	data := in.chunk()[:min(limit, len(in.chunk()))]
	in.acknowledge(in.offset + uint64(len(data)))
	h.changed.Broadcast()
	return data, nil
}

func (h *Handle) Read(p []byte) (int, error) {
	data, err := h.take(len(p))
	return copy(p, data), err
}

// WriteTo spares io.Copy a buffer and a copy, both dear under emulation.
func (h *Handle) WriteTo(w io.Writer) (total int64, err error) {
	for {
		data, err := h.take(api.Chunk)
		if err == io.EOF { //nolint:errorlint // take returns it bare
			return total, nil
		} else if err != nil {
			return total, err
		}
		n, err := w.Write(data)
		if total += int64(n); err != nil {
			return total, err
		}
	}
}

// Stdout returns the operation's output. Writes wait while the caller is behind.
func (h *Handle) Stdout() io.Writer { return output{h, &h.stdout} }

// Stderr is like Stdout.
func (h *Handle) Stderr() io.Writer { return output{h, &h.stderr} }

type output struct {
	h *Handle
	s *stream
}

func (o output) Write(p []byte) (int, error) {
	if err := o.add(o.s.write, p); err != nil {
		return 0, err
	}
	return len(p), nil
}

// Send adds at most a chunk to the operation's output without copying it. The caller must leave it alone from then on.
func (h *Handle) Send(block []byte) error { return output{h, &h.stdout}.add(h.stdout.push, block) }

func (o output) add(put func([]byte), p []byte) error {
	h := o.h
	h.changed.L.Lock()
	defer h.changed.L.Unlock()
	// One chunk may be on its way while the next is produced.
	for o.s.size >= 2*api.Chunk && !h.released && !h.orphaned {
		h.changed.Wait()
	}
	if h.released {
		return io.ErrClosedPipe
	}
	if !h.orphaned {
		put(p)
		h.changed.Broadcast()
	}
	return nil
}
