// Package boot owns the guest's start-up and its hardware: the agent's own
// filesystems, kernel modules, disks, the control port, the clock and entropy.
package boot

import (
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Machine brings a fresh kernel to the point at which it can serve as a
// template: every driver is loaded, and nothing has been read from the disks
// that differ between guests.
func Machine() error {
	for _, m := range []struct{ fs, path string }{
		{"devtmpfs", "/dev"}, {"proc", "/proc"}, {"sysfs", "/sys"}, {"cgroup2", "/sys/fs/cgroup"},
	} {
		if err := Mount(m.fs, m.path, m.fs, unix.MS_NOSUID, ""); err != nil {
			return err
		}
	}
	// The initramfs holds, in order, just what it takes to reach the modules' disk.
	early, err := filepath.Glob("/modules/*.ko")
	if err != nil {
		return err
	}
	for _, path := range early {
		if err := insert(path); err != nil {
			return err
		}
		_ = os.Remove(path)
	}
	if err := Mount(modulesDisk, ModulesPath, "erofs", unix.MS_RDONLY, ""); err != nil {
		return err
	}
	if err := Modprobe("virtio_console", "virtio_pci", "virtio_net", "overlay"); err != nil {
		return err
	}
	// Only now: the kernel asks for modules before there is a disk to give them from.
	if err := os.WriteFile("/proc/sys/kernel/modprobe", []byte("/sbin/modprobe"), 0); err != nil {
		return err
	}
	return detachDisks()
}

// Mount mounts a filesystem, making its mount point if need be.
func Mount(source, path, fs string, flags uintptr, data string) error {
	if err := os.MkdirAll(path, 0o755); err != nil {
		return err
	}
	if err := unix.Mount(source, path, fs, flags, data); err != nil {
		return fmt.Errorf("mount %s on %s: %w", fs, path, err)
	}
	return nil
}
