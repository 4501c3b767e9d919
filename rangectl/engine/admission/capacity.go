package admission

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"ranges/rangectl/settings"
)

// How many times over the machine's CPUs and memory are promised to guests.
const (
	CPUVariable    = "RANGECTL_CPU_OVERCOMMIT"
	MemoryVariable = "RANGECTL_MEMORY_OVERCOMMIT"
)

// Measure returns the machine's size, within this process's cgroup limits, times the overcommit.
func Measure() (Size, error) {
	cpuFactor, cpuErr := settings.Number(CPUVariable, 8.0, 0.001)
	memoryFactor, memoryErr := settings.Number(MemoryVariable, 1.0, 0.001)
	var info unix.Sysinfo_t
	if err := cmp.Or(cpuErr, memoryErr, unix.Sysinfo(&info)); err != nil {
		return Size{}, fmt.Errorf("measure the machine: %w", err)
	}
	cpus, memory := limited(os.DirFS("/"), float64(runtime.NumCPU()), float64(info.Totalram)*float64(info.Unit))
	return Size{CPUs: int(cpus * cpuFactor), MemoryMB: int(memory * memoryFactor / (1 << 20))}, nil
}

// limited lowers CPUs and bytes of memory to the tightest limits on the way from our cgroups up to the root.
func limited(root fs.FS, cpus, memory float64) (float64, float64) {
	// numbers gives nothing for a file that is missing or says that there is no limit.
	numbers := func(files ...string) (values []float64) {
		for _, file := range files {
			text, _ := fs.ReadFile(root, path.Join("sys/fs/cgroup", file))
			for field := range strings.FieldsSeq(string(text)) {
				if value, err := strconv.ParseFloat(field, 64); err == nil && value > 0 {
					values = append(values, value)
				}
			}
		}
		return values
	}
	own, _ := fs.ReadFile(root, "proc/self/cgroup")
	for line := range strings.Lines(string(own)) {
		_, line, _ = strings.Cut(strings.TrimSpace(line), ":")
		names, dir, _ := strings.Cut(line, ":")
		for last := ""; dir != last; last, dir = dir, path.Dir(dir) {
			var quota, bytes []float64
			if names == "" {
				quota, bytes = numbers(dir+"/cpu.max"), numbers(dir+"/memory.max")
			}
			if slices.Contains(strings.Split(names, ","), "cpu") {
				quota = numbers("cpu"+dir+"/cpu.cfs_quota_us", "cpu"+dir+"/cpu.cfs_period_us")
			}
			if names == "memory" {
				bytes = numbers("memory" + dir + "/memory.limit_in_bytes")
			}
			if len(quota) == 2 {
				cpus = min(cpus, quota[0]/quota[1])
			}
			memory = slices.Min(append(bytes, memory))
		}
	}
	return cpus, memory
}
