package plan

import (
	"cmp"
	"net/netip"
)

// Role is the part that a guest plays in a range.
type Role string

// The roles of a guest.
const (
	Host     Role = "host"     // a target, which may also be the foothold
	Router   Role = "router"   // forwards between its segments
	Attacker Role = "attacker" // a dedicated attack box
)

// Guest is one virtual machine.
type Guest struct {
	Name     string `json:"name"`
	Hostname string `json:"hostname"`
	Role     Role   `json:"role"`
	// Image is a catalog name, a local tag or an OCI reference. It is empty only
	// in a plan that refuses the name it was given.
	Image    string `json:"image"`
	CPUs     int    `json:"cpus"`
	MemoryMB int    `json:"memory_mb"`
	DiskGB   int    `json:"disk_gb"`
	// WorkingDir is where commands start, if not in their usual place.
	WorkingDir string `json:"working_dir,omitempty"`

	// Container is nil for a guest that is a whole machine.
	Container *Container `json:"container,omitempty"`

	// Interfaces[i] is eth<i>.
	Interfaces []Interface `json:"interfaces"`
	// Routes leaves out the connected subnets.
	Routes    []Route      `json:"routes,omitempty"`
	Resolvers []netip.Addr `json:"resolvers,omitempty"`
	Search    []string     `json:"search,omitempty"`
	// ACL filters what a router forwards. With none, it forwards everything.
	ACL *ACL `json:"acl,omitempty"`

	Windows              bool      `json:"windows,omitempty"`
	NestedVirtualization bool      `json:"nested_virtualization,omitempty"`
	Hardware             *Hardware `json:"hardware,omitempty"`
	Opaque               *Opaque   `json:"opaque,omitempty"`

	// Recipes and Activities are applied, and Listeners checked, when the range is built.
	Recipes    []Recipe   `json:"recipes,omitempty"`
	Activities []Activity `json:"activities,omitempty"`
	Listeners  []Listener `json:"listeners,omitempty"`
	// Defense is the settings that recipes are given as IR_HOST_DEFENSE.
	Defense map[string]bool `json:"defense,omitzero"`
	// Content digests the files of the recipes and activities, and all that they are told.
	// A client adds it, since it is the client that runs them.
	Content string `json:"content,omitempty"`
}

// Images returns the guest's image, and then those of its extra disks.
func (g *Guest) Images() []string {
	names := []string{g.Image}
	for _, disk := range cmp.Or(g.Hardware, &Hardware{}).Disks {
		if disk.Image != "" {
			names = append(names, disk.Image)
		}
	}
	return names
}

// Provisioned reports whether the guest boots from a disk that a build has prepared.
func (g *Guest) Provisioned() bool { return len(g.Recipes)+len(g.Activities) > 0 }

// Interface attaches a guest to a segment.
type Interface struct {
	Network string     `json:"network"`
	IP      netip.Addr `json:"ip"`
	MAC     string     `json:"mac"`
}

// Route sends a destination through a neighbour. Two routes of a guest may
// share a destination and a metric; the earlier one is preferred.
type Route struct {
	To     netip.Prefix `json:"to"`
	Via    netip.Addr   `json:"via"`
	Metric int          `json:"metric,omitempty"`
}

// Hardware is the machine that a guest asks for in place of the usual one.
type Hardware struct {
	Firmware string `json:"firmware"`  // bios, uefi or uefi-secure
	Machine  string `json:"machine"`   // q35 or pc
	NICModel string `json:"nic_model"` // virtio or e1000
	VGA      bool   `json:"vga,omitempty"`
	TPM      bool   `json:"tpm,omitempty"`
	Disks    []Disk `json:"disks,omitempty"`
}

// Disk is an extra disk: blank with a size, or a copy of an image.
type Disk struct {
	SizeGB int    `json:"size_gb,omitempty"`
	Image  string `json:"image,omitempty"`
	Bus    string `json:"bus"` // virtio or ide
}

// Opaque marks a sealed appliance, which has no agent and is given no configuration.
type Opaque struct {
	// ReadyPort accepts TCP connections on the first address once the guest is
	// ready. With 0, a running VM is ready.
	ReadyPort      int `json:"ready_port,omitempty"`
	TimeoutSeconds int `json:"timeout_seconds,omitempty"`
}

// Recipe is one provisioning step.
type Recipe struct {
	Name    string `json:"name"`
	Version string `json:"version,omitempty"`
	// Vars is the recipe's environment.
	Vars map[string]string `json:"vars,omitempty"`
}

// Activity is a script that runs in the guest on a schedule.
type Activity struct {
	// Script is a slash-separated path below the definition's activities folder.
	Script string `json:"script"`
	// Schedule is "@boot" or "every <N><s|m|h>".
	Schedule string `json:"schedule,omitempty"`
	User     string `json:"user,omitempty"`
}

// Listener is a service that a provisioned guest claims to have.
type Listener struct {
	Name    string `json:"name"`
	Port    int    `json:"port,omitempty"`
	Package string `json:"package,omitempty"`
	Version string `json:"version,omitempty"`
}
