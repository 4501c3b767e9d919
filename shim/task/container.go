package task

import (
	"context"

	agent "ranges/agent/api"
	"ranges/shim/api"
)

// isContainer reports whether the VM outlives its init. See [agent.Container].
func (t *task) isContainer() bool { return t.options.GetSetup().GetContainer() != nil }

// noteEnd finds out now whether a container has ended, since the news may still be on its way.
func (t *task) noteEnd(ctx context.Context) error {
	if !t.isContainer() {
		return nil
	}
	resp, err := t.vm.Poll(ctx, &agent.PollRequest{Target: &agent.Target{Session: t.vm.Session()}, Id: agent.InitID, Until: agent.PollRequest_STARTED})
	if resp.GetResult() != nil {
		t.ended.Store(resp.GetResult())
	}
	return err
}

func (t *task) status() *api.Status {
	status := &api.Status{Session: t.vm.Session()}
	if ended := t.ended.Load(); ended != nil {
		status.StopReason = api.StopReason_INIT_EXITED
		status.Stopped = "the guest has stopped: " + ended.Ending()
		status.ExitCode = new(ended.GetExitCode())
		status.Finished = ended.GetExitCode() == 0
	} else if err := t.vm.Err(); err != nil {
		status.StopReason = t.vm.StopReason()
		status.Stopped = agent.Message(err)
	} else {
		status.WaitingForDisk = t.vm.WaitingForDisk()
	}
	return status
}
