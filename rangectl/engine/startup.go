package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/containerd/ttrpc"
	"github.com/opencontainers/go-digest"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	agent "ranges/agent/api"
	"ranges/agent/api/session"
	"ranges/rangectl/api"
	"ranges/rangectl/plan"
	shim "ranges/shim/api"
)

// service is a container on its way up.
type service struct {
	*plan.Guest
	in *instance
	// reached gives, for each condition, what the container has come to once it is met or never can be.
	reached map[plan.Condition]func() (*agent.Condition, error)
	// started is closed once its init runs.
	started chan struct{}
	session *session.Session
}

// startServices runs the containers of a range whose guests exist, each when its dependencies allow, and waits as Compose does.
func (e *Engine) startServices(ctx context.Context, b *blueprint, in *instance, blank bool, start func(guest int) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	// A cancellation, since the shim would take a deadline as a reason to stop the guest.
	defer time.AfterFunc(b.readyTimeout, func() { cancel(fmt.Errorf("it was not ready after %s", b.readyTimeout)) }).Stop()
	services := map[string]*service{}
	for i := range in.Plan.Guests {
		s, err := newService(ctx, b, in, &in.Plan.Guests[i])
		if err != nil {
			return err
		}
		services[s.Name] = s
	}
	// all reports the first failure, which ends the rest.
	all := func(f func(int, *service) error) error {
		var first sync.Once
		return eachGuest(in.Plan, func(i int, g *plan.Guest) error {
			err := f(i, services[g.Name])
			if err == nil || errors.Is(err, errOtherGuest) || errors.Is(context.Cause(ctx), errOtherGuest) {
				return nil
			}
			var report error
			first.Do(func() { report = services[g.Name].explain(cmp.Or(context.Cause(ctx), err)); cancel(errOtherGuest) })
			return report
		})
	}
	if blank {
		if err := all(func(_ int, s *service) error { return s.fill(ctx, b) }); err != nil {
			return err
		}
	}
	if err := assemble(ctx, in.Plan, services); err != nil {
		return err
	}
	if err := all(func(i int, s *service) error {
		if err := cmp.Or(s.awaitDependencies(services), context.Cause(ctx)); err != nil {
			return err
		}
		if err := start(i); err != nil {
			return err
		}
		close(s.started)
		return s.awaitHealth(b)
	}); err != nil {
		return err
	}
	// One may have failed while the others were starting.
	return all(func(_ int, s *service) error {
		status, err := ask(in, func(c *ttrpc.Client) (*shim.Status, error) { return shim.NewGuestsClient(c).Ready(ctx, s.target()) })
		if err == nil && failed(status) {
			return newStoppedError(status)
		}
		return err
	})
}

// newStoppedError gives an infrastructure failure an RPC status, which [service.explain] leaves retryable.
func newStoppedError(guest *shim.Status) error {
	if guest.GetStopReason().IsInfrastructureFailure() {
		return status.Error(agent.Stopped, guest.GetStopped())
	}
	return errors.New(guest.GetStopped())
}

func newService(ctx context.Context, b *blueprint, in *instance, g *plan.Guest) (*service, error) {
	s := &service{Guest: g, in: in, started: make(chan struct{})}
	target := s.target()
	if _, err := ask(in, func(c *ttrpc.Client) (*shim.Status, error) {
		status, err := shim.NewGuestsClient(c).State(ctx, target)
		target.Session, s.session = status.GetSession(), session.New(agent.NewOperationsClient(c), target)
		return status, err
	}); err != nil {
		return nil, err
	}
	// Compose first looks at a container half a second or more after its start. This is as much work.
	patience := time.Second
	if b.host.GetAccelerator() == shim.TCG {
		patience *= 10
	}
	started := sync.OnceValues(func() (*agent.Condition, error) {
		select {
		case <-s.started:
			return s.step(ctx, &agent.Step{Kind: &agent.Step_AwaitQuietMs{AwaitQuietMs: patience.Milliseconds()}}, nil)
		case <-ctx.Done():
			return nil, errOtherGuest // or it would have started
		}
	})
	then := func(step *agent.Step) func() (*agent.Condition, error) {
		return sync.OnceValues(func() (*agent.Condition, error) {
			if condition, err := started(); err != nil || step == nil || condition.GetState() != agent.Condition_RUNNING {
				return condition, err
			}
			return s.step(ctx, step, nil)
		})
	}
	s.reached = map[plan.Condition]func() (*agent.Condition, error){
		plan.Started: started, plan.Healthy: then(healthStep(g.Container.Health)), plan.Completed: then(&agent.Step{Kind: &agent.Step_AwaitEnd{AwaitEnd: true}}),
	}
	return s, nil
}

func healthStep(h plan.Health) *agent.Step {
	if !h.Checks() {
		return nil
	}
	argv := h.Test[1:]
	if h.Test[0] == "CMD-SHELL" {
		argv = append([]string{"/bin/sh", "-c"}, argv...)
	}
	return &agent.Step{Kind: &agent.Step_AwaitHealth{AwaitHealth: &agent.Health{
		Argv: argv, IntervalMs: h.Interval.Milliseconds(), TimeoutMs: h.Timeout.Milliseconds(), StartPeriodMs: h.StartPeriod.Milliseconds(), Retries: uint32(h.Retries),
	}}}
}

func (s *service) target() *agent.Target { return &agent.Target{Guest: s.Name} }

func (s *service) step(ctx context.Context, step *agent.Step, input io.Reader) (*agent.Condition, error) {
	output := &session.Tail{Limit: 16 << 10}
	result, err := s.session.Run(ctx, session.Request{Operation: &agent.Operation{Kind: &agent.Operation_Step{Step: step}}, Stdin: input, Stdout: output, Batch: true})
	if err != nil {
		return nil, err
	} else if failure := result.GetFailure(); failure != nil {
		return nil, failure
	}
	condition := &agent.Condition{}
	err = proto.Unmarshal(output.Bytes(), condition)
	condition.Detail = agent.Printable(condition.GetDetail())
	return condition, err
}

func (s *service) awaitDependencies(services map[string]*service) error {
	for _, d := range s.Container.After {
		other := services[d.Guest]
		condition, err := other.reached[d.Until]()
		switch state := condition.GetState(); {
		case d.Until != plan.Completed && (err != nil || state == agent.Condition_LOOPING || state == agent.Condition_FAILED):
			return errOtherGuest // and says so itself
		case err != nil:
			return fmt.Errorf("wait for %s to complete: %w", other.Container.Service, err)
		case d.Optional || d.Until == plan.Started:
		case d.Until == plan.Completed && state != agent.Condition_FINISHED:
			return fmt.Errorf("it waits for %w", other.explain(fmt.Errorf("%s, which failed: %s", other.Container.Service, condition.GetDetail())))
		case d.Until == plan.Healthy && state != agent.Condition_RUNNING:
			return fmt.Errorf("it waits for %w", other.explain(fmt.Errorf("%s, which never became healthy: %s", other.Container.Service, condition.GetDetail())))
		}
	}
	return nil
}

// awaitHealth lets an unhealthy service pass, as Inspect does under Docker.
func (s *service) awaitHealth(b *blueprint) error {
	condition, err := s.reached[plan.Healthy]()
	switch condition.GetState() {
	case agent.Condition_FAILED, agent.Condition_LOOPING:
		return errors.New(condition.GetDetail())
	case agent.Condition_UNHEALTHY:
		output := agent.Excerpt("its health check said", []byte(condition.GetDetail()))
		warning := fmt.Sprintf("the service %s is unhealthy%s", s.Container.Service, output)
		b.trace.addWarning(warning)
		b.cache.Say("warning: %s", warning)
	}
	return err
}

// explain adds the end of the service's output to an error.
func (s *service) explain(err error) error {
	ctx, cancel := context.WithTimeout(context.Background(), agent.Wait)
	defer cancel()
	console, _ := ask(s.in, func(c *ttrpc.Client) (*shim.Text, error) { return shim.NewGuestsClient(c).Console(ctx, s.target()) })
	text := agent.Message(err) + agent.Excerpt("its output ends", console.GetText())
	if _, machinery := status.FromError(err); machinery && agent.Class(err) != api.Refused {
		return errors.New(text)
	}
	return api.Refusef("%s", text) // the service's own doing, and so not worth another try
}

// fill sends a guest the first content of the volumes that it keeps.
func (s *service) fill(ctx context.Context, b *blueprint) error {
	shares := s.in.Plan.Shares()
	for _, v := range s.in.Plan.Volumes {
		folder, keeper := volumeFolder(shares, v.Name)
		if v.Image == "" || cmp.Or(keeper, s.Name) != s.Name || !slices.ContainsFunc(s.Container.Mounts, func(m plan.Mount) bool { return m.Volume == v.Name }) {
			continue
		}
		layer, err := b.library.OpenLayer(ctx, b.cache, digest.Digest(v.Layer))
		if err == nil {
			_, err = s.step(ctx, &agent.Step{Kind: &agent.Step_Fill{Fill: folder}}, layer)
			_ = layer.Close()
		}
		if err != nil {
			return fmt.Errorf("copy in the volume %s: %w", v.Name, err)
		}
	}
	return nil
}

// assemble mounts every volume before any container runs. Those that share take turns, since the first to find one empty seeds it.
func assemble(ctx context.Context, p *plan.Plan, services map[string]*service) error {
	shares := p.Shares()
	one := func(g *plan.Guest, sharing bool) error {
		if !slices.ContainsFunc(g.Container.Mounts, func(m plan.Mount) bool { return m.Volume != "" }) || sharing != (len(plan.Links(shares, g.Name)) > 0) {
			return nil
		}
		_, err := services[g.Name].step(ctx, &agent.Step{Kind: &agent.Step_Assemble{Assemble: true}}, nil)
		// Only a failure that the guest agent reports would recur in another attempt.
		if failure, ok := errors.AsType[*agent.Failure](err); ok {
			return api.Refusef("%v", failure)
		}
		return err
	}
	for i := range p.Guests {
		if err := one(&p.Guests[i], true); err != nil {
			return fmt.Errorf("guest %s: %w", p.Guests[i].Name, err)
		}
	}
	return eachGuest(p, func(_ int, g *plan.Guest) error { return one(g, false) })
}
