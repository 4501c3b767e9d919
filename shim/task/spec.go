package task

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/containerd/containerd/v2/pkg/cap"
	"github.com/containerd/errdefs"
	"github.com/opencontainers/runtime-spec/specs-go"

	agent "ranges/agent/api"
	"ranges/shim/api"
	"ranges/shim/share"
	"ranges/shim/vm"
)

// What a task gets when its spec sets no limit.
const (
	defaultMemoryMB = 1024
	defaultDiskGB   = 10
)

// filesystems are what a guest can mount with nothing from the machine.
var filesystems = []string{"proc", "sysfs", "tmpfs", "devtmpfs", "devpts", "mqueue", "cgroup", "cgroup2", "modules"}

// rlimits are in the order of their numbers.
var rlimits = strings.Fields("CPU FSIZE DATA STACK CORE RSS NPROC NOFILE MEMLOCK AS LOCKS SIGPENDING MSGQUEUE NICE RTPRIO RTTIME")

// guestSpec is an OCI spec in the terms of a VM.
type guestSpec struct {
	shape    vm.Shape
	workload *agent.Workload
	process  *specs.Process
	// network is the path of the namespace that holds the taps.
	network     string
	accelerator string
	// root is the spec's own root folder, for a task that is given no mounts.
	root string
	// binds are by their position among the mounts.
	binds map[int]share.Source
	hooks hooks
}

func translate(spec *specs.Spec, options *api.Options, id, bundle string) (*guestSpec, error) {
	if spec.Process == nil || spec.Linux == nil || spec.Root == nil {
		return nil, fmt.Errorf("the spec needs a process, a root and a linux section: %w", errdefs.ErrInvalidArgument)
	}
	g := &guestSpec{process: spec.Process, root: spec.Root.Path, accelerator: spec.Annotations[api.AcceleratorAnnotation]}
	w := &agent.Workload{
		Hostname: spec.Hostname, MaskedPaths: spec.Linux.MaskedPaths, ReadonlyPaths: spec.Linux.ReadonlyPaths,
		ReadonlyRoot: spec.Root.Readonly, Sysctls: spec.Linux.Sysctl, Env: spec.Process.Env, Directory: spec.Process.Cwd,
		Capabilities: capabilities(spec.Process), NoNewPrivileges: spec.Process.NoNewPrivileges, Setup: options.GetSetup(),
	}
	g.workload, g.binds, g.hooks = w, map[int]share.Source{}, hooksOf(spec, id, bundle)
	refused := slices.Concat(refusedOfProcess(spec.Process), refusedOfSpec(spec), g.setNamespaces(spec.Linux))
	for i, m := range spec.Mounts {
		if isBind(m) {
			m.Type, refused = "bind", append(refused, g.addBind(i, m, bundle)...)
		} else if !slices.Contains(filesystems, m.Type) {
			refused = append(refused, fmt.Sprintf("the %s mount at %s", m.Type, m.Destination))
		}
		w.Mounts = append(w.Mounts, &agent.Mount{Type: m.Type, Destination: m.Destination, Options: m.Options})
	}
	for _, limit := range spec.Process.Rlimits {
		resource := slices.Index(rlimits, strings.TrimPrefix(limit.Type, "RLIMIT_"))
		if resource < 0 {
			refused = append(refused, "the limit "+limit.Type)
		}
		w.Rlimits = append(w.Rlimits, &agent.Rlimit{Resource: uint32(resource), Soft: limit.Soft, Hard: limit.Hard})
	}
	g.setSize(cmp.Or(spec.Linux.Resources, &specs.LinuxResources{}))
	if g.shape.NICs = len(options.GetTaps()); g.shape.NICs > api.MaxNICs || g.shape.CPUs > api.MaxCPUs {
		refused = append(refused, fmt.Sprintf("more than %d interfaces or %d CPUs", api.MaxNICs, api.MaxCPUs))
	}
	if len(refused) > 0 {
		return nil, unsupported(strings.Join(refused, ", "))
	}
	return g, nil
}

func (g *guestSpec) setSize(resources *specs.LinuxResources) {
	memoryMB := defaultMemoryMB
	if memory := resources.Memory; memory != nil && memory.Limit != nil && *memory.Limit > 0 {
		memoryMB = int((*memory.Limit-1)>>20 + 1)
	}
	g.shape = vm.Shape{CPUs: 1, MemoryMB: api.MachineMemoryMB(memoryMB)}
	if cpu := resources.CPU; cpu != nil && cpu.Quota != nil && *cpu.Quota > 0 && cpu.Period != nil && *cpu.Period > 0 {
		g.shape.CPUs = int((uint64(*cpu.Quota)-1) / *cpu.Period + 1)
	}
	// By default a fork bomb runs out of processes before the guest runs out of memory.
	g.workload.MemoryBytes, g.workload.MaxProcesses = int64(memoryMB)<<20, min(max(int64(memoryMB)*2, 256), 16384)
	if pids := resources.Pids; pids != nil && pids.Limit != nil && *pids.Limit > 0 {
		g.workload.MaxProcesses = *pids.Limit
	}
}

func (g *guestSpec) setNamespaces(linux *specs.Linux) (refused []string) {
	for _, kind := range []specs.LinuxNamespaceType{specs.PIDNamespace, specs.MountNamespace, specs.NetworkNamespace} {
		if !slices.ContainsFunc(linux.Namespaces, func(ns specs.LinuxNamespace) bool { return ns.Type == kind }) {
			refused = append(refused, fmt.Sprintf("sharing the machine's %s namespace", kind))
		}
	}
	for _, ns := range linux.Namespaces {
		switch {
		case ns.Type == specs.NetworkNamespace:
			g.network = ns.Path
		case ns.Path != "":
			refused = append(refused, fmt.Sprintf("joining the %s namespace %s", ns.Type, ns.Path))
		case ns.Type == specs.UserNamespace || ns.Type == specs.TimeNamespace:
			refused = append(refused, fmt.Sprintf("a %s namespace", ns.Type))
		}
	}
	return refused
}

// admit refuses a process that asks for other privileges than the task's.
func (g *guestSpec) admit(p *specs.Process) error {
	refused := refusedOfProcess(p)
	if p.Capabilities != nil && capabilities(p) != g.workload.GetCapabilities() {
		refused = append(refused, "a process with other capabilities than its task")
	}
	if len(refused) > 0 {
		return unsupported(strings.Join(refused, ", "))
	}
	return nil
}

func capabilities(p *specs.Process) (bits uint64) {
	if p.Capabilities == nil {
		return 0
	}
	// Known lists them in the order of their numbers.
	for number, name := range cap.Known() {
		if slices.Contains(p.Capabilities.Bounding, name) {
			bits |= 1 << number
		}
	}
	return bits
}

type feature struct {
	name  string
	asked bool
}

func asked(features ...feature) (names []string) {
	for _, f := range features {
		if f.asked {
			names = append(names, f.name)
		}
	}
	return names
}

func refusedOfProcess(p *specs.Process) []string {
	return asked(
		feature{"an AppArmor profile", p.ApparmorProfile != ""},
		feature{"an SELinux label", p.SelinuxLabel != ""},
		feature{"ambient capabilities", p.Capabilities != nil && len(p.Capabilities.Ambient) > 0},
		feature{"a umask", p.User.Umask != nil && *p.User.Umask != 0o022},
		feature{"a scheduler or I/O priority", p.Scheduler != nil || p.IOPriority != nil},
	)
}

func refusedOfSpec(spec *specs.Spec) []string {
	hooks := cmp.Or(spec.Hooks, &specs.Hooks{})
	resources := cmp.Or(spec.Linux.Resources, &specs.LinuxResources{})
	return asked(
		feature{"createContainer and startContainer hooks, which run in namespaces that only the guest has", len(hooks.CreateContainer)+len(hooks.StartContainer) > 0},
		feature{"a seccomp profile", spec.Linux.Seccomp != nil},
		feature{"the machine's devices", len(spec.Linux.Devices)+len(spec.Linux.NetDevices) > 0},
		feature{"a CPU set", resources.CPU != nil && resources.CPU.Cpus+resources.CPU.Mems != ""},
		feature{"block I/O, huge page or cgroup v2 limits", resources.BlockIO != nil || len(resources.HugepageLimits)+len(resources.Unified) > 0},
	)
}
