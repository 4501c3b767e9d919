package engine

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/containerd/containerd/v2/pkg/cap"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	agent "ranges/agent/api"
	"ranges/rangectl/plan"
)

// footholdAccount is who the agent is on the foothold.
const footholdAccount = "agent"

// guestSpec describes a guest. One that is no container is a whole machine: its root has every capability and every device.
func guestSpec(g *plan.Guest, image ocispec.ImageConfig) *specs.Spec {
	const period = 100_000
	safe := []string{"nosuid", "nodev"}
	all := cap.Known()
	spec := &specs.Spec{
		Version: specs.Version, Hostname: g.Hostname, Root: &specs.Root{Path: "rootfs"},
		Process: &specs.Process{
			Args: slices.Concat(image.Entrypoint, image.Cmd), Env: image.Env, Cwd: cmp.Or(image.WorkingDir, "/"),
			Capabilities: &specs.LinuxCapabilities{Bounding: all, Effective: all, Permitted: all},
		},
		Mounts: []specs.Mount{
			{Type: "proc", Destination: "/proc"},
			{Type: "sysfs", Destination: "/sys", Options: safe},
			{Type: "cgroup2", Destination: "/sys/fs/cgroup", Options: safe},
			{Type: "devtmpfs", Destination: "/dev", Options: []string{"nosuid"}},
			{Type: "devpts", Destination: "/dev/pts", Options: []string{"nosuid", "noexec", "ptmxmode=0666", "mode=0620", "gid=5"}},
			{Type: "tmpfs", Destination: "/dev/shm", Options: safe},
			{Type: "mqueue", Destination: "/dev/mqueue", Options: safe},
			{Type: "tmpfs", Destination: "/run", Options: append([]string{"mode=755"}, safe...)},
			{Type: "modules", Destination: "/lib/modules"},
		},
		Linux: &specs.Linux{
			Namespaces: []specs.LinuxNamespace{{Type: specs.PIDNamespace}, {Type: specs.MountNamespace}},
			Resources: &specs.LinuxResources{
				Memory: &specs.LinuxMemory{Limit: new(int64(g.MemoryMB) << 20)},
				CPU:    &specs.LinuxCPU{Quota: new(int64(g.CPUs) * period), Period: new(uint64(period))},
			},
		},
	}
	if g.Container != nil {
		containerSpec(spec, g, image)
	}
	return spec
}

// guestSetup is a guest's identity and its place in the network.
func guestSetup(p *plan.Plan, g *plan.Guest) *agent.Setup {
	setup := &agent.Setup{Login: true, Directory: g.WorkingDir}
	if g.Name == p.Foothold {
		setup.Account = footholdAccount
	}
	for _, nic := range g.Interfaces {
		configured := &agent.Interface{Mac: nic.MAC}
		if segment := p.Segment(nic.Network); !segment.DHCP || g.Role == plan.Router {
			configured.Address = netip.PrefixFrom(nic.IP, segment.CIDR.Bits()).String()
		}
		setup.Interfaces = append(setup.Interfaces, configured)
	}
	if g.Role == plan.Router {
		setup.Router = routerSetup(g.ACL)
	}
	for _, route := range g.Routes {
		setup.Routes = append(setup.Routes, &agent.Route{To: route.To.String(), Via: route.Via.String(), Metric: uint32(route.Metric)})
	}
	var resolvers strings.Builder
	for _, address := range g.Resolvers {
		fmt.Fprintln(&resolvers, "nameserver", address)
	}
	if len(g.Search) > 0 {
		fmt.Fprintln(&resolvers, "search", strings.Join(g.Search, " "))
	}
	setup.Files = []*agent.File{
		{Path: "/etc/hostname", Content: []byte(g.Hostname + "\n")},
		{Path: "/etc/hosts", Content: []byte("127.0.0.1\tlocalhost\n127.0.1.1\t" + g.Hostname + "\n::1\tlocalhost ip6-localhost ip6-loopback\n")},
		{Path: "/etc/resolv.conf", Content: []byte(resolvers.String())},
	}
	if g.Container != nil {
		containerSetup(setup, p, g)
	}
	return setup
}

// routerSetup spells an ACL out, with one rule for each source, destination and service.
func routerSetup(acl *plan.ACL) *agent.Router {
	router := &agent.Router{Filter: acl != nil}
	if acl == nil {
		return router
	}
	prefixes := func(e plan.Endpoint) (texts []string) {
		for _, prefix := range e.Prefixes {
			texts = append(texts, prefix.String())
		}
		if e.Interface != "" {
			return []string{""}
		}
		return texts
	}
	numbers := map[plan.Protocol]uint32{plan.TCP: unix.IPPROTO_TCP, plan.UDP: unix.IPPROTO_UDP, plan.ICMP: unix.IPPROTO_ICMP}
	for i, rule := range acl.Rules {
		for _, from := range prefixes(rule.From) {
			for _, to := range prefixes(rule.To) {
				for _, s := range rule.Services {
					router.Rules = append(router.Rules, &agent.Rule{
						FromInterface: rule.From.Interface, FromPrefix: from, ToInterface: rule.To.Interface, ToPrefix: to,
						Protocol: numbers[s.Protocol], FirstPort: uint32(s.FirstPort), LastPort: uint32(s.LastPort),
						Allow: rule.Action == plan.Allow, Comment: fmt.Sprintf("acl[%d]", i),
					})
				}
			}
		}
	}
	return router
}

// maxRouterRules keeps a router's set-up well within one message.
const maxRouterRules = 20_000

func aclSize(acl *plan.ACL) (rules int) {
	if acl != nil {
		for _, rule := range acl.Rules {
			rules += max(len(rule.From.Prefixes), 1) * max(len(rule.To.Prefixes), 1) * len(rule.Services)
		}
	}
	return rules
}
