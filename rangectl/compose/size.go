package compose

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/types"
	"github.com/docker/go-units"

	"ranges/rangectl/plan"
)

// What a service has where its file sets no limit. Only what it uses is taken from the machine.
const (
	defaultCPUs     = 4
	defaultMemoryMB = 8 << 10
	defaultDiskGB   = 64
	defaultShm      = 64 << 20
)

var ulimits = strings.Fields("core cpu data fsize locks memlock msgqueue nice nofile nproc rss rtprio rttime sigpending stack")

func (c *compiler) size(s *types.ServiceConfig, g *plan.Guest) {
	k, deploy := g.Container, cmp.Or(s.Deploy, &types.DeployConfig{})
	limits := cmp.Or(deploy.Resources.Limits, &types.Resource{})
	c.only(pathOf(s, "deploy"), deploy, "resources restart_policy replicas labels mode")
	c.only(pathOf(s, "deploy.resources.limits"), limits, "cpus memory pids")
	c.only(pathOf(s, "deploy.resources.reservations"), deploy.Resources.Reservations, "cpus memory")

	cpus := float64(cmp.Or(s.CPUS, float32(limits.NanoCPUs)))
	if cpus == 0 && s.CPUQuota > 0 {
		cpus = float64(s.CPUQuota) / float64(cmp.Or(s.CPUPeriod, 100_000))
	}
	if g.CPUs, k.AnyCPUs = defaultCPUs, !(cpus > 0); !k.AnyCPUs {
		thousandths := max(int(math.Round(min(cpus, 1e6)*1000)), 10)
		if g.CPUs = (thousandths + 999) / 1000; thousandths%1000 != 0 {
			k.Millicpus = thousandths
		}
	}
	memory := cmp.Or(s.MemLimit, limits.MemoryBytes)
	if g.MemoryMB, k.AnyMemory = defaultMemoryMB, memory <= 0; !k.AnyMemory {
		g.MemoryMB = int((memory-1)>>20 + 1)
	}
	k.Processes, k.ShmBytes = max(cmp.Or(s.PidsLimit, limits.Pids), 0), int64(cmp.Or(max(s.ShmSize, 0), defaultShm))

	g.DiskGB = defaultDiskGB
	c.only(pathOf(s, "storage_opt"), s.StorageOpt, "size")
	if text, set := s.StorageOpt["size"]; set {
		bytes, err := units.RAMInBytes(text)
		if g.DiskGB = int((bytes-1)>>30 + 1); err != nil {
			c.errorf(pathOf(s, "storage_opt.size"), "invalid-value", "%q is not a size", text)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(s.Ulimits)) {
		u := s.Ulimits[name]
		limit := plan.Ulimit{Name: name, Soft: int64(cmp.Or(u.Single, u.Soft)), Hard: int64(cmp.Or(u.Single, u.Hard))}
		if k.Ulimits = append(k.Ulimits, limit); !slices.Contains(ulimits, name) {
			c.errorf(pathOf(s, "ulimits."+name), "invalid-value", "there is no such limit")
		} else if uint64(limit.Soft) > uint64(limit.Hard) {
			c.errorf(pathOf(s, "ulimits."+name), "invalid-value", "the soft limit is above the hard one")
		}
	}
}
