package workload

import (
	"debug/elf"
	"encoding/binary"
	"os"
	"slices"
	"strconv"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"ranges/agent/api"
)

// reaperName is what processes in a container expect to find as PID 1.
const reaperName = "/sbin/docker-init"

// reaperCode returns the start of the machine code in reaper_amd64.s.
func reaperCode() *[256]byte

// execUnderReaper starts the program, and turns the stub into an init that reaps
// orphans, passes signals on to the program, and exits as that does.
//
// That init is a program of a few dozen instructions. The stub cannot do the
// job itself: its runtime dies if a fork bomb keeps it from starting a thread.
func execUnderReaper(l *Launch) error {
	argv, env := api.Strings(l.GetArgv()), api.Strings(l.GetEnv())
	child, err := syscall.ForkExec(string(l.GetPath()), argv, &syscall.ProcAttr{
		Env: env, Files: []uintptr{0, 1, 2}, Sys: &syscall.SysProcAttr{Setpgid: true, Foreground: l.GetTerminal()},
	})
	if err != nil {
		return err
	}
	return execReaper(uint32(child), slices.Concat([]string{reaperName, "--"}, argv), env)
}

// nobody is a pid that no process can have. A reaper with that for a child never exits.
const nobody = 1 << 30

func execReaper(child uint32, argv, env []string) error {
	fd, err := unix.MemfdCreate("init", unix.MFD_CLOEXEC)
	if err != nil {
		return err
	}
	if _, err := unix.Write(fd, reaperProgram(child)); err != nil {
		return err
	}
	// It takes signals by asking for them, and inherits this mask.
	if err := unix.PthreadSigmask(unix.SIG_SETMASK, &unix.Sigset_t{Val: [16]uint64{^uint64(0)}}, nil); err != nil {
		return err
	}
	return os.NewSyscallError("exec", syscall.Exec("/proc/self/fd/"+strconv.Itoa(fd), argv, env))
}

// reaperProgram wraps the code as an executable, after an instruction that puts the child's pid in BX.
func reaperProgram(child uint32) []byte {
	const base, moveToBX = 0x400000, 0xbb
	type program struct {
		elf.Header64
		Segment elf.Prog64
		Move    byte
		Child   uint32
		Code    [256]byte
	}
	var p program
	size := uint64(binary.Size(p))
	p = program{
		elf.Header64{
			Ident: [elf.EI_NIDENT]byte{0x7f, 'E', 'L', 'F', byte(elf.ELFCLASS64), byte(elf.ELFDATA2LSB), byte(elf.EV_CURRENT)},
			Type:  uint16(elf.ET_EXEC), Machine: uint16(elf.EM_X86_64), Version: uint32(elf.EV_CURRENT),
			Entry: base + uint64(unsafe.Offsetof(p.Move)), Phoff: uint64(unsafe.Offsetof(p.Segment)),
			Ehsize: uint16(unsafe.Sizeof(p.Header64)), Phentsize: uint16(unsafe.Sizeof(p.Segment)), Phnum: 1,
		},
		elf.Prog64{Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_R | elf.PF_X), Vaddr: base, Filesz: size, Memsz: size},
		moveToBX, child, *reaperCode(),
	}
	encoded, _ := binary.Append(nil, binary.LittleEndian, p) // every field has a fixed size
	return encoded
}
