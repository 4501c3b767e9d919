// Command range-agent is PID 1 of every guest. Under other names it is also the
// kernel's modprobe and the stub that becomes the workload's init.
package main

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"

	"golang.org/x/sys/unix"

	"ranges/agent/boot"
	"ranges/agent/workload"
)

// The main thread must stay out of the workload's namespaces, which other threads enter for good.
func init() { runtime.LockOSThread() }

func main() {
	var err error
	switch name := filepath.Base(os.Args[0]); {
	case name == "modprobe":
		err = boot.Modprobe(os.Args[len(os.Args)-1])
	case os.Getpid() != 1:
		err = fmt.Errorf("%s runs only as PID 1 of a guest", name)
	case name == workload.StubName:
		err = workload.Stub()
	default:
		// If PID 1 exited, the kernel's panic would push the reason off the end of the console.
		fmt.Fprintln(os.Stderr, "range-agent:", serve())
		_ = unix.IoctlSetInt(unix.Stderr, unix.TCSBRK, 1) // wait until it is written
		err = unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "range-agent:", err)
		os.Exit(1)
	}
}
