package kube

import (
	"context"
	"fmt"
	"sync"
	"time"

	batch "k8s.io/api/batch/v1"
	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"ranges/images"
)

// grace is how long a lease lasts without renewal. It covers a restart of the API server.
const grace = 90 * time.Second

// Lease ties Pods to the life of a client, with no controller of ours. It is a Job that runs nothing and owns them.
// The client keeps putting off the Job's deadline. Once it stops, Kubernetes fails the Job, deletes it, and collects the Pods.
type Lease struct {
	n    *Namespace
	name string

	mu sync.Mutex
	// owner is nil while there is no Job.
	owner *meta.OwnerReference
	stop  context.CancelFunc
}

// Lease returns a lease, whose Job is made when a Pod first needs it.
func (n *Namespace) Lease(id string) *Lease { return &Lease{n: n, name: "lease-" + images.Key(id)} }

func (l *Lease) reference(ctx context.Context) (*meta.OwnerReference, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.owner != nil {
		return l.owner, nil
	}
	never := core.PodSpec{RestartPolicy: core.RestartPolicyNever, Containers: []core.Container{{Name: "none", Image: "none"}}}
	job, err := l.n.jobs.Create(ctx, &batch.Job{
		Name: l.name, Labels: map[string]string{roleLabel: "lease"},
		Spec: batch.JobSpec{
			Parallelism: new(int32(0)), ActiveDeadlineSeconds: new(int64(grace.Seconds())), TTLSecondsAfterFinished: new(int32(0)),
			Template: core.PodTemplateSpec{Spec: never},
		},
	}, meta.CreateOptions{})
	if apierrors.IsAlreadyExists(err) { // made by a gateway that was killed, for a client that was not
		job, err = l.n.jobs.Get(ctx, l.name, meta.GetOptions{})
	}
	if err != nil {
		return nil, l.n.explain("make the Job of a lease", err)
	}
	l.owner = &meta.OwnerReference{APIVersion: batch.SchemeGroupVersion.String(), Kind: "Job", Name: job.Name, UID: job.UID}
	ctx, l.stop = context.WithCancel(context.WithoutCancel(ctx))
	go l.renew(ctx, *job.Spec.ActiveDeadlineSeconds)
	return l.owner, nil
}

// renew adds the time that has passed here, so the client's clock need not agree with the cluster's.
// That is time of day, which unlike Go's monotonic clock goes on while a laptop sleeps.
func (l *Lease) renew(ctx context.Context, deadline int64) {
	const every = grace / 9
	for began := time.Now().Unix(); ; {
		select {
		case <-time.After(every):
		case <-ctx.Done():
			return
		}
		patch := fmt.Appendf(nil, `{"spec":{"activeDeadlineSeconds":%d}}`, deadline+max(time.Now().Unix()-began, 0))
		limited, cancel := context.WithTimeout(ctx, every)
		_, err := l.n.jobs.Patch(limited, l.name, types.MergePatchType, patch, meta.PatchOptions{})
		if cancel(); apierrors.IsNotFound(err) {
			l.forget()
			return
		}
	}
}

func (l *Lease) forget() (existed bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if existed, l.owner = l.owner != nil, nil; existed {
		l.stop()
	}
	return existed
}

// End removes the lease's Pods now. If it cannot, they go when the grace runs out.
func (l *Lease) End(ctx context.Context) {
	if l.forget() {
		_ = l.n.jobs.Delete(ctx, l.name, meta.DeleteOptions{PropagationPolicy: new(meta.DeletePropagationBackground)})
	}
}
