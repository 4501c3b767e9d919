package network

import (
	"cmp"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	agent "ranges/agent/api"
	"ranges/agent/api/session"
	cni "ranges/cni-plugin/config"
	"ranges/images"
)

// Capture is a live pcap of one segment. It waits while nobody reads it.
type Capture struct {
	cmd    *exec.Cmd
	output *os.File
	said   session.Tail
	told   string
	closed atomic.Bool
	exited chan struct{}
}

// Capture starts capturing the segment at a position.
func (n *Network) Capture(segment int) (*Capture, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.captures = slices.DeleteFunc(n.captures, func(c *Capture) bool { return c.closed.Load() }); len(n.captures) >= 16 {
		return nil, errors.New("the range has 16 captures running already")
	}
	program, err := images.Sibling(cni.Type)
	if err != nil {
		return nil, err
	}
	c := &Capture{cmd: exec.Command(program, cni.CaptureCommand), exited: make(chan struct{})}
	if c.output, c.cmd.Stdout, err = os.Pipe(); err != nil {
		return nil, err
	}
	defer c.cmd.Stdout.(*os.File).Close()
	c.said.Limit, c.cmd.Stderr = 4<<10, &c.said
	// It exits when this closes, and so with the engine.
	input, err := c.cmd.StdinPipe()
	if err = cmp.Or(err, c.cmd.Start()); err != nil {
		return nil, errors.Join(err, c.output.Close())
	}
	go func() {
		_ = c.cmd.Wait()
		close(c.exited)
	}()
	n.captures = append(n.captures, c)
	return c, json.NewEncoder(input).Encode(cni.Capture{Netns: n.Namespace(), Bridge: cni.Bridge(bridgeName, segment)})
}

// Next waits a while for more of the pcap, and says if frames have been lost.
func (c *Capture) Next() (data []byte, warning string, err error) {
	data = make([]byte, 64<<10)
	_ = c.output.SetReadDeadline(time.Now().Add(agent.Wait))
	n, err := c.output.Read(data)
	if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
		<-c.exited
		return nil, "", errors.New("the capture has ended" + agent.Excerpt("it said", c.said.Bytes()))
	}
	if said := string(c.said.Bytes()); said != c.told {
		warning, c.told = strings.TrimSpace(strings.TrimPrefix(said, c.told)), said
	}
	return data[:n], warning, nil
}

// Close ends the capture.
func (c *Capture) Close() {
	c.closed.Store(true)
	_ = c.cmd.Process.Kill()
	<-c.exited
	_ = c.output.Close()
}
