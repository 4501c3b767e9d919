package integration

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"gotest.tools/v3/assert"
	is "gotest.tools/v3/assert/cmp"
)

// applianceInit serves what its kernel sees of the machine, and counts its boots on the disk.
const applianceInit = `#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t proc proc /proc; mount -t sysfs sysfs /sys; mount -t devtmpfs dev /dev
for module in virtio_ring virtio virtio_pci_legacy_dev virtio_pci_modern_dev virtio_pci failover net_failover virtio_net virtio_blk; do insmod /$module.ko; done
echo $(cat /sys/class/net/eth0/address /sys/block/vd?/size /sys/class/tpm/tpm0/tpm_version_major; head -c 5 /dev/vdc; nproc; cut -c1-11 /proc/cmdline) >/seen
echo spoilt >/dev/vdc; sync
ip addr add 10.0.0.50/24 dev eth0; ip link set eth0 up
exec nc -ll -p 443 -e cat /seen
`

// bootableDisk makes a raw disk with a boot loader, a kernel and a busybox.
func bootableDisk(t *testing.T) string {
	t.Helper()
	dir := folder(t, t.TempDir(), map[string]string{
		"root/init": applianceInit, "data": "hello", "syslinux.cfg": "DEFAULT own\nLABEL own\nLINUX vmlinuz\nINITRD initrd\nAPPEND console=ttyS0 quiet cryptomgr.notests no_timer_check\n",
	})
	build := exec.Command("sh", "-ec", `
		PATH=$PATH:/usr/sbin
		mkdir root/bin root/proc root/sys root/dev; cp /bin/busybox root/bin; cp "$0"/*.ko root; chmod +x root/init
		(cd root; find . | busybox cpio -o -H newc) >initrd
		mkfs.fat -C disk.img 32768; mcopy -i disk.img "$0/vmlinuz" initrd syslinux.cfg ::; syslinux disk.img
		qemu-img convert -O qcow2 disk.img disk.qcow2; truncate -s 1M data; mv data data.img`, filepath.Join(bin, "../.tools/peers/kernel"))
	build.Dir = dir
	out, err := build.CombinedOutput()
	assert.NilError(t, err, "%s", out)
	return dir
}

func TestAppliancesBootTheirOwnKernels(t *testing.T) {
	e, dir := ownEngine(t), bootableDisk(t)
	e.must(t, "images", "import", dir+"/disk.qcow2", "sealed")
	e.must(t, "images", "import", dir+"/data.img", "data", "--disk")
	define := func(host string) string {
		return write(t, `
range: {name: sealed, description: An appliance.}
networks: [{name: net, cidr: 10.0.0.0/24, mode: isolated}]
hosts: [{name: box, os: {type: linux}, resources: &small {cpus: 1, memory_mb: 256}, interfaces: [{network: net, ip: 10.0.0.50, mac: "02:00:00:00:00:50"}], `+host+`}]
attacker: {entry: external, image: `+e.tiny(t)+`, interfaces: [{network: net}], resources: {cpus: 1, memory_mb: 128}}`)
	}
	assert.Assert(t, is.Contains(e.try("up", define("image: sealed")).stderr, `only a guest with "opaque: true"`))
	assert.Assert(t, is.Contains(e.try("up", define("opaque: true, image: "+e.tiny(t))).stderr, "is a root filesystem"))

	// It was booted once for the checkpoint, and what it wrote then is gone. Being ready, it answers the first time.
	name := e.up(t, define("opaque: true, image: sealed, readiness: {tcp: 443}, hardware: {tpm: true, disks: [{size_gb: 2}, {source: data}]}"))
	assert.Equal(t, e.sh(t, name, "attacker", "nc 10.0.0.50 443"), "02:00:00:00:00:50 20971520 4194304 2097152 2 hello1 BOOT_IMAGE=")
	assert.Equal(t, e.sh(t, name, "attacker", "ping -c1 -W1 10.0.0.254 >/dev/null || echo the probe has left"), "the probe has left")
	assert.Assert(t, is.Contains(e.try("exec", name, "box", "--", "true").stderr, "the guest is opaque"))
	assert.Assert(t, is.Contains(e.try("snapshot", name, "never").stderr, "the guest box is opaque"))
	e.must(t, "verify", name)
	status := procStatus(e.pid(t, name, "box"))
	assert.Equal(t, strings.Trim(status["CapPrm"], "0")+status["NoNewPrivs"]+status["Seccomp"], "12")
	e.must(t, "down", name)

	name = e.up(t, define("opaque: true, image: sealed, hardware: {machine: pc, firmware: uefi, nic_model: e1000, video: vga, disks: [{size_gb: 1, bus: ide}]}"))
	eventually(t, "the firmware looks for something to boot", func() bool { return strings.Contains(e.must(t, "logs", name, "box"), "BdsDxe") })
}
