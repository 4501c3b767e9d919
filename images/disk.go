package images

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strconv"

	"github.com/containerd/containerd/v2/core/mount"
	"github.com/opencontainers/go-digest"
)

// EROFS returns the read-only disk of the layers with that chain id. Only if it
// has to be made is pack called, to write it to a path.
func (c Cache) EROFS(ctx context.Context, chain digest.Digest, pack func(path string) error) (string, error) {
	if err := chain.Validate(); err != nil {
		return "", fmt.Errorf("chain id %q: %w", chain, err)
	}
	const name = "image.erofs"
	dir, err := c.Get(ctx, Filesystems, chain.Encoded(), func(dir string) error { return pack(filepath.Join(dir, name)) })
	return filepath.Join(dir, name), err
}

// Pack writes the filesystem that the mounts make up as EROFS, to an absolute path.
func (c Cache) Pack(ctx context.Context, mounts []mount.Mount, path string) error {
	return mount.WithReadonlyTempMount(ctx, mounts, func(root string) error { return c.packDirectory(ctx, root, path) })
}

// packDirectory uses mkfs.erofs because go-erofs keeps neither hard links nor a directory's extended attributes.
func (c Cache) packDirectory(ctx context.Context, directory, path string) error {
	args := []string{"--quiet", "--preserve-mtime", path, directory}
	// erofs-utils 1.4, as in Ubuntu 22.04, rejects this option and cannot store modification times.
	err := mkfsErofs.quietly(ctx, "--preserve-mtime", "--help")
	if _, rejected := errors.AsType[*exec.ExitError](err); !rejected {
		return mkfsErofs.quietly(ctx, args...)
	}
	root, err := c.FetchTool(ctx, mkfsErofs)
	if err != nil {
		return err
	}
	cmd := NewFetchedCommand(ctx, root, filepath.Join(root, "usr/bin", mkfsErofs.Name), args...)
	return mkfsErofs.runCommand(ctx, cmd, func(string) {})
}

// Disks are the two files, of one size, that a guest's private disk starts from.
type Disks struct {
	// Formatted is a raw disk that holds an empty ext4.
	Formatted string
	// Overlay is a qcow2 that holds nothing. A copy of it lies over Formatted, or over a saved disk.
	Overlay string
}

// Disks returns the blank disks of a size.
func (c Cache) Disks(ctx context.Context, gigabytes uint32) (Disks, error) {
	in := func(dir string) Disks {
		return Disks{filepath.Join(dir, "formatted"), filepath.Join(dir, "overlay.qcow2")}
	}
	// A disk that dies with its guest needs no journal and no spare superblocks.
	// The features are spelt out, since the machine's defaults may be too new for the guest's kernel.
	format := []string{
		"-q", "-F", "-b", "4096", "-I", "256", "-i", "16384", "-m", "0", "-E", "lazy_itable_init=1,num_backup_sb=0,nodiscard",
		"-O", "none,ext_attr,dir_index,filetype,extent,64bit,flex_bg,sparse_super,sparse_super2,large_file,huge_file,dir_nlink,extra_isize,uninit_bg",
	}
	size := strconv.FormatUint(uint64(gigabytes), 10) + "G"
	dir, err := c.Get(ctx, "disks", Key("raw", size, format), func(dir string) error {
		return errors.Join(
			mkfsExt4.quietly(ctx, append(format, in(dir).Formatted, size)...),
			qemuImg.quietly(ctx, "create", "-f", "qcow2", in(dir).Overlay, size),
		)
	})
	if err != nil {
		return Disks{}, fmt.Errorf("make a blank disk of %d GiB: %w", gigabytes, err)
	}
	return in(dir), nil
}
