package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/containerd/ttrpc"

	agent "ranges/agent/api"
	"ranges/images"
	"ranges/rangectl/api"
	"ranges/rangectl/engine/network"
	"ranges/rangectl/plan"
	shim "ranges/shim/api"
)

var usualHardware = plan.Hardware{Firmware: "bios", Machine: "q35", NICModel: "virtio"}

// checkAppliances refuses a guest whose kind of image, or whose hardware, is not to be had.
func (b *blueprint) checkAppliances() error {
	for i := range b.plan.Guests {
		if err := b.checkAppliance(&b.plan.Guests[i]); err != nil {
			return api.Refusef("guest %s: %v", b.plan.Guests[i].Name, err)
		}
	}
	return nil
}

func (b *blueprint) checkAppliance(g *plan.Guest) error {
	if g.Opaque == nil {
		if b.images[g.Image].Format != "" || g.Hardware != nil {
			return errors.New("only a guest with \"opaque: true\" can boot a whole disk, or have hardware of its choosing")
		}
		return nil
	}
	for _, name := range g.Images() {
		if b.images[name].Format == "" {
			return fmt.Errorf("an opaque guest takes whole disks, and the image %s is a root filesystem; import a qcow2 or raw disk with: rangectl images import", name)
		}
	}
	hardware := cmp.Or(g.Hardware, &usualHardware)
	var uefiErr, tpmErr, probeErr error
	if hardware.Firmware != "bios" {
		_, _, uefiErr = images.UEFI(hardware.Firmware == "uefi-secure")
	}
	if hardware.TPM {
		_, tpmErr = images.TPM.Path()
	}
	if g.Name == b.plan.Foothold || len(g.Interfaces) == 0 {
		return errors.New("an opaque guest needs an interface, and cannot be the foothold")
	} else if g.Opaque.ReadyPort != 0 {
		_, probeErr = network.ProbeAddress(b.plan, g.Interfaces[0].Network)
	}
	return errors.Join(uefiErr, tpmErr, probeErr)
}

// seal makes a guest's options those of an appliance, which is told nothing and always boots.
func (b *blueprint) seal(g *plan.Guest, o *shim.Options) {
	hardware, image := cmp.Or(g.Hardware, &usualHardware), b.images[g.Image]
	gigabytes := func(bytes int64) uint32 { return uint32(max(bytes-1, 0)>>30 + 1) }
	a := &shim.Appliance{
		Format: image.Format, Machine: hardware.Machine, Firmware: hardware.Firmware, NicModel: hardware.NICModel,
		Vga: hardware.VGA, Tpm: hardware.TPM, MemoryMb: uint32(g.MemoryMB),
	}
	for _, nic := range g.Interfaces {
		a.Macs = append(a.Macs, nic.MAC)
	}
	for _, extra := range hardware.Disks {
		disk := &shim.Disk{SizeGb: uint32(extra.SizeGB), Ide: extra.Bus == "ide"}
		if source := b.images[extra.Image]; source != nil {
			disk.Path, disk.Format, disk.SizeGb = source.Disk, source.Format, gigabytes(source.VirtualSize)
		}
		a.Disks = append(a.Disks, disk)
	}
	o.Appliance, o.DiskGb, o.Start, o.Setup = a, max(o.GetDiskGb(), gigabytes(image.VirtualSize)), nil, nil
}

// awaitAppliance waits until an opaque guest's port accepts a connection.
func (b *blueprint) awaitAppliance(ctx context.Context, in *instance, g *plan.Guest) error {
	if g.Opaque.ReadyPort == 0 {
		return nil
	}
	timeout := max(b.readyTimeout, time.Duration(g.Opaque.TimeoutSeconds)*time.Second)
	deadline, target := time.Now().Add(timeout), &agent.Target{Guest: g.Name}
	address := netip.AddrPortFrom(g.Interfaces[0].IP, uint16(g.Opaque.ReadyPort))
	err := in.network.Await(in.Plan, g.Interfaces[0].Network, address, func() error {
		if time.Now().After(deadline) {
			return api.Refusef("nothing had accepted a connection at %s after %s", address, timeout)
		}
		_, err := ask(in, func(c *ttrpc.Client) (*shim.Status, error) { return shim.NewGuestsClient(c).Ready(ctx, target) })
		return cmp.Or(context.Cause(ctx), err)
	})
	if err == nil || ctx.Err() != nil {
		return err
	}
	console, _ := ask(in, func(c *ttrpc.Client) (*shim.Text, error) { return shim.NewGuestsClient(c).Console(ctx, target) })
	return fmt.Errorf("%w%s", err, agent.Excerpt("the console ends", console.GetText()))
}
