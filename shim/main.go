// Command containerd-shim-range-v2 is the containerd runtime io.containerd.range.v2:
// each task is a virtual machine.
//
// It has two actions besides containerd's. "probe [KERNEL_DIRECTORY]" prepares the host and prints an
// api.ProbeResult as JSON, with progress on standard error. "share" is the server of package share.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"syscall"

	"github.com/containerd/containerd/v2/pkg/shim"
	"google.golang.org/protobuf/encoding/protojson"

	"ranges/images"
	"ranges/shim/api"
	"ranges/shim/share"
	"ranges/shim/task"
	"ranges/shim/vm"
)

// Other threads take on a jail's restrictions and then end, which the main thread cannot.
func init() { runtime.LockOSThread() }

func main() {
	if len(os.Args) >= 2 && os.Args[1] == "probe" {
		os.Exit(runProbe(os.Args[2:]))
	}
	if len(os.Args) == 2 && os.Args[1] == share.Command {
		share.Main()
		return
	}
	task.Register()
	// Each QEMU is waited for by the thread that started it.
	shim.RunShim(context.Background(), task.Manager{}, func(c *shim.Config) { c.NoReaper, c.NoSubreaper = true, true })
}

// runProbe prints a [api.ProbeResult] and returns the exit status.
func runProbe(args []string) int {
	signal.Ignore(syscall.SIGPIPE) // clean up even if the caller has exited
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	host, err := probeHost(ctx, args)
	if err == nil {
		fmt.Println(protojson.Format(&api.ProbeResult{Host: host}))
		return 0
	}
	failure := api.NewProbeFailure(api.ProbeFailure_PREPARATION_FAILED, err)
	fmt.Println(protojson.Format(&api.ProbeResult{Failure: failure}))
	if failure.LacksKVM() {
		return api.ExitNoKVM
	}
	return 1
}

func probeHost(ctx context.Context, args []string) (*api.Host, error) {
	cache, err := images.DefaultCache()
	if err != nil {
		return nil, err
	}
	cache.Progress = func(step string) { fmt.Fprintln(os.Stderr, step) }
	accelerator := os.Getenv(api.AcceleratorVariable)
	if len(args) > 0 {
		return vm.ProbeKernel(ctx, cache, accelerator, images.Kernel(args[0]))
	}
	return vm.Probe(ctx, cache, accelerator)
}
