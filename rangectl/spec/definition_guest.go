package spec

import (
	"net/netip"

	"ranges/rangectl/plan"
)

// machine holds the keys that mean the same on every kind of guest.
type machine struct {
	Resources    *resources `json:"resources" doc:"1 CPU, 1024 MiB of memory and 10 GiB of disk when left out."`
	VMM          string     `json:"vmm" jsonschema:"enum=qemu,enum=cloud-hypervisor" doc:"Accepted for compatibility. Every guest runs on QEMU."`
	Provisioning []recipe   `json:"provisioning" doc:"Recipes that set the guest up, once, when the range is built."`
}

// appliance holds the keys of a guest that may be sealed.
type appliance struct {
	Opaque    bool       `json:"opaque" jsonschema:"default=false" doc:"Boot the image untouched: no agent, no configuration, no commands."`
	Readiness *readiness `json:"readiness" or:"process" doc:"When an opaque guest is ready: once its VM runs, or once a port answers."`
}

type host struct {
	origin     `doc:"A target guest." reserved:"count,ip_start"`
	Name       string          `json:"name" jsonschema:"required" doc:"Unique among networks and guests."`
	OS         operatingSystem `json:"os" jsonschema:"required" doc:"What the image runs."`
	Image      string          `json:"image" jsonschema:"required" doc:"A catalog name, a local tag or an OCI reference."`
	Interfaces []nic           `json:"interfaces" jsonschema:"required,minItems=1" doc:"Its NICs: eth0, eth1 and so on."`
	Hostname   string          `json:"hostname" doc:"Its name for itself, if that is not name."`
	FQDN       string          `json:"fqdn" doc:"Its name in a domain. It creates no DNS record."`
	machine
	appliance
	NestedVirtualization bool      `json:"nested_virtualization" jsonschema:"default=false" doc:"The guest runs virtual machines of its own."`
	Hardware             *hardware `json:"hardware" doc:"The virtual machine's firmware and devices."`
	content
}

type router struct {
	origin     `doc:"A Linux guest that forwards between its networks."`
	Name       string           `json:"name" jsonschema:"required" doc:"Unique among networks and guests."`
	Interfaces []nic            `json:"interfaces" jsonschema:"required,minItems=2" doc:"Its NICs: eth0, eth1 and so on."`
	Image      string           `json:"image" doc:"A small built-in image when left out. Needed with provisioning or opaque."`
	OS         *operatingSystem `json:"os" doc:"What the image runs. It must be Linux."`
	Routes     []route          `json:"routes" doc:"Routes beyond its own subnets. None is derived."`
	ACL        []aclRule        `json:"acl" doc:"The first matching rule decides and the rest is dropped. With no rules, everything is forwarded."`
	Users      []user           `json:"users" doc:"Accounts that the guest has. Descriptive."`
	machine
	appliance
}

type attacker struct {
	origin     `doc:"The agent's foothold: either a box of its own, given by interfaces, or one of the hosts."`
	Entry      string `json:"entry" jsonschema:"required,enum=external,enum=assumed-breach,enum=operator" doc:"The scenario's premise. Descriptive."`
	Host       string `json:"host" doc:"The Linux host to start on. Excludes interfaces, image, resources, vmm and provisioning."`
	Name       string `json:"name" jsonschema:"default=attacker" doc:"The box's guest name."`
	Interfaces []nic  `json:"interfaces" doc:"The box's NICs."`
	Image      string `json:"image" doc:"The box's image; the catalog's attack box when left out. Needed with provisioning."`
	machine
	Egress *allowlist `json:"egress" or:"none,open" doc:"What the foothold may reach outside the range, whatever its networks allow. none when left out."`
}

func (a *attacker) check(r *report) {
	if !a.at.has("host") {
		if a.at.get("interfaces").isEmpty() {
			r.errorf(a.at, "attacker-no-foothold", "the attacker has nowhere to start").
				hint("give interfaces for a box of its own, or host to start on a host")
		}
		return
	}
	for _, n := range a.at.filled("interfaces", "image", "resources", "vmm", "provisioning") {
		r.errorf(n.atKey(), "attacker-foothold-conflict", "%s describes an attack box, but the attacker starts on a host", n.key).
			hint("remove either host or " + n.key)
	}
}

func (a *attacker) egress() plan.Egress {
	if a.Egress != nil {
		return plan.Egress{Allow: a.Egress.Allow}
	}
	return plan.Egress{Open: a.at.get("egress").text == "open"}
}

type nic struct {
	origin  `doc:"A guest's attachment to a network."`
	Network string     `json:"network" jsonschema:"required" doc:"The network's name."`
	IP      netip.Addr `json:"ip" doc:"Allocated when left out."`
	MAC     string     `json:"mac" doc:"Derived from the names of the range, guest and network when left out."`
}

type operatingSystem struct {
	origin  `doc:"A guest's operating system."`
	Type    string `json:"type" jsonschema:"required,enum=linux,enum=windows" doc:"The family."`
	Distro  string `json:"distro" doc:"Descriptive."`
	Version string `json:"version" doc:"Descriptive, except that Windows 11 needs secure boot and a TPM."`
}

type resources struct {
	origin   `doc:"The size of a guest."`
	CPUs     int `json:"cpus" jsonschema:"required,minimum=1" doc:"Virtual CPUs."`
	MemoryMB int `json:"memory_mb" jsonschema:"required,minimum=64" doc:"Memory in MiB."`
	DiskGB   int `json:"disk_gb" jsonschema:"minimum=1,default=10" doc:"Disk in GiB."`
}

func (res *resources) check(r *report) {
	r.limit(res.at.get("cpus"), "CPUs", res.CPUs, plan.MaxCPUs)
	r.limit(res.at.get("memory_mb"), "MiB of memory", res.MemoryMB, plan.MaxMemoryMB)
	r.limit(res.at.get("disk_gb"), "GiB of disk", res.DiskGB, plan.MaxDiskGB)
}

type route struct {
	origin `doc:"A static route."`
	To     netip.Prefix `json:"to" jsonschema:"required" doc:"The destination subnet."`
	Via    netip.Addr   `json:"via" jsonschema:"required" doc:"The next hop, in one of the router's subnets."`
}

type aclRule struct {
	origin `doc:"A rule on who may start a flow through the router. It has either allow or deny."`
	From   string         `json:"from" alias:"from_" jsonschema:"required" doc:"A network, a guest or a CIDR."`
	To     string         `json:"to" jsonschema:"required" doc:"A network, a guest or a CIDR."`
	Allow  []plan.Service `json:"allow" doc:"Services to forward, such as tcp/22, udp/5000-5010 or icmp."`
	Deny   []plan.Service `json:"deny" doc:"Services to drop."`
}

func (a *aclRule) check(r *report) {
	if a.at.has("allow") == a.at.has("deny") {
		r.errorf(a.at, "invalid-deny-rule", "a rule needs exactly one of allow and deny").
			hint("to do both, write a deny rule above an allow rule")
	}
}

type readiness struct {
	origin  `doc:"A port that shows an opaque guest to be ready."`
	TCP     int `json:"tcp" jsonschema:"required,minimum=1,maximum=65535" doc:"A port on its first address."`
	Timeout int `json:"timeout" jsonschema:"minimum=30,maximum=7200" doc:"Seconds to wait, if longer than usual."`
}

type hardware struct {
	origin   `doc:"A virtual machine's firmware and devices."`
	Firmware string `json:"firmware" jsonschema:"enum=bios,enum=uefi,enum=uefi-secure,default=bios" doc:"uefi-secure needs the q35 machine."`
	Machine  string `json:"machine" jsonschema:"enum=q35,enum=pc,default=q35" doc:"The chipset."`
	NICModel string `json:"nic_model" jsonschema:"enum=virtio,enum=e1000,default=virtio" doc:"The model of every NIC."`
	Video    string `json:"video" jsonschema:"enum=vga" doc:"A display adapter."`
	TPM      bool   `json:"tpm" jsonschema:"default=false" doc:"A TPM 2.0 that is blank at each boot."`
	Disks    []disk `json:"disks" doc:"Extra disks: up to 14 on virtio and 4 on ide."`
}

type disk struct {
	origin `doc:"An extra disk. It has either size_gb or source."`
	SizeGB int    `json:"size_gb" jsonschema:"minimum=1" doc:"The size of a blank disk, in GiB."`
	Source string `json:"source" doc:"The image to copy."`
	Bus    string `json:"bus" jsonschema:"enum=virtio,enum=ide,default=virtio" doc:"ide needs the pc machine."`
}

func (d *disk) check(r *report) {
	if d.at.has("size_gb") == d.at.has("source") {
		r.errorf(d.at, "invalid-type", "a disk needs exactly one of size_gb and source").
			hint("size_gb makes a blank disk; source copies an image")
	}
	r.limit(d.at.get("size_gb"), "GiB of disk", d.SizeGB, plan.MaxDiskGB)
}
