package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/containerd/containerd/v2/core/leases"
	"github.com/moby/buildkit/snapshot"
	"github.com/moby/buildkit/worker/base"
	"github.com/opencontainers/go-digest"
	"golang.org/x/sys/unix"

	"ranges/agent/boot"
	"ranges/images"
)

// stateDir is on the guest's disk itself: its root is an overlay, which cannot hold the upper layers of others.
const stateDir = "/disk/buildkit"

// enterTools leaves the base image, which may hold anything or nothing, for the root that has runc and git.
func enterTools() error {
	const tools = images.BuilderTools
	if _, err := os.Stat(tools); err != nil {
		return fmt.Errorf("range-builder runs only inside a builder guest: %w", err)
	}
	resolvers, err := os.ReadFile("/etc/resolv.conf")
	if err != nil {
		return err
	}
	// runc can pivot only away from a mount.
	errs := []error{unix.Mount(tools, tools, "", unix.MS_BIND, "")}
	for _, dir := range []string{"/proc", "/sys", "/dev", "/run"} {
		errs = append(errs, boot.Mount(dir, tools+dir, "", unix.MS_BIND|unix.MS_REC, ""))
	}
	if err := errors.Join(append(errs, unix.Chroot(tools), unix.Chdir("/"))...); err != nil {
		return fmt.Errorf("enter %s: %w", tools, err)
	}
	return errors.Join(
		os.WriteFile("/etc/resolv.conf", resolvers, 0o644),
		boot.Mount(boot.PrivateDisk, "/disk", "ext4", unix.MS_NOATIME, ""),
		os.MkdirAll(stateDir, 0o700),
		boot.Mount(stateDir, "/tmp", "", unix.MS_BIND, ""),
		os.Setenv("PATH", "/usr/sbin:/usr/bin:/bin"),
	)
}

// adoptImage makes the guest's image, less the tools, the snapshot of a layer.
// BuildKit unpacks no layer whose snapshot exists, so nothing of the base is copied or hashed here.
func adoptImage(ctx context.Context, opt base.WorkerOpt, layer digest.Digest) error {
	lease, err := opt.LeaseManager.Create(ctx, leases.WithID("base"))
	if err != nil {
		return err
	}
	ctx = leases.WithLease(ctx, lease.ID)
	if err := opt.Snapshotter.Prepare(ctx, "base", ""); err != nil {
		return err
	}
	empty, err := opt.Snapshotter.Mounts(ctx, "base")
	if err != nil {
		return err
	}
	mounts, _, err := empty.Mount()
	if err != nil {
		return err
	}
	// A commit walks the snapshot to measure it, so that comes first.
	return errors.Join(
		opt.Snapshotter.Commit(ctx, snapshot.LayerSnapshotID(layer), "base"),
		boot.Mount(boot.ImageDisk, "/image", "erofs", unix.MS_RDONLY, ""),
		hideTools("/disk/whiteout"),
		boot.Mount("overlay", mounts[0].Source, "overlay", unix.MS_RDONLY, "lowerdir=/disk/whiteout:/image"),
	)
}

// hideTools makes a layer that removes the tools. Its root gives the overlay's its owner and mode.
func hideTools(dir string) error {
	var root unix.Stat_t
	return errors.Join(
		unix.Stat("/image", &root), os.Mkdir(dir, 0o755),
		unix.Mknod(filepath.Join(dir, images.BuilderTools), unix.S_IFCHR, 0),
		unix.Chown(dir, int(root.Uid), int(root.Gid)), unix.Chmod(dir, root.Mode&0o7777),
	)
}
