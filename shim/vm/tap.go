package vm

import (
	"fmt"
	"os"
	"runtime"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// OpenTaps attaches to the taps of a network namespace. With no namespace it
// makes taps that lead nowhere, and that go when they are closed.
func OpenTaps(namespace string, names []string) ([]*os.File, error) {
	if len(names) == 0 {
		return nil, nil
	}
	var f files
	var taps []*os.File
	f.keep(nil, InNetwork(namespace, func() error {
		for _, name := range names {
			tap, _, err := OpenTap(name)
			taps = append(taps, f.keep(tap, err))
		}
		return nil
	}))
	if f.err != nil {
		f.close()
		return nil, f.err
	}
	return taps, nil
}

// InNetwork runs f on a thread that is in a network namespace or, given none, in a new one.
func InNetwork(namespace string, f func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, so the thread ends with the goroutine
		err := enterNetwork(namespace)
		if err == nil {
			err = f()
		}
		done <- err
	}()
	return <-done
}

func enterNetwork(path string) error {
	if path == "" {
		return os.NewSyscallError("unshare", unix.Unshare(unix.CLONE_NEWNET))
	}
	namespace, err := os.Open(path)
	if err != nil {
		return err
	}
	defer namespace.Close()
	return os.NewSyscallError("setns", unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET))
}

// OpenTap attaches to a tap of the calling thread's namespace or, with no name, makes one.
func OpenTap(name string) (*os.File, netlink.Link, error) {
	request, err := unix.NewIfreq(name)
	if err != nil {
		return nil, nil, fmt.Errorf("tap %q: %w", name, err)
	}
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, nil, fmt.Errorf("open /dev/net/tun: %w", err)
	}
	// With the virtio header, checksums and segmentation are left undone between guests.
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI | unix.IFF_VNET_HDR)
	if err := unix.IoctlIfreq(fd, unix.TUNSETIFF, request); err != nil {
		_ = unix.Close(fd)
		return nil, nil, fmt.Errorf("attach to the tap %q: %w", name, err)
	}
	// The bridge may learn of the new carrier up to a second late, dropping frames
	// until then. Asking about the link makes the kernel tell it now.
	link, err := netlink.LinkByName(request.Name())
	if err != nil {
		_ = unix.Close(fd)
		return nil, nil, fmt.Errorf("find the tap %q: %w", name, err)
	}
	return os.NewFile(uintptr(fd), name), link, nil
}
