package vm

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"ranges/images"
	"ranges/shim/api"
)

// Probe prepares all that guests need from the host, and verifies that KVM works if that is the accelerator.
// An empty accelerator means KVM. An error that is not a [api.ProbeFailure] is a failure to prepare.
func Probe(ctx context.Context, cache images.Cache, accelerator string) (*api.Host, error) {
	accelerator, err := checkAccelerator(accelerator)
	if err != nil {
		return nil, err
	}
	kernel, err := cache.Kernel(ctx)
	if err != nil {
		return nil, err
	}
	host, err := prepare(ctx, cache, accelerator, kernel)
	if err != nil {
		return nil, err
	}
	if accelerator == api.KVM {
		if err := verifyKVM(ctx, cache, host); err != nil {
			return nil, err
		}
	}
	return host, nil
}

// ProbeKernel is [Probe] for a kernel that is not the selected one. It boots that kernel with either accelerator.
func ProbeKernel(ctx context.Context, cache images.Cache, accelerator string, kernel images.Kernel) (*api.Host, error) {
	accelerator, err := checkAccelerator(accelerator)
	if err != nil {
		return nil, err
	}
	host, err := prepare(ctx, cache, accelerator, kernel)
	if err != nil {
		return nil, err
	}
	if _, err := runTrial(ctx, host, cache.Dir); err != nil {
		return nil, classifyBootError(err)
	}
	return host, nil
}

// checkAccelerator returns the accelerator's canonical name, after the checks that need no download.
func checkAccelerator(name string) (string, error) {
	switch strings.ToLower(name) {
	case "", api.KVM:
		return api.KVM, checkKVMDevice()
	case api.TCG:
		return api.TCG, nil
	}
	return "", fmt.Errorf("%s is %q; it must be %s or %s", api.AcceleratorVariable, name, api.KVM, api.TCG)
}

// prepare returns a host with the folder that QEMU is jailed in.
func prepare(ctx context.Context, cache images.Cache, accelerator string, kernel images.Kernel) (*api.Host, error) {
	qemu, err := images.QEMU.Path()
	if err != nil {
		return nil, err
	}
	agent, err := images.Sibling("range-agent")
	if err != nil {
		return nil, err
	}
	release, kernelSum, err := kernel.Version()
	if err != nil {
		return nil, err
	}
	agentSum, err := images.Digest(agent)
	if err != nil {
		return nil, err
	}
	// The shim decides what the machine is made of.
	shimSum, err := images.Digest("/proc/self/exe")
	if err != nil {
		return nil, err
	}
	// The linker's cache is rewritten whenever a library is upgraded.
	key := images.Key(kernelSum, agentSum, qemu, modified(qemu), modified(linkerCache), firmware, unusedLibraries, accelerator)
	dir, err := cache.Get(ctx, images.Jails, key, func(dir string) error {
		chosen, err := chooseQEMU(ctx, cache, qemu, accelerator)
		if err != nil {
			return err
		}
		return chosen.furnish(ctx, dir, qemu, agent, kernel)
	})
	if err != nil {
		return nil, fmt.Errorf("prepare QEMU's jail: %w", err)
	}
	identity, err := os.ReadFile(filepath.Join(dir, "qemu"))
	if err != nil {
		return nil, err
	}
	version, _, _ := strings.Cut(string(identity), "\n")
	modulesTime := images.ReadPublicationTime(string(kernel), filepath.Base(kernel.Modules()))
	processorDescription := processor()
	return &api.Host{
		Accelerator:   accelerator,
		Cache:         cache.Dir,
		Root:          filepath.Join(dir, "root"),
		Qemu:          qemu,
		QemuVersion:   version,
		KernelVersion: release,
		Modules:       kernel.Modules(),
		Fingerprint:   images.Key(kernelSum, modulesTime, agentSum, shimSum, identity, accelerator, processorDescription),
		Devices:       CurrentDeviceSet,
		Processor:     images.Key(processorDescription),
	}, nil
}

func modified(path string) (t time.Time) {
	if info, err := os.Stat(path); err == nil {
		t = info.ModTime().UTC()
	}
	return t
}

// processor describes the machine's CPU, which a guest's saved state is tied to.
func processor() (description []string) {
	info, err := os.Open("/proc/cpuinfo")
	if err != nil {
		return nil
	}
	defer info.Close()
	for lines := bufio.NewScanner(info); lines.Scan() && lines.Text() != ""; {
		switch name, _, _ := strings.Cut(lines.Text(), "\t"); name {
		case "cpu family", "model", "model name", "stepping", "flags":
			description = append(description, lines.Text())
		}
	}
	return description
}
