package task

import (
	"context"
	"maps"
	"slices"

	"github.com/containerd/cgroups/v3/cgroup2/stats"
	taskapi "github.com/containerd/containerd/api/runtime/task/v3"
	"github.com/containerd/containerd/api/types/runc/options"
	tasktypes "github.com/containerd/containerd/api/types/task"
	"github.com/containerd/typeurl/v2"
)

// Pids lists init and each added process that is running. All have QEMU's pid, since they have none of their own on the machine.
func (s *service) Pids(ctx context.Context, req *taskapi.PidsRequest) (*taskapi.PidsResponse, error) {
	t, err := s.task(ctx, req.GetID())
	if err != nil || t.vm.Err() != nil {
		return &taskapi.PidsResponse{}, err
	}
	resp := &taskapi.PidsResponse{Processes: []*tasktypes.ProcessInfo{{Pid: t.pid()}}}
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, id := range slices.Sorted(maps.Keys(t.execs)) {
		if status := t.execs[id].status(); status != tasktypes.Status_CREATED && status != tasktypes.Status_STOPPED {
			info, err := typeurl.MarshalAnyToProto(&options.ProcessDetails{ExecID: id})
			if err != nil {
				return nil, err
			}
			resp.Processes = append(resp.Processes, &tasktypes.ProcessInfo{Pid: t.pid(), Info: info})
		}
	}
	return resp, nil
}

// Stats gives what the workload uses within its guest, in the guest's word. One that is paused or has stopped keeps its last.
func (s *service) Stats(ctx context.Context, req *taskapi.StatsRequest) (*taskapi.StatsResponse, error) {
	t, err := s.task(ctx, req.GetID())
	if err != nil {
		return nil, err
	}
	if !t.paused.Load() && t.vm.Err() == nil {
		usage, err := t.vm.Measure(ctx)
		if err != nil {
			return nil, err
		}
		t.usage.Store(usage)
	}
	usage, limits := t.usage.Load(), t.guest.workload
	metrics, err := typeurl.MarshalAnyToProto(&stats.Metrics{
		Pids:   &stats.PidsStat{Current: usage.GetProcesses(), Limit: uint64(limits.GetMaxProcesses())},
		Memory: &stats.MemoryStat{Usage: usage.GetMemoryBytes(), UsageLimit: uint64(limits.GetMemoryBytes())},
		CPU: &stats.CPUStat{
			UsageUsec: usage.GetUserMicroseconds() + usage.GetSystemMicroseconds(), UserUsec: usage.GetUserMicroseconds(), SystemUsec: usage.GetSystemMicroseconds(),
		},
	})
	return &taskapi.StatsResponse{Stats: metrics}, err
}
