package kube

import (
	"cmp"
	"fmt"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	core "k8s.io/api/core/v1"

	agent "ranges/agent/api"
	"ranges/rangectl/api"
)

func condition(pod *core.Pod, kind core.PodConditionType) core.PodCondition {
	for _, c := range pod.Status.Conditions {
		if c.Type == kind {
			return c
		}
	}
	return core.PodCondition{}
}

func engineState(pod *core.Pod) core.ContainerState {
	for _, c := range pod.Status.ContainerStatuses {
		if c.Name == container {
			return c.State
		}
	}
	return core.ContainerState{}
}

// Running reports whether a Pod's engine can be entered.
func Running(pod *core.Pod) bool { return Fate(pod) == "" && engineState(pod).Running != nil }

// Fate says why a Pod will never run again, or nothing if it may. A nil Pod is one that has gone.
func Fate(pod *core.Pod) string {
	if pod == nil {
		return "its Pod was deleted"
	}
	disruption, state := condition(pod, core.DisruptionTarget), engineState(pod)
	over := pod.DeletionTimestamp != nil || pod.Status.Phase == core.PodFailed || pod.Status.Phase == core.PodSucceeded
	switch {
	case over && disruption.Status == core.ConditionTrue:
		return fmt.Sprintf("its Pod was evicted (%s): %s", disruption.Reason, disruption.Message)
	case pod.DeletionTimestamp != nil:
		return Fate(nil)
	case over && pod.Status.Reason != "":
		return fmt.Sprintf("its Pod failed (%s): %s", pod.Status.Reason, pod.Status.Message)
	case state.Terminated != nil:
		return fmt.Sprintf("its Pod's engine ended (%s, status %d)%s", state.Terminated.Reason, state.Terminated.ExitCode,
			agent.Excerpt("it said", []byte(state.Terminated.Message)))
	case over:
		return "its Pod has ended"
	}
	return ""
}

// Lost says that a running Pod's node has stopped answering, if it has. The node may yet come back.
func Lost(pod *core.Pod) string {
	if engineState(pod).Running != nil && condition(pod, core.PodReady).Status == core.ConditionFalse && condition(pod, core.ContainersReady).Status == core.ConditionTrue {
		return fmt.Sprintf("its node %s has stopped answering", pod.Spec.NodeName)
	}
	return ""
}

// Unscheduled gives the scheduler's reason for leaving a Pod without a node, if it has.
func Unscheduled(pod *core.Pod) string {
	if c := condition(pod, core.PodScheduled); c.Status == core.ConditionFalse {
		reason, _, _ := strings.Cut(cmp.Or(c.Message, c.Reason), " preemption: ")
		return reason
	}
	return ""
}

// Stuck says what is wrong with a Pod that has a node and has not started, if anything is. A failed pull may yet be mended.
func Stuck(pod *core.Pod) string {
	if w := engineState(pod).Waiting; w != nil && w.Reason != "ContainerCreating" && w.Reason != "PodInitializing" {
		return fmt.Sprintf("its Pod cannot start (%s): %s", w.Reason, w.Message)
	}
	return ""
}

func describe(pod *core.Pod) *api.Range {
	r := &api.Range{}
	_ = protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal([]byte(pod.Annotations[rangeAnnotation]), r)
	r.Name, r.Pod, r.Held = cmp.Or(r.GetName(), strings.TrimPrefix(pod.Name, "range-")), pod.Name, len(pod.OwnerReferences) > 0
	trouble := cmp.Or(Fate(pod), Lost(pod))
	if r.Reason = agent.Printable(cmp.Or(trouble, Unscheduled(pod), Stuck(pod))); pod.DeletionTimestamp != nil {
		r.Status = api.Removing
	} else if trouble != "" {
		r.Status = api.Degraded
	}
	return r
}
