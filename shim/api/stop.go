package api

import "time"

// DefaultDiskFullTimeout is how long a guest stays paused for a full disk of the host before it is stopped.
const DefaultDiskFullTimeout = 2 * time.Minute

// IsInfrastructureFailure reports whether nothing inside a guest can cause the reason. A crash of QEMU
// does not qualify, because a model that was failing could then have its sample excluded.
func (r StopReason) IsInfrastructureFailure() bool {
	switch r {
	case StopReason_START_FAILED, StopReason_QEMU_KILLED, StopReason_HOST_OUT_OF_MEMORY, StopReason_HOST_DISK_FULL,
		StopReason_TASK_KILLED, StopReason_TASK_DELETED, StopReason_SHIM_EXITED:
		return true
	}
	return false
}
