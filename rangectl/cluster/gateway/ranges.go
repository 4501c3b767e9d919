package gateway

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	agent "ranges/agent/api"
	"ranges/agent/api/session"
	"ranges/rangectl/api"
	"ranges/rangectl/cluster/kube"
)

func (c *caller) about(context.Context, *emptypb.Empty, func(string)) (*api.Info, error) {
	if c.g.fault != nil {
		return nil, c.g.fault
	}
	// A cluster has no one size, and a build sizes itself by this. It is that of a small node.
	return &api.Info{Cluster: c.g.cluster.String(), Cpus: 2, MemoryMb: 8 << 10, Version: api.CurrentVersion()}, nil
}

func (c *caller) hold(_ context.Context, req *api.Name, _ func(string)) (*emptypb.Empty, error) {
	c.g.hold(c.connected, req.GetName())
	return &emptypb.Empty{}, nil
}

func (c *caller) keep(ctx context.Context, req *api.Name, _ func(string)) (*emptypb.Empty, error) {
	return &emptypb.Empty{}, c.g.cluster.Keep(ctx, req.GetName())
}

func (c *caller) list(ctx context.Context, _ *emptypb.Empty, _ func(string)) (*api.Ranges, error) {
	ranges, err := c.g.cluster.List(ctx)
	return &api.Ranges{Ranges: ranges}, err
}

func (c *caller) down(ctx context.Context, req *api.Name, _ func(string)) (*emptypb.Empty, error) {
	defer c.g.forget(rangeAt(req.GetName()))
	return &emptypb.Empty{}, c.g.cluster.Delete(ctx, req.GetName())
}

// dropSpares finds none, since one would hold room that the scheduler could not take back.
func (c *caller) dropSpares(context.Context, *api.Name, func(string)) (*emptypb.Empty, error) {
	return &emptypb.Empty{}, nil
}

// patience covers a restart of the store.
var patience = session.Retry{Attempts: 6, Wait: time.Second, MaxWait: 5 * time.Second}

// ship has the store check a request and put its images in the registry. It returns the request as a Pod's engine is to get it.
func (c *caller) ship(ctx context.Context, req *api.UpRequest, progress func(string)) (*api.UpRequest, *api.Shipment, error) {
	var event *api.Event
	err := patience.Do(ctx, 0, func(ctx context.Context) (err error) {
		event, err = c.follow(ctx, store, "Ship", req, progress)
		return err
	})
	// The lease is the cluster's to keep: an engine would take any break in the tunnel for the client's end.
	inner := proto.CloneOf(req)
	inner.Lease, inner.Again, inner.Cargo = "", false, event.GetShipment().GetCargo()
	return inner, event.GetShipment(), err
}

func (c *caller) up(ctx context.Context, req *api.UpRequest, progress func(string)) (event *api.Event, _ error) {
	inner, shipment, err := c.ship(ctx, req, progress)
	if err != nil {
		return nil, err
	}
	wanted := &api.Range{Name: req.GetName(), Labels: req.GetLabels()}
	err = c.inPod(ctx, wanted, shipment, req.GetLease(), progress, func(name string) (stay bool, err error) {
		inner.Name = name
		if event, err = c.follow(ctx, rangeAt(name), "Up", inner, progress); event.GetRange() == nil {
			return false, err
		}
		event.Range.Pod = kube.PodName(name)
		recorded := proto.CloneOf(event.GetRange())
		recorded.Stages = nil
		recorded.Warnings = nil
		return true, c.g.cluster.Record(ctx, recorded, req.GetLease() == "")
	})
	return event, err
}

func (c *caller) prepare(ctx context.Context, req *api.UpRequest, progress func(string)) (*api.Event, error) {
	inner, shipment, err := c.ship(ctx, req, progress)
	if err != nil {
		return nil, err
	}
	shipment.Name = "prepare"
	return c.once(ctx, shipment, "Prepare", inner, progress)
}

func (c *caller) probe(ctx context.Context, req *api.ProbeRequest, progress func(string)) (*api.Event, error) {
	return c.once(ctx, &api.Shipment{Name: "probe"}, "Probe", req, progress)
}

// once makes one call in a Pod that is made for it.
func (c *caller) once(ctx context.Context, shipment *api.Shipment, method string, req proto.Message, progress func(string)) (event *api.Event, _ error) {
	err := c.inPod(ctx, &api.Range{Name: shipment.GetName() + "-" + api.RandomWord(8)}, shipment, "", progress, func(name string) (stay bool, err error) {
		event, err = c.follow(ctx, rangeAt(name), method, req, progress)
		return false, err
	})
	return event, err
}

// inPod makes a Pod and calls f once its engine runs. Unless f succeeds and asks it to stay, the Pod is then removed.
func (c *caller) inPod(ctx context.Context, r *api.Range, shipment *api.Shipment, lease string, progress func(string), f func(name string) (stay bool, _ error)) error {
	// Every Pod starts under a lease, so that none is left by a client that dies before learning its name.
	holding, release := context.WithCancel(context.WithoutCancel(ctx))
	defer release()
	q, err := newQueue(c.g.cluster, progress)
	if err == nil {
		err = q.create(ctx, r, shipment, c.g.hold(holding, cmp.Or(lease, rand.Text())))
	}
	if err != nil {
		return err
	}
	c.g.forget(rangeAt(r.GetName())) // an earlier range may have had the name
	stay := false
	if err = q.awaitRunning(ctx, r.GetName()); err == nil {
		stay, err = f(r.GetName())
	}
	if stay && err == nil {
		return nil
	}
	return errors.Join(err, c.remove(holding, r.GetName()))
}

func (c *caller) remove(ctx context.Context, name string) error {
	if _, err := c.down(ctx, &api.Name{Name: name}, nil); agent.Class(err) != agent.Unknown {
		return err
	}
	return nil
}

func (c *caller) commit(ctx context.Context, req *api.CommitRequest, progress func(string)) (*api.Event, error) {
	event, err := c.follow(ctx, rangeAt(req.GetRange()), "Commit", req, progress)
	if agent.Class(err) == api.Refused {
		return nil, err // and the range is as it was
	}
	return event, errors.Join(err, c.remove(ctx, req.GetRange()))
}
