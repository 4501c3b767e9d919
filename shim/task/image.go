package task

import (
	"context"
	"os"
	"path/filepath"
	"strings"

	containers "github.com/containerd/containerd/api/services/containers/v1"
	snapshots "github.com/containerd/containerd/api/services/snapshots/v1"
	"github.com/containerd/containerd/api/types"
	"github.com/containerd/containerd/v2/core/mount"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/opencontainers/go-digest"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"ranges/images"
)

// erofsMount is the type of a rootfs whose source is an EROFS file, which a guest can use as it is.
const erofsMount = "erofs"

// image returns the task's root filesystem as an EROFS disk.
func (t *task) image(ctx context.Context, cache images.Cache, rootfs []*types.Mount) (*os.File, error) {
	if len(rootfs) == 1 && rootfs[0].GetType() == erofsMount {
		return os.Open(rootfs[0].GetSource())
	}
	mounts := mount.FromProto(rootfs)
	if len(mounts) == 0 {
		root := t.guest.root
		if !filepath.IsAbs(root) {
			root = filepath.Join(t.bundle, root)
		}
		mounts = []mount.Mount{{Type: "bind", Source: root, Options: []string{"rbind"}}}
	}
	pack := func(path string) error { return cache.Pack(ctx, mounts, path) }
	if chain := t.committedLayers(ctx, mounts); chain.Validate() == nil {
		path, err := cache.EROFS(ctx, chain, pack)
		if err != nil {
			return nil, err
		}
		return os.Open(path)
	}
	path := filepath.Join(t.bundle, "work", "image.erofs")
	defer os.Remove(path)
	if err := pack(path); err != nil {
		return nil, err
	}
	return os.Open(path)
}

// committedLayers returns the chain id of the image that the mounts show, if
// they show just that. Otherwise it is empty, and they cannot be cached.
func (t *task) committedLayers(ctx context.Context, mounts []mount.Mount) digest.Digest {
	if len(mounts) != 1 || mounts[0].Type != "overlay" {
		return ""
	}
	for _, option := range mounts[0].Options {
		if upper, ok := strings.CutPrefix(option, "upperdir="); ok {
			if changes, err := os.ReadDir(upper); err != nil || len(changes) > 0 {
				return ""
			}
		}
	}
	conn, err := grpc.NewClient("unix://"+os.Getenv(containerdVariable), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return ""
	}
	defer conn.Close()
	namespace, _ := namespaces.Namespace(ctx)
	ctx = namespaces.WithNamespace(ctx, namespace) // for gRPC, where it arrived by ttrpc
	found, err := containers.NewContainersClient(conn).Get(ctx, &containers.GetContainerRequest{ID: t.id})
	if err != nil {
		return ""
	}
	container := found.GetContainer()
	stat, _ := snapshots.NewSnapshotsClient(conn).Stat(ctx, &snapshots.StatSnapshotRequest{Snapshotter: container.GetSnapshotter(), Key: container.GetSnapshotKey()})
	return digest.Digest(stat.GetInfo().GetParent())
}
