package compose

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/compose-spec/compose-go/v2/types"

	"ranges/images"
	"ranges/rangectl/plan"
)

// The keys of a service that are honoured, and those that change nothing for a task.
const (
	honoured = `image build pull_policy platform runtime command entrypoint environment env_file user group_add working_dir hostname
		init tty stdin_open read_only privileged cap_add cap_drop security_opt devices sysctls ipc cgroup
		cpus cpu_quota cpu_period mem_limit pids_limit shm_size ulimits storage_opt deploy scale
		depends_on healthcheck restart volumes tmpfs configs secrets
		networks network_mode mac_address links ports extra_hosts dns dns_search dns_opt profiles extends`
	immaterial = ` expose labels label_file annotations logging attach develop stop_grace_period stop_signal
		mem_reservation memswap_limit mem_swappiness cpu_shares oom_score_adj`
)

func pathOf(s *types.ServiceConfig, key string) string { return "services." + s.Name + "." + key }

// guest is all of a service but its networks and mounts.
func (c *compiler) guest(s *types.ServiceConfig) plan.Guest {
	c.only("services."+s.Name, s, honoured+immaterial)
	platform := strings.ToLower(s.Platform)
	c.refuse(!slices.Contains([]string{"", "linux", "amd64", "linux/x86_64"}, platform) && !strings.HasPrefix(platform, "linux/amd64"),
		pathOf(s, "platform"), "the platform "+s.Platform)
	c.refuse(!slices.Contains([]string{"", "runc", "crun", "runsc", "io.containerd.runc.v2"}, s.Runtime), pathOf(s, "runtime"), "the runtime "+s.Runtime)
	c.refuse(!slices.Contains([]string{"", "private", "shareable"}, s.Ipc), pathOf(s, "ipc"), "ipc: "+s.Ipc)
	c.refuse(s.Cgroup == "host", pathOf(s, "cgroup"), "the machine's cgroups")
	c.refuse(s.GetScale() != 1, "services."+s.Name, "more or fewer than one replica")

	k := &plan.Container{
		Service: s.Name, Entrypoint: s.Entrypoint, Command: s.Command, User: s.User, Groups: s.GroupAdd,
		Init: s.Init != nil && *s.Init, TTY: s.Tty, Stdin: s.StdinOpen, ReadOnly: s.ReadOnly, Sysctls: s.Sysctls,
		Restart: c.restart(s), Health: health(s.HealthCheck),
	}
	for _, name := range slices.Sorted(maps.Keys(s.Environment)) {
		if value := s.Environment[name]; value != nil {
			name += "=" + *value
		}
		k.Env = append(k.Env, name)
	}
	conditions := map[string]plan.Condition{types.ServiceConditionHealthy: plan.Healthy, types.ServiceConditionCompletedSuccessfully: plan.Completed}
	for _, name := range slices.Sorted(maps.Keys(s.DependsOn)) {
		if d := s.DependsOn[name]; c.guests[name] != "" {
			k.After = append(k.After, plan.Dependency{Guest: c.guests[name], Until: cmp.Or(conditions[d.Condition], plan.Started), Optional: !d.Required})
		}
	}
	c.privileges(s, k)
	g := plan.Guest{
		// Docker's host name is the start of a container's id.
		Name: c.guests[s.Name], Hostname: cmp.Or(s.Hostname, images.Key(c.Plan.Name, s.Name)[:12]), Role: plan.Host,
		Image: c.image(s), WorkingDir: s.WorkingDir, Container: k, Interfaces: []plan.Interface{},
	}
	c.size(s, &g)
	return g
}

func (c *compiler) restart(s *types.ServiceConfig) *plan.Restart {
	policy, count, _ := strings.Cut(s.Restart, ":")
	limit, err := strconv.ParseUint(cmp.Or(count, "0"), 10, 32)
	if s.Deploy != nil && s.Deploy.RestartPolicy != nil {
		policy, limit = cmp.Or(s.Deploy.RestartPolicy.Condition, "any"), *cmp.Or(s.Deploy.RestartPolicy.MaxAttempts, new(uint64))
	}
	switch {
	case err == nil && policy == "on-failure":
		return &plan.Restart{Limit: uint32(limit)}
	case policy == "always" || policy == "unless-stopped" || policy == "any":
		return &plan.Restart{Always: true}
	case policy != "" && policy != "no" && policy != "none":
		c.errorf(pathOf(s, "restart"), "invalid-value", `%q is not "no", always, unless-stopped, on-failure or on-failure:N`, s.Restart)
	}
	return nil
}

func health(h *types.HealthCheckConfig) plan.Health {
	if h == nil {
		return plan.Health{}
	} else if h.Disable {
		return plan.Health{Test: []string{"NONE"}}
	}
	length := func(d *types.Duration) time.Duration { return time.Duration(*cmp.Or(d, new(types.Duration))) }
	return plan.Health{
		Test: h.Test, Interval: length(h.Interval), Timeout: length(h.Timeout), StartPeriod: length(h.StartPeriod),
		Retries: int(min(*cmp.Or(h.Retries, new(uint64)), 1<<30)),
	}
}
