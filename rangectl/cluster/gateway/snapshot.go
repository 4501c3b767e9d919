package gateway

import (
	"context"

	"github.com/containerd/ttrpc"
	"google.golang.org/protobuf/types/known/emptypb"

	"ranges/rangectl/api"
)

// snapshot moves what a range's engine has saved to the store, since it has to outlast the Pod.
func (c *caller) snapshot(ctx context.Context, req *api.SnapshotRequest, progress func(string)) (*api.Event, error) {
	pod, name := rangeAt(req.GetRange()), &api.Name{Name: req.GetName()}
	event, err := c.follow(ctx, pod, "Snapshot", req, progress)
	if err != nil {
		return nil, err
	}
	progress("moving the snapshot to the store")
	return event, c.with(pod, func(from *ttrpc.Client) error {
		defer api.NewEngineClient(from).RemoveSnapshot(context.WithoutCancel(ctx), name) //nolint:errcheck // or it goes with the Pod
		return c.with(store, func(to *ttrpc.Client) error {
			return copySnapshot(ctx, api.NewSnapshotTransferClient(to), api.NewSnapshotTransferClient(from), name)
		})
	})
}

func copySnapshot(ctx context.Context, to, from api.SnapshotTransferService, name *api.Name) error {
	manifest, err := from.Open(ctx, name)
	if err != nil {
		return err
	}
	wanted, err := to.Receive(ctx, manifest)
	if err != nil {
		return err
	}
	for _, file := range wanted.GetFiles() {
		for part := (*api.SnapshotPart)(nil); !part.GetLast(); {
			if part, err = from.Read(ctx, &api.SnapshotRead{File: file, First: part == nil}); err != nil {
				return err
			}
			part.File = file
			if _, err := to.Write(ctx, part); err != nil {
				return err
			}
		}
	}
	_, err = to.Publish(ctx, &emptypb.Empty{})
	return err
}
