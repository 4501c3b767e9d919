package workload

import (
	"os"
	"slices"
	"strconv"
	"strings"

	"ranges/agent/api"
)

// counter returns a number from a file of the workload's cgroup: the one after a key, or with none the first.
func counter(file, key string) uint64 {
	text, _ := os.ReadFile(workloadGroup + "/" + file)
	fields := append(strings.Fields(string(text)), "")
	value, _ := strconv.ParseUint(fields[slices.Index(fields[:len(fields)-1], key)+1], 10, 64)
	return value
}

// Usage returns what all the workload's processes are using.
func (w *Workload) Usage() *api.Usage {
	return &api.Usage{
		Processes: counter("pids.current", ""), MemoryBytes: counter("memory.current", ""),
		UserMicroseconds: counter("cpu.stat", "user_usec"), SystemMicroseconds: counter("cpu.stat", "system_usec"),
	}
}

// newlyOutOfMemory reports whether the kernel has killed a process for memory since it was last asked.
func (g *groups) newlyOutOfMemory() bool {
	kills := counter("memory.events", "oom_kill")
	return g.kills.Swap(kills) < kills
}
