package workload

import (
	"io"
	"os"
	"sync"

	"ranges/agent/operation"
)

// backlog is how much output may wait for the console. The oldest is dropped, so that no service is slowed to a serial port's pace.
const backlog = 64 << 10

// console passes output on to the guest's console.
type console struct {
	// held keeps the output for take instead.
	held bool

	mu      sync.Mutex
	waiting []byte
	// writing is closed when the goroutine that is writing, if any, has caught up.
	writing chan struct{}
}

func (c *console) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.waiting = append(c.waiting, p...)
	if c.waiting = c.waiting[max(0, len(c.waiting)-backlog):]; c.writing == nil && !c.held {
		c.writing = make(chan struct{})
		go func() {
			for data := c.take(); len(data) > 0; data = c.take() {
				_, _ = os.Stdout.Write(data)
			}
		}()
	}
	return len(p), nil
}

func (c *console) take() []byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	data := c.waiting
	if c.waiting = nil; len(data) == 0 && c.writing != nil {
		close(c.writing)
		c.writing = nil
	}
	return data
}

func (c *console) flush() {
	c.mu.Lock()
	writing := c.writing
	c.mu.Unlock()
	if writing != nil {
		<-writing
	}
}

// journal is the [streams] of a command that the agent runs for itself.
type journal struct {
	console *console
	// open gives the command an input, with nothing in it, for as long as until is open.
	open    bool
	until   <-chan struct{}
	started func(operation.Process)
}

func (j *journal) HasInput() bool              { return j.open }
func (j *journal) RefuseInput()                {}
func (j *journal) Stdout() io.Writer           { return j.console }
func (j *journal) Stderr() io.Writer           { return j.console }
func (j *journal) Started(p operation.Process) { j.started(p) }

func (j *journal) WriteTo(io.Writer) (int64, error) {
	if j.open {
		<-j.until
	}
	return 0, nil
}
