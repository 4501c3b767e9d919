package workload

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/moby/sys/user"
	"golang.org/x/sys/unix"

	"ranges/agent/api"
	"ranges/agent/volume"
)

// assemble builds the root filesystem of one life.
func (c *container) assemble(w *Workload) error {
	// Taken out here, since the workload's namespace has no path to them.
	trees := make([]*os.File, len(c.GetAttachments()))
	for i, a := range c.GetAttachments() {
		if a.GetVolume() == "" {
			continue
		}
		var err error
		if trees[i], err = volume.Open(a); err != nil {
			return fmt.Errorf("the volume at %s: %w", a.GetTarget(), err)
		}
		defer trees[i].Close()
	}
	return w.assemble(c.spec, func() error {
		c.trimDev()
		for i, a := range c.GetAttachments() {
			if err := attach(a, trees[i]); err != nil {
				return fmt.Errorf("mount %s: %w", a.GetTarget(), err)
			}
		}
		if err := os.MkdirAll(c.spec.GetDirectory(), 0o755); err != nil || len(c.GetGroups()) == 0 {
			return err
		}
		groups, err := user.GetAdditionalGroupsPath(c.GetGroups(), groupPath)
		slices.Sort(groups)
		for _, gid := range groups {
			w.extraGroups = append(w.extraGroups, uint32(gid))
		}
		return err
	})
}

// trimDev leaves /dev as Docker has it.
func (c *container) trimDev() {
	_ = os.Symlink("/proc/kcore", "/dev/core")
	if c.GetAllDevices() {
		return
	}
	for _, path := range []string{"/dev/fuse", "/dev/net/tun"} {
		if !slices.Contains(c.GetDevices(), path) {
			_ = os.Remove(path)
		}
	}
	_ = os.Remove("/dev/net")
}

func attach(a *api.Attachment, tree *os.File) error {
	target := a.GetTarget()
	if tree == nil {
		// A tmpfs takes the mode of the folder that it covers.
		options := a.GetOptions()
		var covered unix.Stat_t
		if unix.Stat(target, &covered) == nil {
			options = append([]string{fmt.Sprintf("mode=%o", covered.Mode&0o7777)}, options...)
		}
		return mount(&api.Mount{Type: "tmpfs", Destination: target, Options: options}, nil)
	}
	info, err := tree.Stat()
	if err != nil {
		return err
	}
	if _, err = os.Stat(target); err != nil && info.IsDir() {
		err = os.MkdirAll(target, 0o755)
	} else if err != nil {
		err = errors.Join(os.MkdirAll(filepath.Dir(target), 0o755), os.WriteFile(target, nil, 0o644))
	}
	if err == nil {
		err = unix.MoveMount(int(tree.Fd()), "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_SYMLINKS)
	}
	if errors.Is(err, unix.EINVAL) {
		return errors.New("a file cannot cover a folder, nor a folder a file")
	} else if err != nil || !a.GetReadOnly() {
		return err
	}
	return makeReadonly(target)
}
