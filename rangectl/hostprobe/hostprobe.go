// Package hostprobe runs the shim's probe, which prepares a host for guests and tests that they boot.
package hostprobe

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"

	"google.golang.org/protobuf/encoding/protojson"

	"ranges/images"
	shim "ranges/shim/api"
)

// Run returns what guests run with. If the probe ran and found a fault, the error is a [shim.ProbeFailure].
func Run(ctx context.Context, cache images.Cache, accelerator string) (*shim.Host, error) {
	return runShim(ctx, cache, accelerator, "probe")
}

// BootKernel returns nil if kernel boots as far as the guest agent.
func BootKernel(ctx context.Context, cache images.Cache, accelerator string, kernel images.Kernel) error {
	_, err := runShim(ctx, cache, accelerator, "probe", string(kernel))
	return err
}

func runShim(ctx context.Context, cache images.Cache, accelerator string, args ...string) (*shim.Host, error) {
	program, err := images.Sibling(shim.Program)
	if err != nil {
		return nil, err
	}
	var output bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = append(os.Environ(), images.CacheVariable+"="+cache.Dir, shim.AcceleratorVariable+"="+accelerator)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.Stdout = &output
	cmd.WaitDelay = 10 * time.Second
	progress, err := cmd.StderrPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	for lines := bufio.NewScanner(progress); lines.Scan(); {
		cache.Say("%s", lines.Text())
	}
	exitErr := cmd.Wait()
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	result := &shim.ProbeResult{}
	if err := protojson.Unmarshal(output.Bytes(), result); err != nil {
		return nil, fmt.Errorf("probe the host: %w", cmp.Or(exitErr, err))
	}
	if failure := result.GetFailure(); failure != nil {
		return nil, failure
	}
	return result.GetHost(), nil
}
