package integration

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"gotest.tools/v3/assert"
	is "gotest.tools/v3/assert/cmp"

	"ranges/images"
	"ranges/rangectl/doctor"
	shim "ranges/shim/api"
)

func TestKernelBootsWhereverTheInitramfsEndsInAPage(t *testing.T) {
	const pageSize = 4096
	kernel, err := images.Cache{Dir: shared.cache}.Kernel(t.Context())
	assert.NilError(t, err)
	agentProgram, err := os.ReadFile(filepath.Join(bin, "range-agent"))
	assert.NilError(t, err)
	directory := t.TempDir()
	assert.NilError(t, exec.Command("cp", filepath.Join(bin, shim.Program), directory).Run())
	cache := filepath.Join(directory, "cache")
	assert.NilError(t, linkCache(cache, images.Kernels))
	// writeAgent returns the offset in a page at which the initramfs of the padded agent ends.
	writeAgent := func(padding int) int {
		agentPath, initramfsPath := filepath.Join(directory, "range-agent"), filepath.Join(directory, "initramfs")
		assert.NilError(t, os.WriteFile(agentPath, slices.Concat(agentProgram, make([]byte, padding)), 0o755))
		assert.NilError(t, kernel.Initramfs(agentPath, initramfsPath))
		info, err := os.Stat(initramfsPath)
		assert.NilError(t, err)
		return int(info.Size() % pageSize)
	}
	unpaddedOffset := writeAgent(0)
	// cpio aligns to 4 bytes.
	for _, offset := range []int{0, 4, 512, 1024, 1536, 2048, 2560, 3072, 3584, pageSize - 4} {
		assert.Equal(t, writeAgent((offset-unpaddedOffset+pageSize)%pageSize), offset)
		probe := exec.Command(filepath.Join(directory, shim.Program), "probe", string(kernel))
		probe.Env = append(os.Environ(), images.CacheVariable+"="+cache)
		result := finish(probe)
		assert.Equal(t, result.code, 0, "offset %d: %s", offset, result.stdout)
		assert.NilError(t, os.RemoveAll(filepath.Join(cache, images.Jails)))
	}
}

// With this many NICs the ACPI tables are also larger than a page.
func TestEachOfTheMaximumNICsWorksInACloneAndAFork(t *testing.T) {
	var networks, interfaces []string
	for index := range shim.MaxNICs {
		networks = append(networks, fmt.Sprintf("{name: n%d, cidr: 10.0.%[1]d.0/24, mode: isolated}", index))
		interfaces = append(interfaces, fmt.Sprintf("{network: n%d}", index))
	}
	name := shared.up(t, write(t, fmt.Sprintf(`
range: {name: nics, description: Many segments.}
networks: [%s]
hosts:
  - {name: web, os: {type: linux}, image: &tiny %s, interfaces: &all [%s], resources: &small {cpus: 1, memory_mb: 128}}
attacker: {entry: external, image: *tiny, interfaces: *all, resources: *small}
`, strings.Join(networks, ", "), shared.tiny(t), strings.Join(interfaces, ", "))))
	shared.must(t, "snapshot", name, "nics")
	t.Cleanup(func() { shared.must(t, "snapshots", "rm", "nics") })
	script := fmt.Sprintf("for i in $(seq 0 %d); do ping -c1 -W20 -I eth$i 10.0.$i.10; done; dmesg", shim.MaxNICs-1)
	for _, rangeName := range []string{name, shared.up(t, "--from", "nics")} {
		output := shared.sh(t, rangeName, "attacker", script)
		assert.Equal(t, strings.Count(output, " 0% packet loss"), shim.MaxNICs)
		assert.Assert(t, !strings.Contains(output, "nobody cared"), output)
	}
}

func TestWithGuestsFallsBackOnlyWhenKVMIsMissing(t *testing.T) {
	script, err := os.ReadFile("with-guests.sh")
	assert.NilError(t, err)
	for probeStatus, expected := range map[int]result{
		0:              {stdout: "accelerator=\n"},
		shim.ExitNoKVM: {stdout: "accelerator=tcg\n"},
		1:              {code: 1},
	} {
		directory := openFolder(t, map[string]string{
			"integration/with-guests.sh": string(script),
			"bin/" + shim.Program:        fmt.Sprintf("#!/bin/sh\necho KVM does not work here\nexit %d\n", probeStatus),
		})
		cmd := exec.Command(directory+"/integration/with-guests.sh", "sh", "-c", "echo accelerator=$RANGECTL_ACCEL")
		cmd.Env = append(os.Environ(), shim.AcceleratorVariable+"=")
		actual := finish(cmd)
		actual.stderr = ""
		assert.Equal(t, actual, expected)
	}
}

func TestSelfTestTimesEachStepAndLeavesNothing(t *testing.T) {
	e := ownEngine(t)
	var checks []doctor.Check
	assert.NilError(t, json.Unmarshal([]byte(e.must(t, "doctor", "--self-test", "--json")), &checks))
	var timedSteps []string
	for _, check := range checks {
		if check.Seconds > 0 {
			timedSteps = append(timedSteps, check.Name)
		}
	}
	assert.DeepEqual(t, timedSteps, []string{"checkpoint", "clone", "pause", "snapshot", "fork", "upload", "download"})
	assert.Equal(t, "rangectl "+checks[0].Detail, e.must(t, "version"))
	assert.Equal(t, e.must(t, "--version"), e.must(t, "version"))
	assert.Assert(t, is.Regexp(`^rangectl \d+\.\d+\.\d+ \(commit [0-9a-f]{12}`, e.must(t, "version")))
	assert.Equal(t, e.must(t, "snapshots", "ls", "--json"), "[]")
	e.assertClean(t)
}
