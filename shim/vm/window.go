package vm

import (
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"os"
	"sync"

	"github.com/containerd/ttrpc"

	agent "ranges/agent/api"
)

// The windows, in the order in which an agent names them. See [agent.WindowSize].
const inputWindow, outputWindow = 0, 1

// windows are where a guest's windows are in its QEMU. The guest chooses, but only among its own memory.
type windows struct {
	// memory stays that process's, whatever becomes of its pid.
	memory *os.File
	// free has the address of each slot that is not lent.
	free [2]chan lent
}

type lent struct {
	*agent.Loan
	memory  *os.File
	address int64
	home    chan<- lent
}

// ballast keeps the runtime from collecting after each chunk. It comes late, since most shims move none.
var ballast = sync.OnceValue(func() []byte { return make([]byte, 24<<20) })

// openWindows returns nil for a guest that has none that can be used. Its streams then keep to the channel.
func (v *VM) openWindows() *windows {
	ballast()
	memory, err := os.OpenFile(fmt.Sprintf("/proc/%d/mem", v.Pid()), os.O_RDWR, 0)
	if err != nil {
		return nil
	}
	go func() {
		<-v.done
		_ = memory.Close()
	}()
	mappings, _ := privateMappings(v.Pid(), v.machine.memory)
	v.channel.mu.Lock()
	addresses := v.channel.windows
	v.channel.mu.Unlock()
	w := &windows{memory: memory}
	if len(addresses) != len(w.free) || len(mappings) != 1 || !v.process.Alive() {
		return nil
	}
	for i, address := range addresses {
		offset, ok := windowOffset(address, mappings[0].end-mappings[0].start)
		if !ok {
			return nil
		}
		w.free[i] = make(chan lent, agent.Slots)
		for slot := range uint32(agent.Slots) {
			w.free[i] <- lent{&agent.Loan{Slot: slot}, memory, mappings[0].start + offset + int64(slot)*agent.SlotSize, w.free[i]}
		}
	}
	return w
}

// windowOffset finds a physical address in the guest's memory. microvm keeps the last GiB below 4 GiB for devices.
func windowOffset(address uint64, size int64) (int64, bool) {
	if address >= 4<<30 {
		address -= 1 << 30
	}
	return int64(address), address <= uint64(size-agent.WindowSize)
}

// lend takes a slot, if one is free, and marks it with a new ticket before anything is put in it.
func (w *windows) lend(window int) (l lent, ok bool) {
	if w == nil {
		return l, false
	}
	select {
	case l = <-w.free[window]:
	default:
		return l, false
	}
	l.Loan = &agent.Loan{Slot: l.GetSlot(), Ticket: rand.Uint64()}
	_, err := l.memory.WriteAt(binary.LittleEndian.AppendUint64(nil, l.GetTicket()), l.address+agent.Chunk)
	return l, err == nil // otherwise the guest has stopped
}

func (l lent) giveBack() { l.home <- l }

// Poll is part of [agent.OperationsService].
func (v *VM) Poll(ctx context.Context, req *agent.PollRequest) (*agent.PollResponse, error) {
	var slot lent
	if req.Loan = nil; req.GetStdoutOffset() >= agent.Bulk && !req.GetPatient() {
		if l, ok := v.windows().lend(outputWindow); ok {
			defer l.giveBack()
			slot, req.Loan = l, l.Loan
			defer func() { req.Loan = nil }()
		}
	}
	return call(ctx, v, func(c *ttrpc.Client) (*agent.PollResponse, error) {
		resp, err := agent.NewOperationsClient(c).Poll(ctx, req)
		if length := resp.GetLentLength(); length > 0 {
			if slot.Loan == nil || length > agent.Chunk {
				return nil, tampered("output in a slot that it was not lent")
			}
			resp.Stdout, resp.LentLength = make([]byte, length), 0
			_, err = slot.memory.ReadAt(resp.Stdout, slot.address)
		}
		return resp, err
	})
}

// Feed is part of [agent.OperationsService].
func (v *VM) Feed(ctx context.Context, req *agent.FeedRequest) (*agent.FeedResponse, error) {
	sent := &agent.FeedRequest{Target: req.GetTarget(), Id: req.GetId(), Offset: req.GetOffset(), Data: req.GetData(), Ends: req.GetEnds()}
	if size := len(sent.Data); agent.Bulk <= size && size <= agent.Chunk {
		if l, ok := v.windows().lend(inputWindow); ok {
			defer l.giveBack()
			if _, err := l.memory.WriteAt(sent.Data, l.address); err == nil {
				l.Length, sent.Loan, sent.Data = uint32(size), l.Loan, nil
			}
		}
	}
	return call(ctx, v, func(c *ttrpc.Client) (*agent.FeedResponse, error) {
		return agent.NewOperationsClient(c).Feed(ctx, sent)
	})
}
