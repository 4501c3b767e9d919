package main

import (
	"os"
	"os/signal"
	"runtime/debug"
	"slices"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"
)

// tuneRuntime suits the Go runtime to a CPU that may be emulated.
func tuneRuntime() {
	// Collect rarely, within the memory that the shim sets aside for the agent.
	debug.SetGCPercent(400)
	debug.SetMemoryLimit(64 << 20)

	// While any goroutine runs, the runtime's monitor wakes every 20 µs, and an
	// emulated timer interrupt takes longer than that. With slack its sleeps last
	// a tick. It is the first thread that the runtime starts.
	tasks, _ := os.ReadDir("/proc/self/task")
	var ids []int
	for _, task := range tasks {
		id, _ := strconv.Atoi(task.Name())
		ids = append(ids, id)
	}
	if slices.Sort(ids); len(ids) > 1 {
		_ = os.WriteFile("/proc/"+strconv.Itoa(ids[1])+"/timerslack_ns", []byte("10000000"), 0)
	}
	dropHandlers()
}

// dropHandlers leaves to the kernel the signals that the runtime has no use for. It delivers none of those to PID 1,
// so a child's end interrupts nothing, and a new child has no fifty handlers to remove.
func dropHandlers() {
	needed := []unix.Signal{unix.SIGSEGV, unix.SIGBUS, unix.SIGFPE, unix.SIGURG, unix.SIGPROF, 32, 33, 34}
	for s := unix.Signal(1); s <= 64; s++ {
		if !slices.Contains(needed, s) {
			// Only this makes the runtime forget a handler. Left ignored, the signal would be for every child too.
			signal.Ignore(s)
			var byDefault [4]uint64 // struct sigaction
			_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(s), uintptr(unsafe.Pointer(&byDefault)), 0, 8, 0, 0)
		}
	}
}
