package gateway

import (
	"cmp"
	"context"
	"errors"
	"time"

	"google.golang.org/grpc/status"
	core "k8s.io/api/core/v1"

	agent "ranges/agent/api"
	"ranges/agent/api/session"
	"ranges/rangectl/api"
	"ranges/rangectl/cluster/kube"
	"ranges/rangectl/settings"
)

// queue is one range's wait for its Pod. Kubernetes decides the order; this only says why it waits, and when to give up.
type queue struct {
	cluster  *kube.Namespace
	progress func(string)
	// patience is how long to wait with no leased range running, whose end might make room. It allows for a new node.
	patience time.Duration
	said     string
}

func newQueue(cluster *kube.Namespace, progress func(string)) (*queue, error) {
	seconds, err := settings.Number(settings.ScheduleVariable, 600.0, 1)
	if err != nil {
		return nil, api.Refusef("%v", err)
	}
	return &queue{cluster: cluster, progress: progress, patience: time.Duration(seconds * float64(time.Second))}, nil
}

func (q *queue) say(reason string) {
	if reason != q.said && reason != "" {
		q.progress("waiting for the cluster: " + reason)
	}
	q.said = reason
}

// persist repeats a wait for as long as there is hope.
func (q *queue) persist(ctx context.Context, hopeful func() bool, wait func(context.Context) error) error {
	for {
		limited, cancel := context.WithTimeout(ctx, q.patience)
		err := wait(limited)
		expired := limited.Err() != nil && ctx.Err() == nil
		if cancel(); err == nil || !expired {
			return err
		}
		if !hopeful() {
			return api.Refusef("its Pod had not started after %s: %s\nFix: give the cluster room, or raise %s to wait longer",
				q.patience, cmp.Or(q.said, "its node gives no reason; see: kubectl get events"), settings.ScheduleVariable)
		}
	}
}

// create makes a range's Pod. If the range has no name it gets the plan's, made unique.
func (q *queue) create(ctx context.Context, r *api.Range, shipment *api.Shipment, lease *kube.Lease) error {
	named := r.GetName() != ""
	r.Name, r.Status, r.CreatedUnix = cmp.Or(r.GetName(), shipment.GetName()), api.Starting, time.Now().Unix()
	return q.persist(ctx, func() bool { return q.cluster.Busy(ctx) }, func(ctx context.Context) error {
		for attempt := 1; ; attempt++ {
			switch err := q.cluster.Create(ctx, r, shipment, lease); {
			case errors.Is(err, kube.ErrTaken) && named:
				return api.Refusef("the name %s is taken; choose another, or remove that range first", r.GetName())
			case errors.Is(err, kube.ErrTaken):
				r.Name = shipment.GetName() + "-" + api.RandomWord(4)
			case errors.Is(err, kube.ErrQuota):
				q.say(err.Error())
				if err := (session.Retry{Wait: time.Second, MaxWait: 10 * time.Second}).Pause(ctx, attempt); err != nil {
					return err
				}
			default:
				return err
			}
		}
	})
}

func (q *queue) awaitRunning(ctx context.Context, name string) error {
	var last *core.Pod
	hadNode := false
	hopeful := func() bool {
		if last == nil || last.Spec.NodeName == "" {
			return q.cluster.Busy(ctx)
		}
		// One that has only lately got a node has a whole turn in which to start.
		defer func() { hadNode = true }()
		return !hadNode
	}
	err := q.persist(ctx, hopeful, func(ctx context.Context) error {
		return q.cluster.Await(ctx, kube.PodName(name), func(pod *core.Pod) bool {
			if last = pod; kube.Fate(pod) != "" {
				return true
			}
			q.say(cmp.Or(kube.Unscheduled(pod), kube.Stuck(pod)))
			return kube.Running(pod)
		})
	})
	if err == nil && !kube.Running(last) {
		return status.Errorf(agent.Stopped, "the range %s did not start: %s", name, kube.Fate(last))
	}
	return err
}
