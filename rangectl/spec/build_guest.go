package spec

import (
	"cmp"
	"strings"

	"ranges/rangectl/plan"
)

// defaultResources is the size of a guest with no resources key.
var defaultResources = resources{CPUs: 1, MemoryMB: 1024, DiskGB: 10}

func (b *builder) guest(g *guest) plan.Guest {
	size := cmp.Or(g.Resources, &defaultResources)
	planned := plan.Guest{
		Name: g.name, Hostname: b.hostname(g), Role: g.role, Image: b.guestImage(g),
		CPUs: size.CPUs, MemoryMB: size.MemoryMB, DiskGB: size.DiskGB, Windows: g.isWindows(),
	}
	b.connect(g, &planned)
	if g.Opaque {
		ready := cmp.Or(g.Readiness, &readiness{})
		planned.Opaque = &plan.Opaque{ReadyPort: ready.TCP, TimeoutSeconds: ready.Timeout}
	}
	for _, step := range g.Provisioning {
		vars := map[string]string{}
		for name, value := range step.Vars {
			vars[name] = string(value)
		}
		planned.Recipes = append(planned.Recipes, plan.Recipe{Name: step.Recipe, Version: step.Version, Vars: vars})
	}
	if h := g.host; h != nil {
		planned.NestedVirtualization = h.NestedVirtualization
		planned.Hardware = b.hardware(h.Hardware)
		if d := h.Defense; d != nil {
			planned.Defense = map[string]bool{}
			for name, on := range map[string]*bool{"defender": d.Defender, "firewall": d.Firewall, "windows_update": d.WindowsUpdate} {
				if on != nil {
					planned.Defense[name] = *on
				}
			}
		}
		for _, a := range h.ScheduledActivity {
			planned.Activities = append(planned.Activities, plan.Activity{Script: a.path(), Schedule: a.Schedule, User: a.User})
		}
		for _, s := range h.Services {
			planned.Listeners = append(planned.Listeners, plan.Listener{Name: s.Name, Port: s.Port, Package: s.Package, Version: s.Version})
		}
	}
	return planned
}

func (b *builder) hostname(g *guest) string {
	const windowsLength = 15
	at, name := g.at.get("name"), g.name
	if g.host != nil && g.host.Hostname != "" {
		at, name = g.at.get("hostname"), g.host.Hostname
	}
	hostname := strings.Map(func(c rune) rune {
		if 'a' <= c && c <= 'z' || '0' <= c && c <= '9' {
			return c
		}
		return '-'
	}, name)
	if g.isWindows() {
		hostname = hostname[:min(len(hostname), windowsLength)]
	}
	hostname = strings.TrimRight(hostname, "-")
	switch {
	case hostname == "":
		b.report.errorf(at, "hostname-empty", "nothing of %s is left as a hostname", quote(name)).
			hint("only a-z and 0-9 are kept; capitals become hyphens too")
	case b.hostnames[hostname] != nil:
		reportTaken(b.report, at, "hostname-collision", hostname, b.hostnames[hostname])
	default:
		b.report.name(at, hostname, plan.Hostname)
		b.hostnames[hostname] = at
	}
	return hostname
}

func (b *builder) guestImage(g *guest) string {
	switch at := g.at.get("image"); {
	case at.kind != null:
		return b.image(at, g.image)
	case g.router != nil:
		return DefaultRouter
	default:
		return b.image(at, b.attackBox)
	}
}

// image refuses a name that no image can have, and keeps it out of the plan.
// The format allows any text here, so the file is still valid.
func (b *builder) image(at *node, name string) string {
	if plan.ImageName.Allows(name) {
		return name
	}
	b.plan.Refusals = append(b.plan.Refusals, plan.Refusal{
		Path: at.path(), Feature: "image name", Message: quote(name) + " is not " + plan.ImageName.Rule,
	})
	return ""
}

func (b *builder) hardware(h *hardware) *plan.Hardware {
	if h == nil {
		return nil
	}
	planned := &plan.Hardware{Firmware: h.Firmware, Machine: h.Machine, NICModel: h.NICModel, VGA: h.Video != "", TPM: h.TPM}
	for _, d := range h.Disks {
		extra := plan.Disk{SizeGB: d.SizeGB, Bus: d.Bus}
		if d.SizeGB == 0 {
			extra.Image = b.image(d.at.get("source"), d.Source)
		}
		planned.Disks = append(planned.Disks, extra)
	}
	return planned
}
