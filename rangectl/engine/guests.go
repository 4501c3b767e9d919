package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	tasks "github.com/containerd/containerd/api/services/tasks/v1"
	"github.com/containerd/containerd/api/types"
	"github.com/containerd/containerd/v2/core/containers"
	"github.com/containerd/containerd/v2/pkg/identifiers"
	"github.com/containerd/errdefs"
	"github.com/containerd/errdefs/pkg/errgrpc"
	"github.com/containerd/ttrpc"
	"github.com/containerd/typeurl/v2"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/types/known/anypb"

	agent "ranges/agent/api"
	"ranges/images"
	"ranges/rangectl/api"
	"ranges/rangectl/engine/daemon"
	"ranges/rangectl/engine/network"
	"ranges/rangectl/plan"
	shim "ranges/shim/api"
)

const (
	// rangeLabel holds the id of the range that a container belongs to.
	rangeLabel = "rangectl/range"
	// callTimeout bounds calls that wait for no guest.
	callTimeout = 2 * time.Minute
	// startTimeout is longer than the shim's own limits, whose errors say more.
	startTimeout = 20 * time.Minute
)

// containerID is readable where containerd's grammar allows it to be.
func (in *instance) containerID(guest int) string {
	stem := cmp.Or(in.Stem, in.Name)
	// With no dot in the range's name, no other range and guest spell the same.
	if id := stem + "." + in.Plan.Guests[guest].Name; identifiers.Validate(id) == nil && !strings.Contains(stem, ".") {
		return id
	}
	return in.ID + "-" + strconv.Itoa(guest)
}

// eachGuest runs f for all guests at once, and names the guest of the first error.
func eachGuest(p *plan.Plan, f func(int, *plan.Guest) error) error {
	var group errgroup.Group
	for i := range p.Guests {
		group.Go(func() error {
			if err := f(i, &p.Guests[i]); err != nil {
				return fmt.Errorf("guest %s: %w", p.Guests[i].Name, err)
			}
			return nil
		})
	}
	return group.Wait()
}

// launch makes the range's network and guests, and waits until they are ready.
// origin says in each guest's options what it starts from.
func (e *Engine) launch(ctx context.Context, b *blueprint, in *instance, origin func(*shim.Options)) error {
	if err := e.createGuests(ctx, b, in, origin); err != nil {
		return err
	}
	if in.created != nil {
		in.created()
	}
	return e.startGuests(ctx, b, in, origin)
}

// steadily is for calls to containerd or a shim. Each carries on with one that its caller has given
// up, which would race with the teardown. So cancellation takes effect between the steps.
func steadily(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), startTimeout)
}

// createGuests goes as far as it can without running anything of an image's.
func (e *Engine) createGuests(ctx context.Context, b *blueprint, in *instance, origin func(*shim.Options)) error {
	steady, cancel := steadily(ctx)
	defer cancel()
	if err := os.MkdirAll(in.dir, 0o700); err != nil {
		return err
	}
	// The shim starts while the network is built, and waits for this lock before it opens a tap.
	unlock, err := images.Lock(ctx, in.path(networkLockFile))
	if err != nil {
		return err
	}
	// None runs until all exist, so the first to speak finds the others listening.
	var created errgroup.Group
	created.Go(func() error {
		return eachGuest(in.Plan, func(i int, g *plan.Guest) error {
			if err := e.addContainer(steady, b, in, i, origin); err != nil {
				return err
			}
			rootfs := []*types.Mount{{Type: "erofs", Source: b.images[g.Image].Disk, Options: []string{"ro", "loop"}}}
			_, err := e.daemon.TaskService().Create(steady, &tasks.CreateTaskRequest{
				ContainerID: in.containerID(i), Rootfs: rootfs, RuntimePath: e.daemon.ShimPath,
			})
			return fromShim(err)
		})
	})
	if err = in.network.Add(steady, in.Plan, b.uplink); err != nil {
		_ = in.network.Remove(steady) // so that no guest boots on part of it. The teardown tries again.
	}
	unlock()
	b.trace.done("network")
	defer b.trace.done("shim and VMs, after that")
	return cmp.Or(err, created.Wait(), context.Cause(ctx))
}

func (e *Engine) startGuests(ctx context.Context, b *blueprint, in *instance, origin func(*shim.Options)) error {
	steady, cancel := steadily(ctx)
	defer cancel()
	defer b.trace.done("guests, until ready")
	start := func(i int) error {
		_, err := e.daemon.TaskService().Start(steady, &tasks.StartRequest{ContainerID: in.containerID(i)})
		return fromShim(err)
	}
	from := &shim.Options{Guest: in.Plan.Foothold}
	if origin(from); in.Plan.HasContainers() && from.GetRestoreFrom() == "" {
		return e.startServices(ctx, b, in, b.snapshot == nil, start)
	}
	ctx, cancelWaiting := context.WithCancelCause(ctx)
	defer cancelWaiting(nil)
	return eachGuest(in.Plan, func(i int, g *plan.Guest) error {
		err := start(i)
		// A saved machine was ready when it was saved, but a container may have ended since.
		if err == nil && (from.GetRestoreFrom() == "" || g.Container != nil) {
			err = in.awaitReady(ctx, g.Name, b.readyTimeout)
		}
		if err == nil && g.Opaque != nil {
			err = b.awaitAppliance(ctx, in, g)
		} else if err == nil && b.mustCheck(in, g, origin) {
			err = b.checkServices(ctx, in, g)
		}
		if errors.Is(context.Cause(ctx), errOtherGuest) {
			return nil
		} else if err != nil {
			cancelWaiting(errOtherGuest)
		}
		return err
	})
}

var errOtherGuest = errors.New("another guest failed")

// shimError is an error of containerd's without the layers of wording that it adds.
type shimError struct {
	error
	text string
}

func (e shimError) Error() string { return e.text }
func (e shimError) Unwrap() error { return e.error }

func fromShim(err error) error {
	if err == nil {
		return nil
	}
	text := strings.TrimPrefix(agent.Message(err), "failed to create shim task: ")
	for _, class := range []error{errdefs.ErrUnknown, errdefs.ErrDataLoss} {
		text = strings.TrimSuffix(text, ": "+class.Error())
	}
	return shimError{errgrpc.ToNative(err), text}
}

func (e *Engine) addContainer(ctx context.Context, b *blueprint, in *instance, i int, origin func(*shim.Options)) error {
	g := &in.Plan.Guests[i]
	spec := guestSpec(g, b.images[g.Image].Config)
	spec.Annotations = map[string]string{shim.GroupAnnotation: in.ID}
	options := &shim.Options{
		Host: b.host, Guest: g.Name, Socket: in.path(socketFile), DiskGb: uint32(g.DiskGB), Setup: guestSetup(in.Plan, g),
		NetworkLock: in.path(networkLockFile), DiskFullTimeoutMs: e.diskFullTimeout.Milliseconds(),
	}
	namespace := specs.LinuxNamespace{Type: specs.NetworkNamespace}
	for nic := range len(g.Interfaces) + len(options.GetSetup().GetContainer().GetShares()) {
		options.Taps, namespace.Path = append(options.Taps, network.Tap(i, nic)), in.network.Namespace()
	}
	spec.Linux.Namespaces = append(spec.Linux.Namespaces, namespace)
	origin(options)
	if g.Opaque != nil {
		b.seal(g, options)
	} else if options.GetRestoreFrom() == "" {
		b.furnish(in, g, options)
	}
	encodedSpec, specErr := typeurl.MarshalAny(spec)
	encodedOptions, err := anypb.New(options)
	if err = errors.Join(specErr, err); err != nil {
		return err
	}
	_, err = e.daemon.ContainerService().Create(ctx, containers.Container{
		ID: in.containerID(i), Labels: map[string]string{rangeLabel: in.ID}, Image: g.Image, Spec: encodedSpec,
		Runtime: containers.RuntimeInfo{Name: shim.Runtime, Options: encodedOptions},
	})
	return err
}

func (in *instance) awaitReady(ctx context.Context, guest string, timeout time.Duration) error {
	// A cancellation, since the shim would take a deadline as a reason to stop the guest.
	waiting, cancel := context.WithCancel(ctx)
	defer time.AfterFunc(timeout, cancel).Stop()
	defer cancel()
	target := &agent.Target{Guest: guest}
	_, err := ask(in, func(c *ttrpc.Client) (*shim.Status, error) { return shim.NewGuestsClient(c).Ready(waiting, target) })
	if err == nil || waiting.Err() == nil || ctx.Err() != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	console, _ := ask(in, func(c *ttrpc.Client) (*shim.Text, error) { return shim.NewGuestsClient(c).Console(ctx, target) })
	return api.Refusef("wait for its services: they had not started after %s%s", timeout, agent.Excerpt("the console ends", console.GetText()))
}

// removeGuests finds a range's containers by their label, so it needs no record.
func (e *Engine) removeGuests(ctx context.Context, in *instance) error {
	process, _ := daemon.PeerAt(in.path(socketFile))
	if process != nil {
		defer process.Close()
		// containerd would wait for ever for a shim that has hung. It cleans up after a dead one.
		defer time.AfterFunc(callTimeout/8, func() { process.Signal(syscall.SIGKILL) }).Stop()
	}
	found, err := e.daemon.ContainerService().List(ctx, fmt.Sprintf("labels.%q==%q", rangeLabel, in.ID))
	if err != nil {
		return err
	}
	var group errgroup.Group
	for _, c := range found {
		group.Go(func() error { return e.removeContainer(ctx, c.ID) })
	}
	if err := group.Wait(); err != nil || process == nil {
		return err
	}
	return process.End(5 * time.Second)
}

func (e *Engine) removeContainer(ctx context.Context, id string) (err error) {
	service := e.daemon.TaskService()
	// While containerd is cleaning up after a dead shim, its task is neither there nor gone.
	for pause := 5 * time.Millisecond; pause < 5*time.Second; pause *= 2 {
		_, _ = service.Kill(ctx, &tasks.KillRequest{ContainerID: id, Signal: uint32(syscall.SIGKILL)}) // it may have stopped already
		_, err = service.Delete(ctx, &tasks.DeleteTaskRequest{ContainerID: id})
		if err == nil || errdefs.IsNotFound(errgrpc.ToNative(err)) {
			err = e.daemon.ContainerService().Delete(ctx, id)
		}
		if err == nil || errdefs.IsNotFound(err) {
			return nil
		}
		time.Sleep(pause)
	}
	return fmt.Errorf("delete the task %s: %w", id, fromShim(err))
}
