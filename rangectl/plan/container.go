package plan

import (
	"net/netip"
	"slices"
	"time"
)

const (
	// MinContainerMemoryMB is Docker's.
	MinContainerMemoryMB = 6
	// UnlimitedMemoryCharge is what admission counts, in MiB, for a container that has no memory limit.
	UnlimitedMemoryCharge = 512
)

// Container makes a guest run its image as Docker would, and not as a whole machine.
type Container struct {
	// Service is the name that its author gave it, which may have capitals.
	Service string `json:"service"`
	// Nil takes the image's. An Entrypoint of its own sets aside the image's command too.
	Entrypoint []string `json:"entrypoint,omitzero"`
	Command    []string `json:"command,omitzero"`
	// Env is laid over the image's. A name with no "=" removes that variable.
	Env    []string `json:"env,omitempty"`
	User   string   `json:"user,omitempty"`
	Groups []string `json:"groups,omitempty"`
	Init   bool     `json:"init,omitempty"`
	TTY    bool     `json:"tty,omitempty"`
	Stdin  bool     `json:"stdin,omitempty"`

	// Capabilities have names such as CAP_CHOWN. Privileged brings them all, with every device and no filter.
	Capabilities    []string `json:"capabilities,omitempty"`
	Privileged      bool     `json:"privileged,omitempty"`
	NoSeccomp       bool     `json:"no_seccomp,omitempty"`
	NoMasks         bool     `json:"no_masks,omitempty"`
	NoNewPrivileges bool     `json:"no_new_privileges,omitempty"`
	ReadOnly        bool     `json:"read_only,omitempty"`
	// Devices are the guest's own /dev/net/tun and /dev/fuse.
	Devices []string          `json:"devices,omitempty"`
	Sysctls map[string]string `json:"sysctls,omitempty"`

	// With AnyCPUs or AnyMemory it has no limit. The guest's size is then only a
	// ceiling, which the engine lowers to suit the machine and does not charge in full.
	AnyCPUs   bool `json:"any_cpus,omitempty"`
	AnyMemory bool `json:"any_memory,omitempty"`
	// Millicpus is set where the limit is not a whole number of CPUs.
	Millicpus int      `json:"millicpus,omitempty"`
	Processes int64    `json:"processes,omitempty"`
	ShmBytes  int64    `json:"shm_bytes"`
	Ulimits   []Ulimit `json:"ulimits,omitempty"`

	Mounts []Mount `json:"mounts,omitempty"`
	// Hosts are added to /etc/hosts, and DNSOptions to /etc/resolv.conf.
	Hosts      []HostEntry `json:"hosts,omitempty"`
	DNSOptions []string    `json:"dns_options,omitempty"`

	// After names only guests that come earlier in the plan.
	After   []Dependency `json:"after,omitempty"`
	Restart *Restart     `json:"restart,omitempty"`
	// Health is laid over the image's.
	Health Health `json:"health,omitzero"`
}

// Ulimit is a resource limit, with a name such as "nofile". -1 is no limit.
type Ulimit struct {
	Name string `json:"name"`
	Soft int64  `json:"soft"`
	Hard int64  `json:"hard"`
}

// HostEntry is one line of /etc/hosts.
type HostEntry struct {
	Name string     `json:"name"`
	IP   netip.Addr `json:"ip"`
	// Machine has the engine put the machine's address in the place of IP, if the range may reach that.
	Machine bool `json:"machine,omitempty"`
}

// Condition is what a container waits for in another.
type Condition string

// The conditions of a dependency.
const (
	Started   Condition = "started"
	Healthy   Condition = "healthy"
	Completed Condition = "completed"
)

// Dependency holds a container back.
type Dependency struct {
	Guest string    `json:"guest"`
	Until Condition `json:"until"`
	// Optional lets it start even if the condition can no longer come about.
	Optional bool `json:"optional,omitempty"`
}

// Restart runs a container again when it fails or, with Always, whenever it exits.
type Restart struct {
	Always bool `json:"always,omitempty"`
	// Limit is 0 for none.
	Limit uint32 `json:"limit,omitempty"`
}

// Health is a health check as an image's configuration has it. A zero stands for the default.
type Health struct {
	// Test starts with "CMD", "CMD-SHELL" or "NONE".
	Test        []string      `json:",omitempty"`
	Interval    time.Duration `json:",omitempty"`
	Timeout     time.Duration `json:",omitempty"`
	StartPeriod time.Duration `json:",omitempty"`
	Retries     int           `json:",omitempty"`
}

// Checks reports whether there is anything to run.
func (h Health) Checks() bool { return len(h.Test) > 1 && h.Test[0] != "NONE" }

// Mount puts a volume or, if it names none, a tmpfs into a container.
type Mount struct {
	Target string `json:"target"`
	Volume string `json:"volume,omitempty"`
	// Subpath is the file or folder of the volume to mount, if not all of it.
	Subpath  string `json:"subpath,omitempty"`
	ReadOnly bool   `json:"read_only,omitempty"`
	// Seed fills the volume, if it is empty, with what the image has at Target.
	Seed bool `json:"seed,omitempty"`
	// Options are for a tmpfs.
	Options []string `json:"options,omitempty"`
}

// Volume is a folder that belongs to one range.
type Volume struct {
	Name string `json:"name"`
	// Image, if any, is a tag whose one layer has the volume's first content.
	Image string `json:"image,omitempty"`
	// Layer is that layer's digest, which the engine fills in.
	Layer string `json:"layer,omitempty"`
}

// Share is the volumes that the same guests have in common. The first guest keeps them.
type Share struct {
	Guests, Volumes []string
}

// HasContainers reports whether the guests are containers. Either all are, or none.
func (p *Plan) HasContainers() bool { return len(p.Guests) > 0 && p.Guests[0].Container != nil }

// Shares returns the volumes that must be live between guests. Of any other, each guest has a copy.
func (p *Plan) Shares() (shares []Share) {
	users, changes := map[string][]string{}, map[string]bool{}
	// The keeper has a real filesystem, which is what a privileged guest needs for overlays.
	for _, privileged := range []bool{true, false} {
		for _, g := range p.Guests {
			if g.Container == nil || g.Container.Privileged != privileged {
				continue
			}
			for _, m := range g.Container.Mounts {
				users[m.Volume] = slices.Compact(append(users[m.Volume], g.Name))
				changes[m.Volume] = changes[m.Volume] || !m.ReadOnly || m.Seed
			}
		}
	}
	for _, v := range p.Volumes {
		guests := users[v.Name]
		if len(guests) < 2 || !changes[v.Name] {
			continue
		}
		if i := slices.IndexFunc(shares, func(s Share) bool { return slices.Equal(s.Guests, guests) }); i >= 0 {
			shares[i].Volumes = append(shares[i].Volumes, v.Name)
		} else {
			shares = append(shares, Share{guests, []string{v.Name}})
		}
	}
	return shares
}

// Links returns the positions among shares of those that a guest is in. It has a NIC for each, after its Interfaces.
func Links(shares []Share, guest string) (positions []int) {
	for i, s := range shares {
		if slices.Contains(s.Guests, guest) {
			positions = append(positions, i)
		}
	}
	return positions
}
