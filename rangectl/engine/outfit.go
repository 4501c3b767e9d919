package engine

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"path"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"ranges/rangectl/api"
	"ranges/rangectl/engine/network"
	"ranges/rangectl/plan"
	"ranges/rangectl/settings"
	shim "ranges/shim/api"
)

// composeTimeout is how long containers have, by default, to start in their order and become healthy.
const composeTimeout = 900 * time.Second

// outfit is draft, and then completes the plan with what only the images and
// this machine can say.
func (e *Engine) outfit(ctx context.Context, uid uint32, req *api.UpRequest, progress func(string)) (*blueprint, error) {
	b, err := e.draft(ctx, uid, req, progress)
	if err != nil {
		return nil, err
	}
	// A snapshot may be anybody's work, so it is not for that to open the machine.
	for i := range b.plan.Segments {
		if s := &b.plan.Segments[i]; b.snapshot != nil && s.Outbound == plan.Anywhere {
			s.Outbound = plan.Public
		}
	}
	if b.uplink == nil && b.plan.Outbound() != "" {
		if b.uplink, err = e.outbound(uid, req.GetUplink(), b.plan); err != nil {
			return nil, api.Refusef("%v", err)
		}
	}
	if !b.plan.HasContainers() {
		return b, b.fetchProvisioned(ctx)
	}
	if req.GetReadyTimeoutMs() == 0 {
		b.readyTimeout = composeTimeout
	}
	if b.snapshot != nil {
		return b, nil
	}
	for i := range b.plan.Volumes {
		if v := &b.plan.Volumes[i]; v.Image != "" {
			layer, err := b.library.Layer(ctx, uid, v.Image)
			if err != nil {
				return nil, err
			}
			v.Layer = layer.String()
		}
	}
	shares := b.plan.Shares()
	for i := range b.plan.Guests {
		g := &b.plan.Guests[i]
		health, err := b.library.Health(ctx, uid, g.Image)
		if err != nil {
			return nil, err
		}
		if err := b.complete(g, health, shares); err != nil {
			return nil, api.Refusef("service %s: %v", g.Container.Service, err)
		}
	}
	return b, nil
}

// outbound returns the way out for a plan that has Docker's. It needs no leave, as a user's own programs need none.
func (e *Engine) outbound(uid uint32, asked string, p *plan.Plan) (*network.Uplink, error) {
	config, err := settings.LoadConfig()
	if err != nil {
		return nil, err
	}
	name := cmp.Or(e.Uplink, config.Uplink, network.BuiltIn)
	if uid == 0 {
		name = cmp.Or(asked, name)
	}
	if asked != "" && asked != name {
		return nil, fmt.Errorf("%s is %q, but this engine's way out is %s, and only root may choose another", settings.UplinkVariable, asked, name)
	}
	return network.FindUplink(name, p, uid == 0)
}

func (b *blueprint) complete(g *plan.Guest, health plan.Health, shares []plan.Share) error {
	c, image := g.Container, b.images[g.Image].Config
	if len(arguments(c, image)) == 0 {
		return fmt.Errorf("it has no command, and nor has its image %s", g.Image)
	}
	if len(g.Interfaces)+len(plan.Links(shares, g.Name)) > shim.MaxNICs {
		return fmt.Errorf("its networks, and the groups of services that it shares volumes with, come to more than %d", shim.MaxNICs)
	}
	if len(c.Health.Test) == 0 {
		c.Health.Test = health.Test
	}
	c.Health = plan.Health{
		Test: c.Health.Test, StartPeriod: cmp.Or(c.Health.StartPeriod, health.StartPeriod), Retries: cmp.Or(c.Health.Retries, health.Retries, 3),
		Interval: cmp.Or(c.Health.Interval, health.Interval, 30*time.Second), Timeout: cmp.Or(c.Health.Timeout, health.Timeout, 30*time.Second),
	}
	for _, d := range c.After {
		if other := b.plan.Guest(d.Guest).Container; d.Until == plan.Healthy && !d.Optional && !other.Health.Checks() {
			return fmt.Errorf("it waits for %s to be healthy, which has no health check", other.Service)
		}
	}
	for _, target := range slices.Sorted(maps.Keys(image.Volumes)) {
		target = path.Join("/", target)
		if target != "/" && !slices.ContainsFunc(c.Mounts, func(m plan.Mount) bool { return path.Clean(m.Target) == target }) {
			name := fmt.Sprint("image.", len(b.plan.Volumes))
			b.plan.Volumes, c.Mounts = append(b.plan.Volumes, plan.Volume{Name: name}), append(c.Mounts, plan.Mount{Target: target, Volume: name, Seed: true})
		}
	}
	for i, h := range c.Hosts {
		if h.Machine && b.plan.Outbound() == plan.Anywhere {
			c.Hosts[i].IP = cmp.Or(machineAddress(), h.IP)
		}
	}
	return b.fit(g)
}

// fit lowers the size of a container that has no limits to what the machine has.
func (b *blueprint) fit(g *plan.Guest) error {
	if g.Container.AnyCPUs {
		// Emulating several CPUs makes each of them slower.
		if g.CPUs = min(g.CPUs, runtime.NumCPU()); b.host.GetAccelerator() == shim.TCG {
			g.CPUs = 1
		}
	}
	var info unix.Sysinfo_t
	err := unix.Sysinfo(&info)
	if gigabytes := int(info.Totalram * uint64(info.Unit) >> 30); g.Container.AnyMemory {
		g.MemoryMB = min(g.MemoryMB, max(gigabytes<<10/2, plan.UnlimitedMemoryCharge))
	}
	return err
}

// machineAddress is one at which the machine's own servers can be reached.
func machineAddress() netip.Addr {
	addresses, _ := net.InterfaceAddrs()
	for _, address := range addresses {
		if p, err := netip.ParsePrefix(address.String()); err == nil && p.Addr().Is4() && p.Addr().IsGlobalUnicast() && p.Addr().As4()[0] < 240 {
			return p.Addr()
		}
	}
	return netip.Addr{}
}
