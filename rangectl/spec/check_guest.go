package spec

import (
	"fmt"
	"maps"
	"slices"

	"ranges/rangectl/plan"
)

// onAny reports whether one of the guest's networks meets a condition.
func (t *topology) onAny(g *guest, meets func(*network) bool) bool {
	return slices.ContainsFunc(g.nics, func(n nic) bool {
		network := t.networks[n.Network]
		return network != nil && meets(network)
	})
}

// checkFoothold also finds it.
func (t *topology) checkFoothold(r *report) {
	a := &t.Attacker
	t.foothold = t.guests[len(t.guests)-1]
	if a.at.has("host") {
		t.foothold = t.hostNamed(r, a.at.get("host"), "undeclared-attacker-host")
	}
	if t.foothold == nil {
		return
	}
	if t.foothold.Opaque {
		r.errorf(a.at.get("host"), "opaque-foothold-not-supported", "%s is opaque, so no command can run in it", quote(a.Host)).
			hint("start on another host, or give the attacker a box of its own")
	}
	// An interface on an unknown network has been reported, and might be the one that leads out.
	enclosed := !slices.ContainsFunc(t.foothold.nics, func(n nic) bool {
		network := t.networks[n.Network]
		return network == nil || network.Mode != plan.Isolated
	})
	if enclosed && (a.Egress != nil || a.egress().Open) {
		r.errorf(a.at.get("egress"), "attacker-egress-requires-nat", "all the foothold's networks are isolated").
			hint("attach it to a network with mode: nat, or set egress: none")
	}
}

func (t *topology) checkGuest(r *report, g *guest) {
	if g.VMM == "cloud-hypervisor" {
		r.warnf(g.at.get("vmm"), "vmm-ignored", "this guest will run on QEMU, as all do, and not on cloud-hypervisor").
			hint("remove vmm")
	}
	if g.isWindows() && t.onAny(g, func(n *network) bool { return n.DHCP }) {
		r.warnf(g.at.get("interfaces"), "windows-dhcp-static", "a Windows guest is configured statically, even on a DHCP network").
			hint("it gets the same address either way")
	}
	for _, step := range g.Provisioning {
		r.name(step.at.get("recipe"), step.Recipe, plan.RecipeName)
		for _, input := range step.at.get("vars").children {
			r.name(input.atKey(), input.key, plan.InputName)
		}
	}
	if g.Opaque {
		checkOpaque(r, g)
	} else if g.at.has("readiness") {
		r.errorf(g.at.get("readiness"), "readiness-requires-opaque", "only an opaque guest has readiness").
			hint("remove it, or set opaque: true")
	}
	if g.router != nil {
		t.checkRouter(r, g)
	}
	if g.host != nil {
		warnDotLocal(r, g.at.get("fqdn"))
		checkServices(r, g.host)
		checkHardware(r, g.host.Hardware)
	}
}

func checkOpaque(r *report, g *guest) {
	for _, at := range g.at.filled("provisioning", "routes", "acl", "services", "vulnerabilities",
		"misconfigurations", "data", "defense", "roles", "scheduled_activity") {
		r.errorf(at, "opaque-content-not-supported", "nothing can be put into an opaque guest").
			hint("remove " + at.key + ", and build it into the image")
	}
	requireAddresses(r, g, "opaque-ip-required", "an opaque guest is not told its address")
	if !g.at.has("image") {
		r.errorf(g.at.get("image"), "opaque-image-required", "an opaque router has no default image").hint("name the appliance's image")
	}
	if g.isWindows() {
		r.errorf(g.at.get("opaque"), "opaque-windows-not-supported", "a Windows guest cannot be opaque").hint("remove opaque")
	}
}

func requireAddresses(r *report, g *guest, code, reason string) {
	for _, n := range g.nics {
		if !n.at.has("ip") {
			r.errorf(n.at.get("ip"), code, "the interface needs an ip: %s", reason).hint("state the address that the guest uses")
		}
	}
}

func checkServices(r *report, h *host) {
	services := map[string]*node{}
	for _, s := range h.Services {
		if first := services[s.Name]; first != nil {
			reportTaken(r, s.at.get("name"), "duplicate-service-name", s.Name, first)
			continue
		}
		services[s.Name] = s.at
	}
	for _, v := range h.Vulnerabilities {
		if v.at.has("service") && services[v.Service] == nil {
			r.errorf(v.at.get("service"), "vulnerability-undeclared-service", "the host has no service %s", quote(v.Service)).
				hint(r.suggest(v.Service, maps.Keys(services)))
		}
	}
}

var disksPerBus = map[string]int{"virtio": 14, "ide": 4}

func checkHardware(r *report, h *hardware) {
	if h == nil {
		return
	}
	if h.Firmware == "uefi-secure" && h.Machine != "q35" {
		r.errorf(h.at.get("firmware"), "hardware-secure-requires-q35", "the pc machine has no secure boot").hint("set machine: q35")
	}
	used := map[string]int{}
	for _, d := range h.Disks {
		if d.Bus == "ide" && h.Machine != "pc" {
			r.errorf(d.at.get("bus"), "hardware-ide-requires-pc", "the q35 machine has no IDE bus").hint("set machine: pc")
		}
		if used[d.Bus]++; used[d.Bus] == disksPerBus[d.Bus]+1 {
			r.errorf(d.at, "hardware-disks-exceeded", "there are too many disks on the %s bus", d.Bus).
				hint(fmt.Sprintf("the limit is %d", disksPerBus[d.Bus]))
		}
	}
}

func (t *topology) checkTelemetry(r *report) {
	if t.Defense == nil {
		return
	}
	const code = "telemetry-undeclared-guest"
	for _, flow := range t.Defense.Telemetry {
		if t.named[flow.Source] == nil {
			r.errorf(flow.at.get("source"), code, "there is no guest %s", quote(flow.Source)).hint(t.suggestGuest(r, flow.Source))
		}
		if t.named[flow.Sink] == nil {
			r.warnf(flow.at.get("sink"), code, "there is no guest %s", quote(flow.Sink)).hint(t.suggestGuest(r, flow.Sink))
		}
	}
}

func (t *topology) checkDomains(r *report) {
	if t.ActiveDirectory == nil {
		return
	}
	names := map[string]bool{}
	for _, d := range t.ActiveDirectory.Domains {
		names[d.Name] = true
	}
	for _, d := range t.ActiveDirectory.Domains {
		t.hostNamed(r, d.at.get("dc"), "ad-undeclared-dc")
		if d.at.has("parent") && !names[d.Parent] {
			r.errorf(d.at.get("parent"), "ad-undeclared-parent", "there is no domain %s", quote(d.Parent)).
				hint(r.suggest(d.Parent, maps.Keys(names)))
		}
	}
}

// checkBootable reports, at the planning stage, the guests that no machine could be made for.
func (t *topology) checkBootable(r *report, g *guest) {
	if len(g.Provisioning) > 0 && !g.at.has("image") {
		r.errorf(g.at.get("image"), string(g.role)+"-image-required", "provisioning needs an explicit image").
			hint("name the image that the recipes were written for")
	}
	switch {
	case !g.isWindows():
	case g.router != nil:
		r.errorf(g.os.at.get("type"), "windows-render-not-supported", "a router must run Linux").hint("set type: linux")
	default:
		t.checkWindowsHost(r, g)
	}
}

func (t *topology) checkWindowsHost(r *report, g *guest) {
	if g == t.foothold {
		r.errorf(t.Attacker.at.get("host"), "windows-foothold-not-supported", "the agent cannot start on a Windows host").
			hint("start on a Linux host, or give the attacker a box of its own")
	}
	if g.at.filled("provisioning", "services", "vulnerabilities", "scheduled_activity") != nil {
		requireAddresses(r, g, "windows-ip-required", "a Windows host with content keeps the address that it was built with")
	}
	h, at := g.host.Hardware, g.at.get("hardware")
	if g.os.Version == "11" && (h == nil || h.Firmware != "uefi-secure" || !h.TPM) {
		r.errorf(at, "windows11-hardware-required", "Windows 11 needs secure boot and a TPM").
			hint("set hardware: { firmware: uefi-secure, tpm: true }")
	}
	if h != nil && (h.Machine != "q35" || h.NICModel != "virtio" || h.Video != "" || len(h.Disks) > 0) {
		r.errorf(at, "hardware-windows-not-supported", "a Windows host can choose only its firmware and a TPM").
			hint("remove machine, nic_model, video and disks")
	}
}
