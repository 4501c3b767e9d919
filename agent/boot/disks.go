package boot

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// The disks, named for the order in which the shim attaches them.
const (
	modulesDisk = "/dev/vda"
	// ImageDisk holds the image as EROFS.
	ImageDisk = "/dev/vdb"
	// PrivateDisk holds the guest's writes in ext4.
	PrivateDisk = "/dev/vdc"

	blockDriver = "/sys/bus/virtio/drivers/virtio_blk/"
)

// detached are the virtio devices behind ImageDisk and PrivateDisk.
var detached []string

// detachDisks makes the kernel forget the size and content of the disks that a
// clone will have others in place of. microvm has no hotplug to do it with.
func detachDisks() error {
	for _, disk := range []string{ImageDisk, PrivateDisk} {
		device, err := os.Readlink("/sys/block/" + filepath.Base(disk) + "/device")
		if err != nil {
			return err
		}
		device = filepath.Base(device)
		if err := os.WriteFile(blockDriver+"unbind", []byte(device), 0); err != nil {
			return fmt.Errorf("detach %s: %w", disk, err)
		}
		detached = append(detached, device)
	}
	return nil
}

// MountDisks mounts ImageDisk at /image and PrivateDisk at /disk.
func MountDisks() error {
	if err := Mount(ImageDisk, "/image", "erofs", unix.MS_RDONLY, ""); errors.Is(err, unix.EBUSY) {
		return nil // the namespace was copied from one that had them
	} else if err != nil {
		return err
	}
	return MountPrivate("/disk")
}

// AttachDisks makes ImageDisk and PrivateDisk appear.
func AttachDisks() error {
	for _, device := range detached {
		if err := os.WriteFile(blockDriver+"bind", []byte(device), 0); err != nil {
			return fmt.Errorf("attach disk %s: %w", device, err)
		}
	}
	return nil
}
