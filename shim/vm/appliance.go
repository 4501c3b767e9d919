package vm

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"ranges/images"
	"ranges/shim/api"
	"ranges/shim/vm/jail"
)

// appliance is a PC that boots a disk of the user's through firmware.
type appliance struct {
	*api.Appliance
	macs []net.HardwareAddr
	// disks[0] is the one that boots.
	disks           []applianceDisk
	code, variables *os.File
	tpm             *os.File
}

type applianceDisk struct {
	// base is nil for a blank disk.
	base, overlay *os.File
	qcow2, ide    bool
}

// Opaque reports whether the guest is an appliance, and so has no agent.
func (v *VM) Opaque() bool { return v.machine.appliance != nil }

func startAppliance(ctx context.Context, c *Config) (*VM, error) {
	var f files
	defer f.close()
	a := &appliance{Appliance: c.Appliance}
	for _, text := range a.GetMacs() {
		mac, err := net.ParseMAC(text)
		f.keep(nil, err)
		a.macs = append(a.macs, mac)
	}
	cache := images.Cache{Dir: c.Host.GetCache()}
	for _, d := range append([]*api.Disk{{Path: fdPath(c.Image), Format: a.GetFormat(), SizeGb: c.DiskGB}}, a.GetDisks()...) {
		blank, err := cache.Disks(ctx, d.GetSizeGb())
		if err != nil {
			return nil, err
		}
		disk := applianceDisk{overlay: f.copyOf(blank.Overlay, c.Dir), qcow2: d.GetFormat() == images.Qcow2, ide: d.GetIde()}
		if d.GetPath() != "" {
			disk.base = f.open(d.GetPath(), os.O_RDONLY)
		}
		a.disks = append(a.disks, disk)
	}
	if a.GetFirmware() != "bios" {
		code, variables, err := images.UEFI(a.secure())
		f.keep(nil, err)
		a.code, a.variables = f.open(code, os.O_RDONLY), f.copyOf(variables, c.Dir)
	}
	stopTPM, err := func() {}, f.err
	if err == nil && a.GetTpm() {
		if stopTPM, err = a.startTPM(ctx, c, &f); err != nil {
			return nil, fmt.Errorf("start its TPM: %w", err)
		}
	}
	var v *VM
	if err == nil {
		m := c.newMachine()
		m.appliance = a
		v, err = launch(ctx, c, m)
	}
	if err != nil {
		stopTPM()
		return nil, err
	}
	go func() {
		<-v.Done()
		stopTPM()
	}()
	return v, nil
}

func (a *appliance) secure() bool { return a.GetFirmware() == "uefi-secure" }

// startTPM gives the emulator, which reads the guest's bytes as QEMU does, a jail of its own. Its state has no name.
func (a *appliance) startTPM(ctx context.Context, c *Config, f *files) (stop func(), _ error) {
	const statePath = "/state"
	program, err := images.TPM.Path()
	if err != nil {
		return nil, err
	}
	root, err := images.Cache{Dir: c.Host.GetCache()}.Get(ctx, images.Jails, images.Key(program, modified(program), modified(linkerCache)), func(dir string) error {
		return (&installation{program: program}).populate(ctx, dir, map[string]string{program: program})
	})
	if err != nil {
		return nil, err
	}
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	var kept files
	theirs, state := f.socket(ends[0], err), kept.create(c.Dir)
	if a.tpm = f.socket(ends[1], err); cmp.Or(f.err, kept.err) != nil {
		kept.close()
		return nil, cmp.Or(f.err, kept.err)
	}
	defer theirs.Close()
	process, err := jail.Start(jail.Config{
		Root: root, Files: []*os.File{theirs}, Lent: map[string]*os.File{statePath: state}, Output: io.Discard, Cgroup: c.Cgroup, MaxFile: 16 << 20,
		Argv: []string{program, "socket", "--tpm2", "--ctrl", "type=unixio,clientfd=3", "--tpmstate", "backend-uri=file://" + statePath},
	})
	if err != nil {
		kept.close()
		return nil, err
	}
	return func() {
		process.Kill()
		process.Seal()
		kept.close()
	}, nil
}

// describe lets the guest restart, as appliances do on their first boot.
func (a *appliance) describe(c *commandLine) {
	c.add("-machine", "%s", map[bool]string{true: "pc", false: "q35"}[a.GetMachine() == "pc"])
	if a.code != nil {
		c.block("code", "raw", a.code, false, "")
		c.block("variables", "raw", a.variables, true, "")
		c.add("-machine", "pflash0=code,pflash1=variables")
	}
	if a.secure() {
		c.args = append(c.args, "-machine", "smm=on", "-global", "driver=cfi.pflash01,property=secure,value=on")
	}
	for i, d := range a.disks {
		name, backing := fmt.Sprint("disk", i), "null"
		if d.base != nil {
			c.block("base"+name, map[bool]string{true: "qcow2", false: "raw"}[d.qcow2], d.base, false, backing)
			backing = strconv.Quote("base" + name)
		}
		c.block(name, "qcow2", d.overlay, true, backing)
		device := map[bool]string{true: "ide-hd", false: "virtio-blk-pci"}[d.ide]
		c.add("-device", "%s,drive=%s,%s%s", device, name, diskErrorPolicy, map[bool]string{true: ",bootindex=0"}[i == 0])
	}
	for i, mac := range a.macs {
		// A slot has eight functions, and a machine only 32 slots.
		model := map[bool]string{true: "e1000", false: "virtio-net-pci"}[a.GetNicModel() == "e1000"]
		c.add("-device", "%s,netdev=net%d,mac=%s,romfile=,addr=%x.%d,multifunction=on", model, i, mac, 0x18+i/8, i%8)
	}
	if a.GetVga() {
		c.add("-device", "VGA")
	}
	if a.tpm != nil {
		c.add("-chardev", "socket,id=tpm,fd=%d", c.pass(a.tpm))
		c.add("-tpmdev", "emulator,id=tpm,chardev=tpm")
		c.add("-device", "tpm-tis,tpmdev=tpm")
	}
}
