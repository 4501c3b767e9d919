// Command range-cni is a CNI plugin. It builds the network of a range inside the
// range's own namespace or, as a second attachment, connects that to the machine's.
//
// Given an argument, it is instead one of a range's processes: see package
// platform and config.CaptureCommand.
package main

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"os"
	"runtime"

	"github.com/containernetworking/cni/pkg/skel"
	"github.com/containernetworking/cni/pkg/version"
	"github.com/containernetworking/plugins/pkg/ns"

	"ranges/cni-plugin/capture"
	"ranges/cni-plugin/config"
	"ranges/cni-plugin/platform"
)

// The main thread's namespace is the one that /proc/self shows, so it must not change.
func init() { runtime.LockOSThread() }

func main() {
	switch command := append(os.Args, "")[1]; command {
	case platform.ServeCommand, platform.ResolveCommand:
		platform.Main(command)
	case config.CaptureCommand:
		fmt.Fprintln(os.Stderr, stream())
		os.Exit(1)
	default:
		skel.PluginMainFuncs(skel.CNIFuncs{Add: add, Del: del, Check: check, GC: collect, Status: status},
			version.PluginSupports("1.0.0", "1.1.0"), "range-cni: the network of a rangectl range")
	}
}

func stream() error {
	var c config.Capture
	if err := json.NewDecoder(os.Stdin).Decode(&c); err != nil {
		return err
	}
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(0)
	}()
	var tap *capture.Tap
	if err := ns.WithNetNSPath(c.Netns, func(ns.NetNS) (err error) {
		tap, err = capture.Open(c.Bridge, c.Selection)
		return err
	}); err != nil {
		return err
	}
	return tap.Copy(os.Stdout, math.MaxInt64, func(frames uint32) {
		fmt.Fprintf(os.Stderr, "%d frames were lost, because the reader fell behind\n", frames)
	})
}
