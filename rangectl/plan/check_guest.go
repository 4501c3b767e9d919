package plan

import (
	"fmt"
	"math"
	"net/netip"
	"path"
	"slices"
)

func (c *checker) guest(g *Guest) {
	c.require(g.WorkingDir == "" || (path.IsAbs(g.WorkingDir) && len(g.WorkingDir) < 4096), "the working directory %q is not an absolute path", g.WorkingDir)
	c.where = fmt.Sprintf("guest %.80q", g.Name)
	c.name("name", g.Name, Name)
	c.name("hostname", g.Hostname, Hostname)
	oneOf(c, "role", g.Role, Host, Router, Attacker)
	c.image(g.Image)
	c.within("CPUs", g.CPUs, 1, MaxCPUs)
	least := MinMemoryMB
	if g.Container != nil {
		least = MinContainerMemoryMB
	}
	c.within("memory in MiB", g.MemoryMB, least, MaxMemoryMB)
	c.within("disk in GiB", g.DiskGB, 1, MaxDiskGB)
	c.network(g)
	if g.ACL != nil {
		c.acl(g)
	}
	if g.Hardware != nil {
		c.hardware(g.Hardware)
	}
	if g.Opaque != nil {
		c.within("readiness port", g.Opaque.ReadyPort, 0, math.MaxUint16)
		c.within("readiness timeout", g.Opaque.TimeoutSeconds, 0, math.MaxInt32)
	}
	c.content(g)
}

func (c *checker) image(name string) {
	if name != "" || !c.refused {
		c.name("image", name, ImageName)
	}
}

func (c *checker) network(g *Guest) {
	c.within("interfaces", len(g.Interfaces), 0, MaxInterfaces)
	var subnets []netip.Prefix
	for _, nic := range g.Interfaces {
		s := c.segments[nic.Network]
		c.require(s != nil, "network %.80q is not a segment", nic.Network)
		if c.err != nil {
			return
		}
		c.require(!slices.ContainsFunc(subnets, s.CIDR.Overlaps), "%s overlaps another of its subnets", s.Name)
		subnets = append(subnets, s.CIDR)
		c.claim(s, nic.IP)
		c.name("MAC", nic.MAC, MAC)
	}
	c.routes += len(g.Routes)
	c.within("routes in the range", c.routes, 0, MaxRoutes)
	for _, r := range g.Routes {
		c.prefix("route", r.To)
		onLink := slices.ContainsFunc(subnets, func(p netip.Prefix) bool { return p.Contains(r.Via) })
		c.require(onLink, "next hop %q is in none of its subnets", r.Via)
		c.within("metric", r.Metric, 0, math.MaxInt32)
	}
	c.within("resolvers", len(g.Resolvers), 0, MaxInterfaces*MaxResolvers)
	c.addresses("resolver", g.Resolvers...)
	c.within("search domains", len(g.Search), 0, MaxInterfaces)
	for _, domain := range g.Search {
		c.name("search domain", domain, DomainName)
	}
}

func (c *checker) acl(g *Guest) {
	c.require(g.Role == Router, "only a router has an ACL")
	c.within("ACL rules", len(g.ACL.Rules), 0, MaxItems)
	nics := map[string]bool{}
	for i := range g.Interfaces {
		nics[NIC(i)] = true
	}
	for _, r := range g.ACL.Rules {
		oneOf(c, "action", r.Action, Allow, Deny)
		c.endpoint(r.From, nics)
		c.endpoint(r.To, nics)
		c.within("services", len(r.Services), 0, MaxItems)
		for _, s := range r.Services {
			c.service(s)
		}
	}
}

func (c *checker) endpoint(e Endpoint, nics map[string]bool) {
	if e.Name != "" {
		c.name("endpoint", e.Name, Name)
	}
	c.require((e.Interface == "") != (len(e.Prefixes) == 0), "an endpoint needs either an interface or prefixes")
	c.require(e.Interface == "" || nics[e.Interface], "it has no interface %.80q", e.Interface)
	c.within("prefixes", len(e.Prefixes), 0, MaxInterfaces)
	for _, p := range e.Prefixes {
		c.prefix("endpoint", p)
	}
}

func (c *checker) hardware(h *Hardware) {
	oneOf(c, "firmware", h.Firmware, "bios", "uefi", "uefi-secure")
	oneOf(c, "machine", h.Machine, "q35", "pc")
	oneOf(c, "NIC model", h.NICModel, "virtio", "e1000")
	c.within("extra disks", len(h.Disks), 0, MaxDisks)
	for _, d := range h.Disks {
		oneOf(c, "bus", d.Bus, "virtio", "ide")
		c.within("extra disk in GiB", d.SizeGB, 0, MaxDiskGB)
		if d.SizeGB == 0 {
			c.image(d.Image)
		} else {
			c.require(d.Image == "", "an extra disk has both a size and an image")
		}
	}
}

func (c *checker) content(g *Guest) {
	c.within("recipes, activities and listeners", len(g.Recipes)+len(g.Activities)+len(g.Listeners), 0, MaxItems)
	for _, r := range g.Recipes {
		c.name("recipe", r.Name, RecipeName)
		for name := range r.Vars {
			c.name("recipe variable", name, InputName)
		}
	}
	for _, a := range g.Activities {
		c.name("script", a.Script, ScriptPath)
		if a.Schedule != "" {
			c.name("schedule", a.Schedule, Schedule)
		}
	}
	for _, l := range g.Listeners {
		c.within("port", l.Port, 0, math.MaxUint16)
	}
}
