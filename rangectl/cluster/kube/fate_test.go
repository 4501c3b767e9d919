package kube

import (
	"testing"

	"gotest.tools/v3/assert"
	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"ranges/rangectl/api"
)

// These are the ends that the cluster of the tests cannot be made to bring about.
func TestAPodsEndIsNamed(t *testing.T) {
	engine := func(state core.ContainerState) []core.ContainerStatus {
		return []core.ContainerStatus{{Name: container, State: state}}
	}
	pressure := []core.PodCondition{{Type: core.DisruptionTarget, Status: core.ConditionTrue, Reason: "TerminationByKubelet", Message: "low on memory"}}
	for says, status := range map[string]core.PodStatus{
		"its Pod was evicted (TerminationByKubelet): low on memory": {Phase: core.PodFailed, Reason: "Evicted", Conditions: pressure},
		"its Pod failed (OutOfcpu): no room":                        {Phase: core.PodFailed, Reason: "OutOfcpu", Message: "no room"},
		"its Pod's engine ended (OOMKilled, status 137)": {
			Phase: core.PodRunning, ContainerStatuses: engine(core.ContainerState{Terminated: &core.ContainerStateTerminated{Reason: "OOMKilled", ExitCode: 137}}),
		},
		// A disruption that is only planned may be called off.
		"": {Phase: core.PodRunning, Conditions: pressure, ContainerStatuses: engine(core.ContainerState{Running: &core.ContainerStateRunning{}})},
	} {
		pod := &core.Pod{Status: status}
		assert.Equal(t, Fate(pod), says)
		assert.Equal(t, Running(pod), says == "")
		assert.Equal(t, describe(pod).GetStatus() == api.Degraded, says != "")
	}
}

func TestEveryRangeHasAPodNameOfItsOwn(t *testing.T) {
	seen := map[string]bool{StorePod: true}
	for _, name := range []string{"lab", "my-lab", "my_lab", "my.lab", "my..lab", "lab-", "", "../" + StorePod} {
		pod := PodName(name)
		assert.Assert(t, len(validation.IsDNS1123Subdomain(pod)) == 0 && !seen[pod], name)
		seen[pod] = true
	}
}
