package platform

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime/debug"
	"slices"
	"syscall"
	"time"
	"unsafe"

	"github.com/containernetworking/plugins/pkg/ns"
	"golang.org/x/sys/unix"

	"ranges/cni-plugin/capture"
	"ranges/cni-plugin/config"
)

// firstUID begins the block after that of the guests' QEMUs. The pid makes a uid unique in it.
const firstUID = 0x70000000 + 1<<22

func prepareServer(j job, answers *os.File) (func(), error) {
	resolved := newAnswers(config.Names(j.Network.Segments...))
	loops := []func(){func() { resolved.follow(answers) }}
	var forward forwarder
	if slices.ContainsFunc(j.Network.Segments, func(s config.Segment) bool { return s.DNS != nil && s.DNS.Forward }) {
		forward = newForwarder()
	}
	namespace, err := ns.GetNS(j.Netns)
	if err != nil {
		return nil, err
	}
	defer namespace.Close()
	if err := namespace.Do(func(ns.NetNS) error {
		for i, s := range j.Network.Segments {
			more, err := listen(config.Bridge(j.IfName, i), s, resolved, forward)
			if loops = append(loops, more...); err != nil {
				return err
			}
		}
		return nil
	}); err != nil {
		return nil, err
	}
	if err := renounce(j.Network.DataDir); err != nil {
		return nil, fmt.Errorf("give up root: %w", err)
	}
	return func() {
		for _, loop := range loops {
			go loop()
		}
		for {
			time.Sleep(time.Hour) // until it is killed, even if every recording is full
		}
	}, nil
}

// listen opens all that one segment needs, and returns the loops that serve it.
func listen(bridge string, s config.Segment, resolved *answers, forward forwarder) (loops []func(), err error) {
	// Segments may have the same addresses, so each socket keeps to its own bridge.
	bound := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) (err error) {
		return cmp.Or(raw.Control(func(fd uintptr) { err = unix.BindToDevice(int(fd), bridge) }), err)
	}}
	ctx := context.Background()
	if s.DHCP != nil {
		conn, err := bound.ListenPacket(ctx, "udp4", ":67")
		if err != nil {
			return nil, err
		}
		server := &dhcpServer{s.Address, s.DHCP}
		loops = append(loops, func() { serveDatagrams(conn, server.answer) })
	}
	if s.DNS != nil {
		address := netip.AddrPortFrom(s.Address.Addr(), 53).String()
		conn, udpErr := bound.ListenPacket(ctx, "udp4", address)
		streams, err := bound.Listen(ctx, "tcp4", address)
		if err = cmp.Or(udpErr, err); err != nil {
			return nil, err
		}
		server := &dnsServer{s.DNS, config.Names(s), resolved, forward}
		loops = append(loops, func() { serveDatagrams(conn, server.answer) }, func() { server.serveStreams(streams) })
	}
	if r := s.Record; r != nil {
		file, err := os.OpenFile(r.Path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
		if err != nil {
			return nil, err
		}
		tap, err := capture.Open(bridge, r.Selection)
		if err != nil {
			return nil, err
		}
		loops = append(loops, func() { _ = tap.Copy(file, r.MaxBytes, func(uint32) {}) })
	}
	return loops, nil
}

// serveDatagrams answers a few requests at a time, so that a flood costs no memory.
func serveDatagrams(conn net.PacketConn, answer func(request []byte, from net.Addr) (reply []byte, to net.Addr)) {
	for range atOnce {
		go func() {
			for buffer := make([]byte, 4096); ; {
				n, from, err := conn.ReadFrom(buffer)
				if errors.Is(err, net.ErrClosed) {
					return
				} else if err != nil {
					continue
				}
				if reply, to := answer(buffer[:n], from); reply != nil {
					_, _ = conn.WriteTo(reply, to)
				}
			}
		}()
	}
}

// renounce leaves the process with its sockets and nothing else: no files, no network, no privilege.
func renounce(dataDir string) error {
	debug.SetMemoryLimit(32 << 20)
	root, err := os.MkdirTemp(dataDir, "root")
	if err != nil {
		return err
	}
	id := firstUID + os.Getpid()
	// A folder that has been removed can never have anything in it.
	if err := os.Chdir(root); err != nil {
		return err
	}
	if err := os.Remove(root); err != nil {
		return err
	}
	if err := unix.Chroot("."); err != nil {
		return err
	}
	if _, _, errno := syscall.AllThreadsSyscall6(unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0, 0); errno != 0 {
		return errno
	}
	if err := syscall.Setgroups(nil); err != nil {
		return err
	}
	if err := syscall.Setgid(id); err != nil {
		return err
	}
	if err := syscall.Setuid(id); err != nil {
		return err
	}
	return forbidSockets()
}

// forbidSockets keeps the process from the machine's network, whose namespace its threads are in.
func forbidSockets() error {
	const x32 = 0x40000000
	refuse := unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)}
	program := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_ABS, K: 4}, // the architecture
		{Code: unix.BPF_JMP | unix.BPF_JEQ, K: unix.AUDIT_ARCH_X86_64, Jf: 5},
		{Code: unix.BPF_LD | unix.BPF_ABS, K: 0}, // the call
		{Code: unix.BPF_JMP | unix.BPF_JGE, K: x32, Jt: 3},
		{Code: unix.BPF_JMP | unix.BPF_JEQ, K: unix.SYS_SOCKET, Jt: 2},
		{Code: unix.BPF_JMP | unix.BPF_JEQ, K: unix.SYS_IO_URING_SETUP, Jt: 1},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW},
		refuse,
	}
	filter := unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]}
	if failed, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(&filter))); failed != 0 {
		return fmt.Errorf("install the seccomp filter: %w", errno)
	}
	return nil
}
