package boot

import (
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// From linux/fs.h.
const fiFreeze, fiThaw = 0xc0045877, 0xc0045878

// private is the filesystem on PrivateDisk.
var private struct {
	sync.Mutex
	root   *os.File
	frozen bool
}

// MountPrivate mounts PrivateDisk.
func MountPrivate(path string) (err error) {
	// A blank disk reads as zeros, so its inode tables need no clearing. It is
	// never read after a crash, so a file that replaces another need not be written out at once.
	if err := Mount(PrivateDisk, path, "ext4", unix.MS_NOATIME, "noinit_itable,noauto_da_alloc"); err != nil {
		return err
	}
	private.Lock()
	defer private.Unlock()
	private.root, err = os.Open(path)
	return err
}

// Flush writes out PrivateDisk. It has no journal, so it is whole only while it is frozen.
func Flush(freeze bool) error {
	private.Lock()
	defer private.Unlock()
	switch {
	case private.root == nil || private.frozen:
		return nil
	case !freeze:
		return os.NewSyscallError("syncfs", unix.Syncfs(int(private.root.Fd())))
	}
	err := unix.IoctlSetInt(int(private.root.Fd()), fiFreeze, 0)
	private.frozen = err == nil
	return os.NewSyscallError("freeze", err)
}

// Thaw lets writes to PrivateDisk go on.
func Thaw() {
	private.Lock()
	defer private.Unlock()
	if private.frozen {
		private.frozen = unix.IoctlSetInt(int(private.root.Fd()), fiThaw, 0) != nil
	}
}
