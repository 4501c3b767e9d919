package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/watch"

	agent "ranges/agent/api"
	"ranges/agent/api/session"
	"ranges/images"
	"ranges/rangectl/api"
)

const (
	roleLabel = "rangectl/role"
	allRanges = roleLabel + "=range"
	// rangeAnnotation holds an api.Range as JSON, so that listing ranges enters no Pod.
	rangeAnnotation = "rangectl/range"
)

// Why a Pod was not made.
var (
	ErrTaken = errors.New("the name is taken")
	ErrQuota = errors.New("the namespace's quota is used up")
)

var backoff = session.Retry{Wait: 200 * time.Millisecond, MaxWait: 5 * time.Second}

// PodName returns the name of a range's Pod. The range's own is spelt out wherever Kubernetes allows it.
func PodName(rangeName string) string {
	if name := "range-" + rangeName; len(validation.IsDNS1123Subdomain(name)) == 0 {
		return name
	}
	return "ranges-" + images.Key(rangeName)
}

// Create makes a Pod from the namespace's template, for a range of a size.
func (n *Namespace) Create(ctx context.Context, r *api.Range, size *api.Shipment, lease *Lease) error {
	template, err := n.templates.Get(ctx, templateName, meta.GetOptions{})
	if apierrors.IsNotFound(err) {
		return api.Refusef("%s has no PodTemplate %s%s", n, templateName, InstallFix)
	} else if err != nil {
		return n.explain("read the PodTemplate", err)
	}
	pod, err := podFor(&template.Template, r, size)
	if err != nil {
		return err
	}
	owner, err := lease.reference(ctx)
	if err != nil {
		return err
	}
	pod.OwnerReferences = []meta.OwnerReference{*owner}
	switch _, err = n.pods.Create(ctx, pod, meta.CreateOptions{}); {
	case apierrors.IsAlreadyExists(err):
		return ErrTaken
	case apierrors.IsForbidden(err) && strings.Contains(err.Error(), "exceeded quota"):
		return fmt.Errorf("%w: %w", ErrQuota, err)
	}
	return n.explain("make a Pod", err)
}

func podFor(template *core.PodTemplateSpec, r *api.Range, size *api.Shipment) (*core.Pod, error) {
	described, err := protojson.Marshal(r)
	pod := &core.Pod{Spec: template.Spec,
		Name: PodName(r.GetName()), Labels: with(template.Labels, roleLabel, "range"), Annotations: with(template.Annotations, rangeAnnotation, string(described))}
	// Whatever the template says. An engine that restarted would have lost its range, and a token would be there for a guest that broke out.
	pod.Spec.RestartPolicy, pod.Spec.AutomountServiceAccountToken = core.RestartPolicyNever, new(false)
	i := slices.IndexFunc(pod.Spec.Containers, func(c core.Container) bool { return c.Name == container })
	if i < 0 {
		return nil, api.Refusef("the PodTemplate %s has no container %s%s", templateName, container, InstallFix)
	}
	needs := &pod.Spec.Containers[i].Resources
	needs.Requests = with(needs.Requests, core.ResourceCPU, *resource.NewQuantity(int64(size.GetCpus()), resource.DecimalSI))
	needs.Requests[core.ResourceMemory] = *resource.NewQuantity(int64(size.GetMemoryMb())<<20, resource.BinarySI)
	return pod, err
}

func with[M ~map[K]V, K comparable, V any](m M, key K, value V) M {
	out := M{}
	maps.Copy(out, m)
	out[key] = value
	return out
}

// Get returns a Pod, or nil.
func (n *Namespace) Get(ctx context.Context, name string) (*core.Pod, error) {
	pod, err := n.pods.Get(ctx, name, meta.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return pod, n.explain("look at the Pod "+name, err)
}

// Await shows done each state of a Pod, which is nil once it has gone, until that is satisfied.
func (n *Namespace) Await(ctx context.Context, name string, done func(*core.Pod) bool) error {
	for attempt := 1; ; attempt++ {
		pod, err := n.Get(ctx, name)
		if agent.Class(err) == api.Refused {
			return err
		}
		if err == nil && (done(pod) || pod != nil && n.follow(ctx, pod, done)) {
			return nil
		}
		if err := backoff.Pause(ctx, attempt); err != nil {
			return err
		}
	}
}

// follow returns false if the watch ends first, as any does in time.
func (n *Namespace) follow(ctx context.Context, pod *core.Pod, done func(*core.Pod) bool) bool {
	w, err := n.pods.Watch(ctx, meta.ListOptions{FieldSelector: "metadata.name=" + pod.Name, ResourceVersion: pod.ResourceVersion})
	if err != nil {
		return false
	}
	defer w.Stop()
	for event := range w.ResultChan() {
		if pod, ok := event.Object.(*core.Pod); !ok {
			return false
		} else if done(pod) || event.Type == watch.Deleted && done(nil) {
			return true
		}
	}
	return false
}

// Record notes in its Pod that a range is ready. With keep, it also frees the Pod from its lease.
func (n *Namespace) Record(ctx context.Context, r *api.Range, keep bool) error {
	described, err := protojson.Marshal(r)
	if err != nil {
		return err
	}
	changes := map[string]any{"annotations": map[string]string{rangeAnnotation: string(described)}}
	if keep {
		changes["ownerReferences"] = nil
	}
	return n.patch(ctx, r.GetName(), changes)
}

// Keep frees a range's Pod from its lease.
func (n *Namespace) Keep(ctx context.Context, rangeName string) error {
	return n.patch(ctx, rangeName, map[string]any{"ownerReferences": nil})
}

func (n *Namespace) patch(ctx context.Context, rangeName string, metadata map[string]any) error {
	patch, err := json.Marshal(map[string]any{"metadata": metadata})
	if err == nil {
		_, err = n.pods.Patch(ctx, PodName(rangeName), types.MergePatchType, patch, meta.PatchOptions{})
	}
	if apierrors.IsNotFound(err) {
		return ErrUnknown(rangeName)
	}
	return n.explain("change the Pod of "+rangeName, err)
}

// ErrUnknown is the error for a range that has no Pod.
func ErrUnknown(rangeName string) error {
	return status.Errorf(agent.Unknown, "there is no range %q", rangeName)
}

// Delete removes a range's Pod, and waits until its node has done so.
func (n *Namespace) Delete(ctx context.Context, rangeName string) error {
	name := PodName(rangeName)
	pod, err := n.Get(ctx, name)
	if err != nil {
		return err
	} else if pod == nil || pod.Labels[roleLabel] != "range" {
		return ErrUnknown(rangeName)
	}
	if err := n.delete(ctx, pod); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, time.Minute,
		fmt.Errorf("the node %s has not yet removed the Pod %s (Kubernetes keeps trying)", pod.Spec.NodeName, name))
	defer cancel()
	return n.Await(ctx, name, func(now *core.Pod) bool { return now == nil || now.UID != pod.UID })
}

func (n *Namespace) delete(ctx context.Context, pod *core.Pod) error {
	err := n.pods.Delete(ctx, pod.Name, *meta.NewPreconditionDeleteOptions(string(pod.UID)))
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return nil
	}
	return n.explain("delete the Pod "+pod.Name, err)
}

// List returns the namespace's ranges. It deletes the Pods of those whose time has run out, which hold nothing any more.
func (n *Namespace) List(ctx context.Context) (ranges []*api.Range, _ error) {
	for options := (meta.ListOptions{LabelSelector: allRanges, Limit: 500}); ; {
		page, err := n.pods.List(ctx, options)
		if err != nil {
			return nil, n.explain("list the Pods", err)
		}
		for i := range page.Items {
			if r := describe(&page.Items[i]); r.GetExpiresUnix() == 0 || time.Now().Unix() <= r.GetExpiresUnix() {
				ranges = append(ranges, r)
			} else if page.Items[i].Status.Phase == core.PodSucceeded {
				_ = n.delete(ctx, &page.Items[i]) // or the next to list them will
			}
		}
		if options.Continue = page.Continue; page.Continue == "" {
			slices.SortFunc(ranges, func(a, b *api.Range) int { return strings.Compare(a.GetName(), b.GetName()) })
			return ranges, nil
		}
	}
}

// Busy reports whether a range is running that will, in its turn, make room.
func (n *Namespace) Busy(ctx context.Context) bool {
	running, err := n.pods.List(ctx, meta.ListOptions{LabelSelector: allRanges, FieldSelector: "status.phase=Running"})
	return err != nil || slices.ContainsFunc(running.Items, func(pod core.Pod) bool { return len(pod.OwnerReferences) > 0 })
}
