package vm

import (
	"fmt"
	"os"

	"ranges/shim/api"
)

// Paths as QEMU sees them.
const (
	kernelPath    = "/boot/vmlinux"
	initramfsPath = "/boot/initramfs"
	firmwarePath  = "/firmware"
	pluginsPath   = "/plugins"
	memoryPath    = "/memory"
	kvmPath       = "/dev/kvm"
)

// emulatedCPU runs x86-64-v3 programs. It lacks what emulation makes slow: fast
// string instructions that are not, five levels of page tables, protection keys.
// Linux hangs if it is offered fsrm without erms.
const emulatedCPU = "max,erms=off,fsrm=off,la57=off,pku=off,pks=off,svm=off,smap=off,mpx=off"

// diskErrorPolicy pauses the guest when the host's disk is full, and passes it any other I/O error.
const diskErrorPolicy = "werror=enospc,rerror=report"

// Shape is the hardware of a VM. A template serves only its own shape.
type Shape struct {
	CPUs, MemoryMB, NICs int
}

// machine is all that one QEMU is started with. It holds no text of a user's.
type machine struct {
	Shape
	accelerator string
	deviceSet   uint32
	// initramfsSize is in bytes. Only a kernel boot needs it.
	initramfsSize int64
	// The guest's writes to memory are its own, and never reach the file.
	memory *os.File
	// state is the saved devices to resume from. Without it the kernel boots.
	state          *os.File
	modules, image *os.File
	// disk is a qcow2 that takes the guest's writes, over the raw base.
	disk, base *os.File
	taps       []*os.File

	// appliance, if not nil, stands in for the memory, the state and the disks.
	appliance *appliance

	monitor, console, channel *os.File
}

// commandLine gathers QEMU's arguments and the descriptors that they refer to.
type commandLine struct {
	args  []string
	files []*os.File
	// stateFD is QEMU's descriptor of the saved state.
	stateFD int
}

func (c *commandLine) add(option, format string, values ...any) {
	c.args = append(c.args, option, fmt.Sprintf(format, values...))
}

func (c *commandLine) pass(file *os.File) int {
	c.files = append(c.files, file)
	return 2 + len(c.files)
}

// block opens a disk. Its format is always stated, and a qcow2 never chooses its own backing file.
func (c *commandLine) block(name, format string, file *os.File, writable bool, backing string) {
	fd := c.pass(file)
	c.add("-add-fd", "fd=%d,set=%d", fd, fd)
	if format == "qcow2" {
		backing = `,"backing":` + backing
	} else {
		backing = ""
	}
	// Nothing need survive a crash of the machine, so the guest's flushes are not passed on. Left to
	// itself, QEMU takes a clone for a migration, and drops from the machine's cache the disks that all guests share.
	c.add("-blockdev", `{"node-name":%q,"driver":%q,"read-only":%t,"cache":{"no-flush":true}%s,`+
		`"file":{"driver":"file","filename":"/dev/fdset/%d","locking":"off","drop-cache":false}}`, name, format, !writable, backing, fd)
}

func (m *machine) commandLine(qemu string) *commandLine {
	c := &commandLine{args: []string{qemu, "-nodefaults", "-no-user-config", "-S", "-display", "none", "-L", firmwarePath}}
	c.add("-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny")
	c.add("-machine", "usb=off,dump-guest-core=off,mem-merge=off")
	if m.accelerator == api.KVM {
		c.args = append(c.args, "-accel", "kvm", "-cpu", m.selectKVMCPU())
	} else {
		c.args = append(c.args, "-accel", "tcg,tb-size=128", "-cpu", emulatedCPU)
	}
	c.add("-smp", "%d", m.CPUs)
	c.add("-m", "%dM", m.MemoryMB)
	c.add("-chardev", "socket,id=monitor,fd=%d", c.pass(m.monitor))
	c.add("-mon", "chardev=monitor,mode=control")
	c.add("-chardev", "socket,id=console,fd=%d", c.pass(m.console))
	c.add("-serial", "chardev:console")
	for i, tap := range m.taps {
		c.add("-netdev", "tap,id=net%d,fd=%d", i, c.pass(tap))
	}
	if m.appliance != nil {
		m.appliance.describe(c)
	} else {
		m.describeMicroVM(c)
	}
	return c
}

// selectKVMCPU returns the host's CPU without nested virtualization and SGX.
func (m *machine) selectKVMCPU() string {
	const hostCPU = "host,vmx=off,svm=off"
	if m.deviceSet == deviceSet1 {
		return hostCPU
	}
	// Before 8.2.7 and 9.1, QEMU aborts when it builds the SGX CPUID leaf for a machine type other than PC.
	return hostCPU + ",sgx=off,sgxlc=off"
}
