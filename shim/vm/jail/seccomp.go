package jail

import (
	"bytes"
	"fmt"
	"os"
	"runtime"
	"sync"
	"unsafe"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// forbidden adds to QEMU's own -sandbox list the calls that reach beyond the
// process, or into parts of the kernel that a VM has no use for.
var forbidden = []uint32{
	unix.SYS_SOCKET, unix.SYS_CONNECT, unix.SYS_BIND, unix.SYS_PTRACE, unix.SYS_PROCESS_VM_READV,
	unix.SYS_PROCESS_VM_WRITEV, unix.SYS_UNSHARE, unix.SYS_SETNS, unix.SYS_BPF, unix.SYS_PERF_EVENT_OPEN,
	unix.SYS_USERFAULTFD, unix.SYS_IO_URING_SETUP, unix.SYS_ADD_KEY, unix.SYS_REQUEST_KEY, unix.SYS_KEYCTL,
	unix.SYS_OPEN_BY_HANDLE_AT, unix.SYS_SYSLOG, unix.SYS_MODIFY_LDT,
}

// installFilter filters the calling thread and its children. Their attempts to
// open a file for reading and writing arrive on the descriptor that it returns.
func installFilter() (*os.File, error) {
	const number, arch, thirdArgument, x32 = 0, 4, 32, 0x40000000 // struct seccomp_data
	refuse := bpf.RetConstant{Val: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)}
	program := []bpf.Instruction{
		bpf.LoadAbsolute{Off: arch, Size: 4},
		bpf.JumpIf{Val: unix.AUDIT_ARCH_X86_64, SkipTrue: 1},
		refuse,
		bpf.LoadAbsolute{Off: number, Size: 4},
		bpf.JumpIf{Cond: bpf.JumpLessThan, Val: x32, SkipTrue: 1},
		refuse,
	}
	for _, call := range forbidden {
		program = append(program, bpf.JumpIf{Val: call, SkipFalse: 1}, refuse)
	}
	raw, err := bpf.Assemble(append(program,
		bpf.JumpIf{Val: unix.SYS_OPENAT, SkipFalse: 3},
		bpf.LoadAbsolute{Off: thirdArgument, Size: 4},
		bpf.JumpIf{Cond: bpf.JumpBitsSet, Val: unix.O_RDWR, SkipFalse: 1},
		bpf.RetConstant{Val: unix.SECCOMP_RET_USER_NOTIF},
		bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW},
	))
	if err != nil {
		return nil, err
	}
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return nil, fmt.Errorf("forbid new privileges: %w", err)
	}
	filter := unix.SockFprog{Len: uint16(len(raw)), Filter: (*unix.SockFilter)(unsafe.Pointer(&raw[0]))}
	fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER,
		unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, uintptr(unsafe.Pointer(&filter)))
	if errno != 0 {
		return nil, fmt.Errorf("install the seccomp filter: %w", errno)
	}
	_ = unix.SetNonblock(int(fd), true) // so that the runtime polls it
	return os.NewFile(fd, "seccomp"), nil
}

// lender answers the opens that the filter diverts.
//
// QEMU takes no descriptor for /dev/kvm or for a memory file, and before 8.2 it
// opens the latter for writing even to map it privately. Answering that open
// with a read-only descriptor is what keeps a template safe from its clones.
type lender struct {
	listener *os.File
	running  sync.WaitGroup
}

// These mirror struct seccomp_notif, seccomp_notif_addfd and seccomp_notif_resp.
type (
	notification struct {
		id           uint64
		pid, flags   uint32
		number, arch uint32
		instruction  uint64
		args         [6]uint64
	}
	addition struct {
		id                           uint64
		flags, source, fd, openFlags uint32
	}
	response struct {
		id           uint64
		value        int64
		errno, flags int32
	}
)

func lend(listener *os.File, files map[string]*os.File) *lender {
	l := &lender{listener: listener}
	l.running.Go(func() {
		raw, err := listener.SyscallConn()
		if err != nil {
			return
		}
		_ = raw.Read(func(fd uintptr) bool {
			// Receiving would block even on this descriptor, so ask first.
			for ready := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}; ; answer(fd, files) {
				if _, err := unix.Poll(ready, 0); err == nil && ready[0].Revents&unix.POLLIN == 0 {
					return false
				}
			}
		})
	})
	return l
}

func answer(listener uintptr, files map[string]*os.File) {
	var call notification
	if ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&call)) != 0 {
		return
	}
	path := make([]byte, 64)
	local := []unix.Iovec{{Base: &path[0], Len: uint64(len(path))}}
	_, _ = unix.ProcessVMReadv(int(call.pid), local, []unix.RemoteIovec{{Base: uintptr(call.args[1]), Len: len(path)}}, 0)
	path, _, _ = bytes.Cut(path, []byte{0})
	if file := files[string(path)]; file != nil {
		add := addition{id: call.id, flags: unix.SECCOMP_ADDFD_FLAG_SEND, source: uint32(file.Fd())}
		if ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_ADDFD, unsafe.Pointer(&add)) == 0 {
			return
		}
	}
	_ = ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&response{id: call.id, errno: -int32(unix.EACCES)}))
}

// ioctl blocks signals: the kernel treats an interrupted ADDFD as answered, with descriptor 0.
func ioctl(fd uintptr, request uintptr, arg unsafe.Pointer) unix.Errno {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var all, old unix.Sigset_t
	all.Val[0] = ^uint64(0)
	_ = unix.PthreadSigmask(unix.SIG_BLOCK, &all, &old)
	defer unix.PthreadSigmask(unix.SIG_SETMASK, &old, nil) //nolint:errcheck // it only fails on bad arguments
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, fd, request, uintptr(arg))
	return errno
}

// stop makes every later open for reading and writing fail.
func (l *lender) stop() {
	_ = l.listener.Close()
	l.running.Wait()
}
