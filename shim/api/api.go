// Package api is the shim's contract beyond containerd's: its options,
// annotations and guest service.
package api

const (
	// Runtime is the name that containerd knows the shim by.
	Runtime = "io.containerd.range.v2"
	// Program is the name of the shim's executable.
	Program = "containerd-shim-range-v2"

	// GroupAnnotation puts all tasks with the same value into one shim process.
	GroupAnnotation = Runtime + ".group"
	// AcceleratorAnnotation overrides the shim's AcceleratorVariable for one task.
	AcceleratorAnnotation = Runtime + ".accel"
	// AcceleratorVariable names the environment variable that selects KVM or TCG.
	AcceleratorVariable = "RANGECTL_ACCEL"

	// KVM is hardware virtualisation, and the default.
	KVM = "kvm"
	// TCG is QEMU's software emulation. It is used only on request.
	TCG = "tcg"

	// MaxNICs is the most NICs that a guest can have.
	MaxNICs = 20
	// MaxCPUs is the most that microvm addresses.
	MaxCPUs = 255
)

// MachineMemoryMB is the memory of a VM whose workload gets workloadMB: the
// kernel, the initramfs and the agent have theirs on top.
func MachineMemoryMB(workloadMB int) int { return workloadMB + workloadMB/32 + 168 }

// The files in the folder of a saved guest. The disk and the memory are raw, with holes.
const (
	DiskFile    = "disk"
	MemoryFile  = "memory"
	StateFile   = "state"
	ConsoleFile = "console"
)
