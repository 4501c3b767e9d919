package volume

import (
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"strconv"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"ranges/agent/api"
	"ranges/agent/boot"
)

// A share is the kernel's own NFS, which brings locks and mmap with it. Its link
// has a network namespace to itself, so the workload has no such interface.

// pending mounts the shares that other guests keep, which are not ready until all have been prepared.
var pending []func() error

func mountShares() error {
	for ; len(pending) > 0; pending = pending[1:] {
		if err := pending[0](); err != nil {
			return err
		}
	}
	return nil
}

func address(place uint32) net.IP { return net.IPv4(10, 0, byte((place+1)>>8), byte(place+1)) }

// within runs f on a thread that has entered a network namespace, and that ends with it.
func within(enter, f func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		err := enter()
		if err == nil {
			err = f()
		}
		done <- err
	}()
	return <-done
}

func join(s *api.Share) error {
	var namespace netns.NsHandle // never closed
	if err := within(func() (err error) { namespace, err = netns.New(); return err }, func() error { return nil }); err != nil {
		return err
	}
	enter := func() error { return netns.Set(namespace) }
	name := fmt.Sprint("eth", s.GetNic())
	link, err := netlink.LinkByName(name)
	if err != nil {
		return err
	}
	own := address(s.GetPlace())
	if err := errors.Join(netlink.LinkSetHardwareAddr(link, append(net.HardwareAddr{2, 0}, own.To4()...)), netlink.LinkSetNsFd(link, int(namespace))); err != nil {
		return err
	}
	if err := within(enter, func() error {
		link, err := netlink.LinkByName(name)
		if err != nil {
			return err
		}
		return errors.Join(
			netlink.AddrAdd(link, &netlink.Addr{IPNet: &net.IPNet{IP: own, Mask: net.CIDRMask(16, 32)}}), netlink.LinkSetUp(link),
			netlink.LinkSetUp(&netlink.Device{Index: 1}),
		)
	}); err != nil {
		return err
	}
	if s.GetPlace() == 0 {
		return errors.Join(boot.Modprobe("nfsd"), within(enter, func() error { return export(s) }))
	}
	// Nothing is cached or held back, so each side sees at once what another has done.
	options := fmt.Sprintf("vers=4.2,sec=sys,addr=%s,clientaddr=%s,noac,lookupcache=none", address(0), own)
	pending = append(pending, func() error {
		return within(enter, func() error { return boot.Mount("volume:/", folder(s.GetFolder()), "nfs4", 0, options) })
	})
	// The server tells clients apart by name, and services may have the same host name.
	return errors.Join(boot.Modprobe("nfsv4"), os.WriteFile("/sys/module/nfs/parameters/nfs4_unique_id", []byte(own.String()), 0))
}

// export serves a share. It tells the kernel at the start all that mountd would be asked.
func export(s *api.Share) error {
	const (
		forever, caches = "2147483647", "/proc/thread-self/net/rpc/"
		// NFSEXP_INSECURE_PORT, _ASYNC, _NOSUBTREECHECK and _FSID.
		flags = 0x2 | 0x10 | 0x400 | 0x2000
	)
	control, pipes, path := "/nfsd/"+s.GetFolder(), "/pipes/"+s.GetFolder(), folder(s.GetFolder())
	if err := errors.Join(boot.Mount("nfsd", control, "nfsd", 0, ""), boot.Mount("sunrpc", pipes, "rpc_pipefs", 0, "")); err != nil {
		return err
	}
	go forgetClients(pipes + "/nfsd/cld")
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	if err := errors.Join(unix.Bind(socket, &unix.SockaddrInet4{Port: 2049}), unix.Listen(socket, 64)); err != nil {
		return err
	}
	settings := [][2]string{
		// Without leases there are no delegations, which a guest that has died could not give back.
		{"/proc/sys/fs/leases-enable", "0"},
		{control + "/versions", "-3 +4"},
		{control + "/portlist", strconv.Itoa(socket)},
		{control + "/threads", "4"},
	}
	for place := range s.GetGuests() {
		settings = append(settings, [2]string{caches + "auth.unix.ip/channel", fmt.Sprintf("nfsd %s %s guests", address(place), forever)})
	}
	for _, setting := range append(settings,
		[2]string{caches + "nfsd.export/channel", fmt.Sprintf("guests %s %s %d 65534 65534 0", path, forever, flags)},
		[2]string{caches + "nfsd.fh/channel", fmt.Sprintf(`guests 1 \x00000000 %s %s`, forever, path)},
	) {
		if err := os.WriteFile(setting[0], []byte(setting[1]+"\n"), 0); err != nil {
			return err
		}
	}
	return nil
}

// forgetClients stands in for nfsdcld, and agrees to whatever it is asked. Told that no client
// has anything to reclaim, the server starts at once instead of after a grace period of 90 s.
func forgetClients(path string) {
	// The pipe appears while the server starts, which waits a second for it to be opened.
	pipe, err := os.OpenFile(path, os.O_RDWR, 0)
	for tries := 0; err != nil && tries < 10_000; tries++ {
		time.Sleep(5 * time.Millisecond)
		pipe, err = os.OpenFile(path, os.O_RDWR, 0)
	}
	if err != nil {
		return
	}
	message := make([]byte, 4096)
	control, _ := pipe.SyscallConn() // the file is open
	_ = control.Read(func(fd uintptr) bool {
		for n, _ := unix.Read(int(fd), message); n > 0; n, _ = unix.Read(int(fd), message) {
			_, _ = unix.Write(int(fd), message[:n])
		}
		return false
	})
}
