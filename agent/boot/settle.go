package boot

import (
	"bytes"
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// Settle finishes what would otherwise be done again in every clone: it waits a
// while for the guest to fall quiet, writes out the disk and collects garbage.
func Settle() {
	// The kernel has no event for having nothing to do.
	const step, enough, limit = 50 * time.Millisecond, 8, 200
	for quiet, steps := 0, 0; quiet < enough && steps < limit; steps++ {
		time.Sleep(step)
		Yield()
		// The one process that is running is the agent.
		if stat, _ := os.ReadFile("/proc/stat"); bytes.Contains(stat, []byte("procs_running 1\nprocs_blocked 0\n")) {
			quiet++
		} else {
			quiet = 0
		}
	}
	unix.Sync()
	runtime.GC()
}

// Yield is for before a count of runnable threads, which would include the runtime's monitor: that wakes whenever the agent does.
func Yield() { _, _, _ = unix.Syscall(unix.SYS_SCHED_YIELD, 0, 0, 0) }
