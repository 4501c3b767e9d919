package vm

import (
	"fmt"
	"strconv"
	"strings"

	agent "ranges/agent/api"
	"ranges/shim/api"
)

// A device set numbers the virtual hardware that saved state depends on. Add one for any change
// after which QEMU cannot load older state: a snapshot resumes on the set that it was saved with.
const (
	// deviceSet1 has every NIC on virtio-mmio. Under KVM it has an 8259, a PIT, SGX and no RTC.
	deviceSet1 = 1
	// CurrentDeviceSet is the set that guests boot with.
	CurrentDeviceSet = 2
)

// maxMMIONICs is the number of NICs that get a private interrupt on virtio-mmio. They take pins 19 and down of
// the second IOAPIC. Under KVM, QEMU gives both IOAPICs one route for each pin number, and the first uses pins
// 9 (ACPI), 8 (RTC) and 4 (serial). With either accelerator it redirects pin 0 to pin 2.
const maxMMIONICs = 10

// initramfsAddress is above the kernel and far below the top of the smallest guest's memory. QEMU's -initrd loads
// at the very top on microvm, where it overwrites the ACPI tables that SeaBIOS has allocated there.
const initramfsAddress = 96 << 20

// usesPCI reports whether the NICs are PCI devices, which have MSI-X interrupts.
func (m *machine) usesPCI() bool {
	return m.deviceSet != deviceSet1 && len(m.taps) > maxMMIONICs
}

// describeMicroVM adds the machine that a guest with our kernel runs on.
func (m *machine) describeMicroVM(c *commandLine) {
	c.args = append(c.args, "-no-reboot")
	c.add("-machine", "microvm,acpi=on,memory-backend=ram")
	if m.usesPCI() {
		c.add("-machine", "pcie=on")
	} else {
		c.add("-machine", "pcie=off")
	}
	if m.deviceSet != deviceSet1 || m.accelerator == api.TCG {
		// With microvm's ACPI, Linux never initializes the 8259. In its reset state that can deliver a timer tick
		// as vector 0, which is a divide error during boot. The PIT would wake an idle QEMU 36 times a second.
		c.add("-machine", "pic=off,pit=off")
		// Linux probes the RTC whether or not there is one, and polls a missing one until a timeout.
		c.add("-machine", "rtc=on")
	}
	c.add("-object", "memory-backend-file,id=ram,size=%dM,mem-path=%s,share=off", m.MemoryMB, memoryPath)
	c.add("-global", "virtio-mmio.force-legacy=false")
	c.add("-chardev", "socket,id=channel,fd=%d,server=on,wait=off", c.pass(m.channel))
	c.add("-device", "virtio-serial-device,max_ports=2")
	c.add("-device", "virtserialport,chardev=channel,nr=1,id=port,name=%s", agent.PortName)

	c.block("modules", "raw", m.modules, false, "")
	c.block("image", "raw", m.image, false, "")
	c.block("base", "raw", m.base, false, "")
	c.block("disk", "qcow2", m.disk, true, `"base"`)
	// The guest names its disks and NICs in this order.
	for _, name := range []string{"modules", "image", "disk"} {
		c.add("-device", "virtio-blk-device,drive=%s,num-queues=1,%s", name, diskErrorPolicy)
	}
	for index := range m.taps {
		device := "virtio-net-device"
		if m.usesPCI() {
			device = fmt.Sprintf("virtio-net-pci,addr=%x,romfile=,disable-legacy=on", index+1)
		}
		c.add("-device", "%s,netdev=net%d,mac=52:54:00:00:00:%02x,guest_announce=off", device, index, index)
	}

	if m.state != nil {
		c.stateFD = c.pass(m.state)
		// A clone has not moved, so it sends no announcements to the bridges. Its state has no header or trailer.
		c.args = append(c.args, "-incoming", "defer", "-global", "migration.announce-rounds=0",
			"-global", "migration.send-configuration=off", "-machine", "suppress-vmdesc=on")
		return
	}
	c.add("-kernel", "%s", kernelPath)
	c.add("-device", "loader,file=%s,addr=%#x,force-raw=on", initramfsPath, initramfsAddress)
	c.add("-append", "%s", m.formatKernelArguments())
}

func (m *machine) formatKernelArguments() string {
	args := []string{
		"console=ttyS0", "quiet", "panic=-1", "reboot=t",
		fmt.Sprintf("initrdmem=%#x,%d", initramfsAddress, m.initramfsSize),
		// Linux reserves the initramfs before it parses initrdmem, so without this it would allocate those pages.
		fmt.Sprintf("memmap=%dM$%#x", m.initramfsSize>>20+1, initramfsAddress),
		// Hardware that microvm lacks, and that is slow to probe.
		"i8042.noaux", "i8042.nomux", "i8042.nopnp", "i8042.dumbkbd", "8250.nr_uarts=1",
		"cryptomgr.notests", "audit=0",
		// Debian's list without TOMOYO, which has no policy and still traces each program.
		"lsm=landlock,lockdown,yama,integrity,apparmor,bpf",
		// These would wake an idle guest every second or two.
		"sysctl.vm.stat_interval=30", "sysctl.vm.compaction_proactiveness=0", "psi=0",
		"hugepages=2", // the agent's shared buffers
		// For the agent: no goroutine runs for long, and no CPU is ever added.
		"GODEBUG=asyncpreemptoff=1,updatemaxprocs=0",
		// A guest that waits for a host CPU, or is saved, has not hung.
		"nowatchdog", "no_timer_check", "tsc=reliable", "rcupdate.rcu_cpu_stall_suppress=1",
		// Each page that a clone writes becomes private memory, so minimize those writes.
		"transparent_hugepage=madvise", "init_on_alloc=0", "page_alloc.shuffle=0", "swiotlb=noforce",
	}
	if !m.usesPCI() {
		// Otherwise the kernel logs the absence of PCI as fatal, which it is not.
		args = append(args, "initcall_blacklist=pci_arch_init")
	}
	if m.accelerator == api.TCG {
		// An emulated CPU does not speculate.
		args = append(args, "mitigations=off", "tsc_early_khz="+strconv.Itoa(tscKHz()))
	}
	return strings.Join(args, " ")
}
