package plan

import (
	"path"
	"path/filepath"
)

func (c *checker) volumes(p *Plan) {
	c.within("volumes", len(p.Volumes), 0, MaxVolumes)
	if p.HasContainers() {
		c.within("containers", len(p.Guests), 1, MaxContainers)
	}
	for _, v := range p.Volumes {
		c.name("volume", v.Name, Name)
		c.require(!c.volumeNames[v.Name], "the volume %.80q is there twice", v.Name)
		if c.volumeNames[v.Name] = true; v.Image != "" {
			c.name("volume's image", v.Image, ImageName)
		}
	}
}

// container is given the guests that come before it.
func (c *checker) container(g *Guest, earlier map[string]bool) {
	k := g.Container
	c.require(g.Role == Host && g.Opaque == nil && g.Hardware == nil, "only a plain host can be a container")
	c.within("thousandths of a CPU", k.Millicpus, 0, 1000*g.CPUs)
	c.within("mounts", len(k.Mounts), 0, MaxVolumes)
	for _, m := range k.Mounts {
		c.require(path.IsAbs(m.Target) && path.Clean(m.Target) != "/", "nothing can be mounted at %.80q", m.Target)
		c.require(m.Volume == "" || c.volumeNames[m.Volume], "there is no volume %.80q", m.Volume)
		c.require(m.Subpath == "" || filepath.IsLocal(m.Subpath), "%.80q is not within its volume", m.Subpath)
	}
	for _, h := range k.Hosts {
		c.name("host", h.Name, HostsName)
		c.require(h.IP.IsValid() && h.IP.Zone() == "", "the host %s has no address", h.Name)
	}
	for _, option := range k.DNSOptions {
		c.name("DNS option", option, DNSOption)
	}
	for _, d := range k.After {
		c.require(earlier[d.Guest], "it waits for %.80q, which does not come before it", d.Guest)
		oneOf(c, "condition", d.Until, Started, Healthy, Completed)
	}
}
