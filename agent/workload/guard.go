package workload

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"unsafe"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// limit holds a container to its share of the CPUs and to its devices.
func (c *container) limit(w *Workload) error {
	if err := errors.Join(c.limitCPU(workloadGroup), c.showLimits(w.groups.init)); err != nil || c.GetAllDevices() {
		return err
	}
	group, err := os.Open(workloadGroup)
	if err != nil {
		return err
	}
	defer group.Close()
	request := [4]uint32{uint32(group.Fd()), uint32(w.deviceFilter), unix.BPF_CGROUP_DEVICE}
	if _, _, errno := unix.Syscall(unix.SYS_BPF, unix.BPF_PROG_ATTACH, uintptr(unsafe.Pointer(&request)), unsafe.Sizeof(request)); errno != 0 {
		return fmt.Errorf("attach the device filter: %w", errno)
	}
	return nil
}

func (c *container) limitCPU(group string) error {
	if c.GetMillicpus() == 0 {
		return nil
	}
	return os.WriteFile(group+"/cpu.max", fmt.Appendf(nil, "%d 100000", c.GetMillicpus()*100), 0)
}

// showLimits repeats the limits in the group that the container sees, where runtimes look to size themselves.
func (c *container) showLimits(g *group) error {
	return errors.Join(c.limitCPU(g.path), os.WriteFile(g.path+"/memory.max", strconv.AppendInt(nil, c.spec.GetMemoryBytes(), 10), 0))
}

// loadDeviceFilter loads a program that lets any device be made, and only these be opened.
func loadDeviceFilter() (int, error) {
	const terminals = 136
	harmless := [][2]int32{{1, 3}, {1, 5}, {1, 7}, {1, 8}, {1, 9}, {5, 0}, {5, 2}, {10, 200}, {10, 229}}
	type instruction struct {
		code, registers uint8 // the source's number, then the destination's
		offset          int16
		constant        int32
	}
	const load, equal, set = unix.BPF_LDX | unix.BPF_MEM | unix.BPF_W, unix.BPF_JMP | unix.BPF_JEQ, unix.BPF_ALU64 | unix.BPF_MOV
	n := int16(len(harmless))
	// Register 1 points at the kind of access and of device, the major number and the minor.
	program := []instruction{
		{set, 0x00, 0, 1},
		{load, 0x12, 0, 0},
		{unix.BPF_JMP | unix.BPF_JSET, 0x02, n + 7, unix.BPF_DEVCG_ACC_MKNOD << 16},
		{unix.BPF_JMP | unix.BPF_JSET, 0x02, n + 5, unix.BPF_DEVCG_DEV_BLOCK},
		{load, 0x12, 4, 0},
		{equal, 0x02, n + 4, terminals},
		{unix.BPF_ALU64 | unix.BPF_LSH, 0x02, 0, 20},
		{load, 0x13, 8, 0},
		{unix.BPF_ALU64 | unix.BPF_OR | unix.BPF_X, 0x32, 0, 0},
	}
	for i, device := range harmless {
		program = append(program, instruction{equal, 0x02, n - int16(i), device[0]<<20 | device[1]})
	}
	program = append(program, instruction{set, 0x00, 0, 0}, instruction{code: unix.BPF_JMP | unix.BPF_EXIT})
	request := struct {
		kind, length  uint32
		code, licence unsafe.Pointer
	}{unix.BPF_PROG_TYPE_CGROUP_DEVICE, uint32(len(program)), unsafe.Pointer(&program[0]), unsafe.Pointer(new(byte))}
	fd, _, errno := unix.Syscall(unix.SYS_BPF, unix.BPF_PROG_LOAD, uintptr(unsafe.Pointer(&request)), unsafe.Sizeof(request))
	if runtime.KeepAlive(request); errno != 0 {
		return 0, fmt.Errorf("load the device filter: %w", errno)
	}
	return int(fd), nil
}

// refusedCalls are those that Docker's default profile refuses and the kernel
// would not, each with the capability that lifts the refusal, or -1.
var refusedCalls = []struct {
	number     uint32
	capability int
}{
	{unix.SYS_ADD_KEY, -1}, {unix.SYS_REQUEST_KEY, -1}, {unix.SYS_KEYCTL, -1}, {unix.SYS_USERFAULTFD, -1},
	{unix.SYS_IO_URING_SETUP, -1}, {unix.SYS_MOVE_PAGES, -1}, {unix.SYS_MIGRATE_PAGES, -1}, {unix.SYS_PIVOT_ROOT, -1},
	{unix.SYS_UNSHARE, unix.CAP_SYS_ADMIN}, {unix.SYS_SETNS, unix.CAP_SYS_ADMIN},
	{unix.SYS_KCMP, unix.CAP_SYS_PTRACE}, {unix.SYS_PIDFD_GETFD, unix.CAP_SYS_PTRACE},
	{unix.SYS_MBIND, unix.CAP_SYS_NICE}, {unix.SYS_GET_MEMPOLICY, unix.CAP_SYS_NICE}, {unix.SYS_SET_MEMPOLICY, unix.CAP_SYS_NICE},
}

// filterCalls filters the calling thread and its children.
func filterCalls(capabilities uint64) error {
	const number, arch, firstArgument = 0, 4, 16 // struct seccomp_data
	allow, refuse := bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW}, bpf.RetConstant{Val: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)}
	program := []bpf.Instruction{
		bpf.LoadAbsolute{Off: arch, Size: 4}, bpf.JumpIf{Val: unix.AUDIT_ARCH_X86_64, SkipTrue: 1}, allow,
		bpf.LoadAbsolute{Off: number, Size: 4},
	}
	for _, call := range refusedCalls {
		if call.capability < 0 || capabilities&(1<<call.capability) == 0 {
			program = append(program, bpf.JumpIf{Val: call.number, SkipFalse: 1}, refuse)
		}
	}
	// A process may ask for its personality, or pretend to be 32-bit or old, but not turn off ASLR.
	const query, pretences = 0xffffffff, 0x20008
	raw, err := bpf.Assemble(append(program,
		bpf.JumpIf{Val: unix.SYS_PERSONALITY, SkipFalse: 4},
		bpf.LoadAbsolute{Off: firstArgument, Size: 4},
		bpf.JumpIf{Val: query, SkipTrue: 2},
		bpf.JumpIf{Cond: bpf.JumpBitsSet, Val: query &^ pretences, SkipFalse: 1},
		refuse, allow,
	))
	if err != nil {
		return err
	}
	filter := unix.SockFprog{Len: uint16(len(raw)), Filter: (*unix.SockFilter)(unsafe.Pointer(&raw[0]))}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW, uintptr(unsafe.Pointer(&filter))); errno != 0 {
		return fmt.Errorf("install the seccomp filter: %w", errno)
	}
	return nil
}
