package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/containerd/errdefs"
	"github.com/opencontainers/go-digest"
	"google.golang.org/protobuf/types/known/emptypb"

	"ranges/images"
	"ranges/rangectl/api"
	"ranges/rangectl/engine/snapshot"
	"ranges/rangectl/engine/store"
	"ranges/rangectl/plan"
	shim "ranges/shim/api"
)

func (c *caller) Snapshot(ctx context.Context, req *api.SnapshotRequest, stream api.Engine_SnapshotServer) error {
	return c.report(stream, func(func(string)) (*api.Event, error) {
		in, err := c.e.find(c.uid, req.GetRange())
		if err != nil {
			return nil, err
		}
		saved, err := c.e.snapshot(ctx, in, req.GetName())
		return &api.Event{Snapshot: saved}, err
	})
}

func (e *Engine) snapshot(ctx context.Context, in *instance, name string) (*api.SavedRange, error) {
	if err := in.savable(); err != nil {
		return nil, api.Refusef("the range %s cannot be saved: %v", in.Name, err)
	}
	draft, err := e.snapshots.Begin(in.Owner, name)
	if err != nil {
		return nil, err
	}
	defer draft.Close()
	m := &snapshot.Manifest{
		Version: snapshot.Version, Created: time.Now().UTC(), Plan: in.Plan, Draws: in.Draws, Machine: in.Machine, Images: map[string]snapshot.Image{},
		KernelVersion: in.KernelVersion,
	}
	for image, sum := range in.Images {
		m.Images[image] = snapshot.Image{Digest: digest.Digest(sum), Config: in.Configs[image]}
	}
	saved, err := in.save(ctx, filepath.Join(draft.Dir, snapshot.GuestsFolder), in.Plan.Guests, &shim.SaveRequest{Memory: true, Freeze: true, Resume: true})
	if err != nil {
		return nil, err
	}
	sources := map[string]string{snapshot.ModulesFile: saved.GetModules()}
	for _, g := range in.Plan.Guests {
		sources[m.ImageFile(g.Image)] = saved.GetImages()[g.Name]
	}
	for file, source := range sources {
		err = cmp.Or(err, context.Cause(ctx))
		if err == nil {
			err = draft.Copy(file, source)
		}
	}
	// Those paths lead through the shim, and mean nothing once it has gone.
	if _, gone := in.guests(); gone != nil {
		return nil, gone
	}
	if err == nil {
		err = draft.Publish(m)
	}
	if err != nil {
		return nil, fmt.Errorf("write the snapshot %s: %w", name, err)
	}
	described := describeSnapshot(&snapshot.Snapshot{Name: name, Manifest: m})
	described.PausedNs = saved.GetPausedNs()
	return described, nil
}

func (in *instance) savable() error {
	switch i := slices.IndexFunc(in.Plan.Guests, func(g plan.Guest) bool { return g.Opaque != nil }); {
	case in.state() != api.Running:
		return fmt.Errorf("it is %s", in.state())
	case i >= 0:
		return fmt.Errorf("the guest %s is opaque, and such guests only ever boot cold", in.Plan.Guests[i].Name)
	case in.Configs == nil:
		return errors.New("it was started by a rangectl that had no snapshots")
	}
	return nil
}

func describeSnapshot(s *snapshot.Snapshot) *api.SavedRange {
	described := &api.SavedRange{Name: s.Name}
	if s.Fault != nil {
		described.Fault = s.Fault.Error()
		return described
	}
	described.Range, described.CreatedUnix = s.Plan.Name, s.Created.Unix()
	for _, g := range s.Plan.Guests {
		described.Guests = append(described.Guests, g.Name)
	}
	return described
}

func (c *caller) ListSnapshots(context.Context, *emptypb.Empty) (*api.Snapshots, error) {
	found, err := c.e.snapshots.List(c.uid)
	list := &api.Snapshots{}
	for _, s := range found {
		described := describeSnapshot(s)
		described.Size = images.DiskUsage(s.Dir)
		list.Snapshots = append(list.Snapshots, described)
	}
	return list, err
}

func (c *caller) RemoveSnapshot(_ context.Context, req *api.Name) (*emptypb.Empty, error) {
	return &emptypb.Empty{}, c.e.snapshots.Remove(c.uid, req.GetName())
}

// useSnapshot gives a blueprint the plan, the images and the disks of a snapshot.
func (b *blueprint) useSnapshot(s *snapshot.Snapshot) {
	b.snapshot, b.plan, b.disks = s, s.Plan, map[string]string{}
	for name, image := range s.Images {
		b.images[name] = &store.Image{Digest: image.Digest, Config: image.Config, Disk: s.Path(s.ImageFile(name))}
	}
	for _, g := range s.Plan.Guests {
		b.disks[g.Name] = filepath.Join(s.Path(snapshot.GuestsFolder), g.Name)
	}
}

func (b *blueprint) unresumable(reason string) error {
	return api.Refusef("the memory of the snapshot %s cannot be resumed here: %s\nTo boot its disks, which keeps its files but not its processes, "+
		"run: rangectl up --from %[1]s --cold (in an eval, set fresh_boot)", b.snapshot.Name, reason)
}

// fork starts a copy of the blueprint's snapshot.
func (e *Engine) fork(ctx context.Context, b *blueprint, in *instance) error {
	err := e.launch(ctx, b, in, func(o *shim.Options) {
		o.Start = &shim.Options_RestoreFrom{RestoreFrom: b.disks[o.GetGuest()]}
	})
	if errdefs.IsDataLoss(err) {
		return b.unresumable(err.Error())
	}
	return err
}
