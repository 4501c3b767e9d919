package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"ranges/agent/api"
)

// windowed is the operations, with long streams passing through the windows. See [api.WindowSize].
type windowed struct {
	api.OperationsService
	input, output []byte
	addresses     []uint64
	writing       sync.Mutex
}

// newWindowed uses huge pages, since the kernel never moves those. The shim has it set two aside.
func newWindowed(operations api.OperationsService) (*windowed, error) {
	memory, err := unix.Mmap(-1, 0, 2*api.WindowSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_ANONYMOUS|unix.MAP_HUGETLB|unix.MAP_POPULATE)
	if err != nil {
		return nil, fmt.Errorf("map the windows: %w", err)
	}
	pagemap, err := os.Open("/proc/self/pagemap")
	if err != nil {
		return nil, err
	}
	defer pagemap.Close()
	w := &windowed{OperationsService: operations, input: memory[:api.WindowSize], output: memory[api.WindowSize:]}
	for _, window := range [][]byte{w.input, w.output} {
		const pageSize, frameMask = 4096, 1<<55 - 1
		var entry [8]byte
		if _, err := pagemap.ReadAt(entry[:], int64(uintptr(unsafe.Pointer(&window[0]))/pageSize*8)); err != nil {
			return nil, err
		}
		w.addresses = append(w.addresses, binary.NativeEndian.Uint64(entry[:])&frameMask*pageSize)
	}
	return w, nil
}

func slot(window []byte, loan *api.Loan) (data []byte, stillLent func() bool) {
	whole := window[loan.GetSlot()%api.Slots*api.SlotSize:]
	return whole[:api.Chunk], func() bool {
		return atomic.LoadUint64((*uint64)(unsafe.Pointer(&whole[api.Chunk]))) == loan.GetTicket()
	}
}

func (w *windowed) Poll(ctx context.Context, req *api.PollRequest) (*api.PollResponse, error) {
	resp, err := w.OperationsService.Poll(ctx, req)
	if req.GetLoan() != nil && len(resp.GetStdout()) >= api.Bulk {
		w.writing.Lock()
		defer w.writing.Unlock()
		if data, stillLent := slot(w.output, req.GetLoan()); stillLent() {
			resp.LentLength, resp.Stdout = uint32(copy(data, resp.GetStdout())), nil
		}
	}
	return resp, err
}

func (w *windowed) Feed(ctx context.Context, req *api.FeedRequest) (*api.FeedResponse, error) {
	if loan := req.GetLoan(); loan != nil {
		data, stillLent := slot(w.input, loan)
		if req.Data = bytes.Clone(data[:min(loan.GetLength(), api.Chunk)]); !stillLent() {
			return nil, status.Error(codes.DeadlineExceeded, "the slot has been lent again")
		}
	}
	return w.OperationsService.Feed(ctx, req)
}
