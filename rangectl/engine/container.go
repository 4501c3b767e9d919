package engine

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/opencontainers/runtime-spec/specs-go"

	agent "ranges/agent/api"
	"ranges/rangectl/plan"
)

func arguments(c *plan.Container, image ocispec.ImageConfig) []string {
	entrypoint, command := c.Entrypoint, c.Command
	if len(entrypoint) == 0 && len(command) == 0 {
		command = image.Cmd
	}
	if entrypoint == nil {
		entrypoint = image.Entrypoint
	}
	if slices.Equal(entrypoint, []string{""}) {
		entrypoint = nil
	}
	return slices.Concat(entrypoint, command)
}

// containerSpec narrows the spec of a whole machine to what Docker gives a container.
func containerSpec(spec *specs.Spec, g *plan.Guest, image ocispec.ImageConfig) {
	c, process := g.Container, spec.Process
	process.Args, process.Cwd = arguments(c, image), path.Join("/", cmp.Or(g.WorkingDir, image.WorkingDir))
	process.User.Username, process.NoNewPrivileges = cmp.Or(c.User, image.User, "0"), c.NoNewPrivileges
	process.Env = append([]string{"HOSTNAME=" + g.Hostname}, image.Env...)
	for _, variable := range c.Env {
		if strings.Contains(variable, "=") {
			process.Env = append(process.Env, variable)
		} else {
			process.Env = slices.DeleteFunc(process.Env, func(other string) bool { return strings.HasPrefix(other, variable+"=") })
		}
	}
	for _, limit := range c.Ulimits {
		process.Rlimits = append(process.Rlimits, specs.POSIXRlimit{Type: "RLIMIT_" + strings.ToUpper(limit.Name), Soft: uint64(limit.Soft), Hard: uint64(limit.Hard)})
	}
	if c.Processes > 0 {
		spec.Linux.Resources.Pids = &specs.LinuxPids{Limit: &c.Processes}
	}
	spec.Root.Readonly = c.ReadOnly
	spec.Linux.Sysctl = map[string]string{
		"net.ipv4.ip_unprivileged_port_start": "0", "net.ipv4.ping_group_range": "0 2147483647", "net.ipv4.ip_forward": "1",
		// A container may map far more than its limit, since its machine is larger.
		"vm.overcommit_memory": "1",
	}
	maps.Copy(spec.Linux.Sysctl, c.Sysctls)

	safe := []string{"nosuid", "nodev", "noexec"}
	system, dev := append([]string{"ro"}, safe...), specs.Mount{Type: "tmpfs", Destination: "/dev", Options: []string{"nosuid", "mode=755", "size=65536k"}}
	if c.Privileged {
		system, dev = safe, specs.Mount{Type: "devtmpfs", Destination: "/dev", Options: []string{"nosuid"}}
	}
	spec.Mounts = []specs.Mount{
		{Type: "proc", Destination: "/proc"},
		{Type: "sysfs", Destination: "/sys", Options: system},
		{Type: "cgroup2", Destination: "/sys/fs/cgroup", Options: system},
		dev,
		{Type: "devpts", Destination: "/dev/pts", Options: []string{"nosuid", "noexec", "ptmxmode=0666", "mode=0620", "gid=5"}},
		{Type: "tmpfs", Destination: "/dev/shm", Options: append(safe, fmt.Sprint("size=", c.ShmBytes))},
		{Type: "mqueue", Destination: "/dev/mqueue", Options: safe},
	}
	if c.Privileged {
		return
	}
	process.Capabilities = &specs.LinuxCapabilities{Bounding: c.Capabilities, Effective: c.Capabilities, Permitted: c.Capabilities}
	if !c.NoSeccomp {
		// The filter cannot see the flags of clone3. With this, a user namespace takes CAP_SYS_ADMIN, as under Docker.
		spec.Linux.Sysctl["kernel.unprivileged_userns_clone"] = "0"
	}
	if !c.NoMasks {
		spec.Linux.ReadonlyPaths = []string{"/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"}
		spec.Linux.MaskedPaths = []string{"/proc/acpi", "/proc/interrupts", "/proc/kcore", "/proc/keys", "/proc/timer_list", "/sys/firmware"}
	}
}

// containerSetup turns the set-up of a whole machine into a container's.
func containerSetup(setup *agent.Setup, p *plan.Plan, g *plan.Guest) {
	c := g.Container
	setup.Login, setup.Account, setup.Directory = false, "", ""
	setup.Container = &agent.Container{
		Init: c.Init, Terminal: c.TTY, Stdin: c.Stdin, Groups: c.Groups, Millicpus: uint32(c.Millicpus),
		AllDevices: c.Privileged, Devices: c.Devices, Seccomp: !c.Privileged && !c.NoSeccomp, Resolver: resolver(p, g),
	}
	if c.Restart != nil {
		setup.Container.Restart = &agent.Restart{Always: c.Restart.Always, Limit: c.Restart.Limit}
	}
	shares := p.Shares()
	for i, position := range plan.Links(shares, g.Name) {
		guests := shares[position].Guests
		setup.Container.Shares = append(setup.Container.Shares, &agent.Share{
			Folder: shareFolder(position), Nic: uint32(len(g.Interfaces) + i), Place: uint32(slices.Index(guests, g.Name)), Guests: uint32(len(guests)),
		})
	}
	// What lies within another mount comes after it.
	for _, m := range slices.SortedFunc(slices.Values(c.Mounts), func(a, b plan.Mount) int { return strings.Compare(path.Clean(a.Target), path.Clean(b.Target)) }) {
		a := &agent.Attachment{Target: m.Target, Subpath: m.Subpath, ReadOnly: m.ReadOnly, Seed: m.Seed, Options: m.Options}
		if m.Volume != "" {
			a.Volume, _ = volumeFolder(shares, m.Volume)
		}
		setup.Container.Attachments = append(setup.Container.Attachments, a)
	}
	setup.Files = []*agent.File{
		{Path: "/.dockerenv"}, {Path: "/etc/hostname", Content: []byte(g.Hostname + "\n")},
		{Path: "/etc/hosts", Content: hostsFile(g)}, {Path: "/etc/resolv.conf", Content: resolverFile(g)},
	}
}

func shareFolder(position int) string { return fmt.Sprint("shares/", position) }

// volumeFolder returns where guests have a volume and, if it is shared, which of them keeps it.
func volumeFolder(shares []plan.Share, volume string) (folder, keeper string) {
	if i := slices.IndexFunc(shares, func(s plan.Share) bool { return slices.Contains(s.Volumes, volume) }); i >= 0 {
		return shareFolder(i) + "/" + volume, shares[i].Guests[0]
	}
	return "volumes/" + volume, ""
}

// resolver knows the names on all of a container's networks. Of a name on several, the first network's counts.
func resolver(p *plan.Plan, g *plan.Guest) *agent.Resolver {
	if len(g.Interfaces) == 0 {
		return nil
	}
	r, network := &agent.Resolver{}, map[string]string{}
	for _, address := range g.Resolvers {
		r.Upstreams = append(r.Upstreams, address.String())
	}
	for _, nic := range g.Interfaces {
		for _, record := range cmp.Or(p.Segment(nic.Network).DNS, &plan.DNS{}).Records {
			if network[record.Name] = cmp.Or(network[record.Name], nic.Network); network[record.Name] == nic.Network {
				r.Names = append(r.Names, &agent.Name{Name: record.Name, Address: record.IP.String()})
			}
		}
	}
	return r
}

func hostsFile(g *plan.Guest) []byte {
	text := []byte("127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n" +
		"fe00::0\tip6-localnet\nff00::0\tip6-mcastprefix\nff02::1\tip6-allnodes\nff02::2\tip6-allrouters\n")
	for _, h := range g.Container.Hosts {
		text = fmt.Appendf(text, "%s\t%s\n", h.IP, h.Name)
	}
	for _, nic := range g.Interfaces {
		text = fmt.Appendf(text, "%s\t%s\n", nic.IP, g.Hostname)
	}
	return text
}

func resolverFile(g *plan.Guest) []byte {
	text := []byte("nameserver " + agent.ResolverAddress + "\n")
	if len(g.Search) > 0 {
		text = fmt.Appendln(text, "search", strings.Join(g.Search, " "))
	}
	return fmt.Appendln(text, "options", strings.Join(append([]string{"ndots:0"}, g.Container.DNSOptions...), " "))
}
