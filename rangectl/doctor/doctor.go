// Package doctor owns the checks of a machine, and the fix for each that fails.
package doctor

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"iter"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/types/known/emptypb"

	agent "ranges/agent/api"
	"ranges/images"
	"ranges/rangectl/api"
	"ranges/rangectl/client"
	"ranges/rangectl/settings"
	"ranges/rangectl/setup"
	"ranges/rangectl/source"
	shim "ranges/shim/api"
)

// Check is one finding.
type Check struct {
	Name   string `json:"name"`
	OK     bool   `json:"ok"`
	Detail string `json:"detail"`
	Fix    string `json:"fix,omitempty"`
	// Reason is the name of a [shim.ProbeFailure_Reason], if the probe failed.
	Reason string `json:"reason,omitempty"`
	// Seconds is the duration of the operation that a step of the self-test measures.
	Seconds float64 `json:"seconds,omitempty"`
}

func (c Check) String() string {
	mark, text := "ok", c.Detail
	if !c.OK {
		mark, text = "FAIL", text+"\nFix: "+c.Fix
	} else if c.Seconds > 0 {
		text = fmt.Sprintf("%.3f s: %s", c.Seconds, text)
	}
	return fmt.Sprintf("%-4s  %-11s  %s", mark, c.Name, strings.ReplaceAll(text, "\n", "\n"+strings.Repeat(" ", 19)))
}

// outcome takes the fix from the error if that gives one.
func outcome(name, detail string, err error, fix string) Check {
	if err == nil {
		return Check{Name: name, OK: true, Detail: detail}
	}
	if failure, ok := errors.AsType[*shim.ProbeFailure](err); ok {
		return Check{Name: name, Detail: failure.GetMessage(), Fix: failure.GetRemedy(), Reason: failure.GetReason().String()}
	}
	detail, own, ok := strings.Cut(agent.Message(err), "\nFix: ")
	if ok {
		fix = own
	}
	return Check{Name: name, Detail: detail, Fix: fix}
}

// Examine makes every check of the host, and then those that need the engine until one fails.
// With selfTest, the steps of the self-test follow.
func Examine(ctx context.Context, selfTest bool, progress func(string)) iter.Seq[Check] {
	return func(yield func(Check) bool) {
		healthy := true
		report := func(c Check) bool {
			healthy = yield(c) && healthy && c.OK
			return healthy
		}
		report(Check{Name: "version", OK: true, Detail: api.CurrentVersion().Format()})
		checks := []func() Check{programs, tools, kernel, taps}
		if _, cluster := settings.Cluster(); cluster {
			checks = nil // nothing boots here
		}
		for _, check := range checks {
			report(check())
		}
		if healthy {
			examineEngine(ctx, selfTest, progress, report)
		}
	}
}

func programs() Check {
	var err error
	for _, name := range setup.Programs {
		if _, err = images.Sibling(name); err != nil {
			break
		}
	}
	return outcome("programs", strings.Join(setup.Programs, ", "), err, `run "make build", or install the Python package again`)
}

func tools() Check {
	var found, missing, packages []string
	for _, tool := range images.Tools {
		if _, err := tool.Path(); err == nil {
			found = append(found, tool.Name)
		} else {
			missing, packages = append(missing, tool.Name), append(packages, tool.Package)
		}
	}
	if len(missing) > 0 {
		return Check{Name: "tools", Detail: "missing: " + strings.Join(missing, ", "), Fix: "sudo apt-get install " + strings.Join(slices.Compact(packages), " ")}
	}
	return Check{Name: "tools", OK: true, Detail: strings.Join(found, ", ")}
}

func kernel() Check {
	var name unix.Utsname
	err := unix.Uname(&name)
	release := unix.ByteSliceToString(name.Release[:])
	var major, minor int
	// The jail hands QEMU its files with SECCOMP_ADDFD_FLAG_SEND.
	if _, _ = fmt.Sscanf(release, "%d.%d", &major, &minor); major*100+minor < 514 {
		err = fmt.Errorf("the kernel %s is too old", release)
	}
	return outcome("kernel", "Linux "+release, err, "use Linux 5.14 or later")
}

func taps() Check {
	_, err := os.Stat("/dev/net/tun")
	return outcome("taps", "/dev/net/tun", err, "sudo modprobe tun")
}

func examineEngine(ctx context.Context, selfTest bool, progress func(string), report func(Check) bool) {
	var info *api.Info
	c, err := client.Dial(ctx, rand.Text()) // the lease removes the trial if we are killed
	if err == nil {
		defer c.Close()
		info, err = client.Call(ctx, c, api.EngineClient.About, &emptypb.Empty{})
	}
	description := fmt.Sprintf("%s, pid %d, with capacity for %d CPUs and %d MiB",
		info.GetVersion().Format(), info.GetPid(), info.GetCpus(), info.GetMemoryMb())
	if !report(outcome("engine", cmp.Or(info.GetCluster(), description),
		err, `run "sudo rangectl setup", and read the engine's log if that fails`)) {
		return
	}

	downloads, err := client.Call(ctx, c, api.EngineClient.CheckDownloads, &emptypb.Empty{})
	description = "no mirror, proxy or CA is set"
	if text := downloads.GetText(); len(text) > 0 {
		description = "verified Debian's package lists with " + string(text)
	}
	if !report(outcome("downloads", description, err,
		`correct the setting with "sudo rangectl setup" and --debian-mirror, --proxy or --ca-file`)) {
		return
	}

	host, err := c.Probe(ctx, progress)
	detail := "kvm, proven by a boot"
	if host.GetAccelerator() == shim.TCG {
		detail = "tcg: software emulation, which is slow and is no security boundary"
	}
	if !report(outcome("accelerator", detail, err, "read the engine's log")) {
		return
	}
	report(Check{Name: "qemu", OK: true, Detail: fmt.Sprintf("%s, with the guest kernel %s", host.GetQemuVersion(), host.GetKernelVersion())})

	_, err = client.Follow(ctx, c, api.EngineClient.BuildImage, &api.Name{Name: "debian-12"}, progress)
	if !report(outcome("image", "debian-12", err, "check that apt can reach Debian's archive, and that the cache's disk has room")) {
		return
	}
	began := time.Now()
	jail, err := trial(ctx, c, progress)
	if !report(outcome("boot", fmt.Sprintf("two guests booted and reached each other in %.1f s", time.Since(began).Seconds()), err,
		"the engine needs root on the machine itself, or a privileged container: writable cgroups, namespaces and mounts")) {
		return
	}
	if report(jail) && selfTest {
		runSelfTest(ctx, c, progress, report)
	}
}

const trialRange = `
range: {name: doctor, description: A trial.}
networks: [{name: net, cidr: 10.0.0.0/24, mode: isolated}]
hosts:
  - {name: host, os: {type: linux}, image: debian-12, interfaces: [{network: net, ip: 10.0.0.2}], resources: &small {cpus: 1, memory_mb: 128}}
attacker: {entry: external, image: debian-12, interfaces: [{network: net}], resources: *small}
`

func newTrialRequest(ctx context.Context, c *client.Client, progress func(string)) (*api.UpRequest, error) {
	p, err := source.Compile("the trial range", []byte(trialRange), progress)
	if err != nil {
		return nil, err
	}
	req, err := client.Request(ctx, p)
	if err != nil {
		return nil, err
	}
	req.Lease = c.Lease()
	return req, nil
}

// trial clones two kernels and starts their services, so it uses all that a range does and leaves no checkpoint.
func trial(ctx context.Context, c *client.Client, progress func(string)) (jail Check, err error) {
	req, err := newTrialRequest(ctx, c, progress)
	if err != nil {
		return jail, err
	}
	req.FreshBoot = true
	started, err := c.Up(ctx, req, progress)
	if err != nil {
		return jail, err
	}
	name := started.GetName()
	defer func() { err = errors.Join(err, c.Down(ctx, []string{name}, false)[0]) }()
	found, err := client.Call(ctx, c, api.EngineClient.Audit, &agent.Target{Range: name})
	jail = outcome("jail", string(found.GetText()), err, "run no untrusted guest on this machine, and report this with the output of uname -a")
	return jail, foothold{c, name}.pingPeer(ctx)
}
