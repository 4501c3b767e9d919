package compose

import (
	"cmp"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/types"
	"github.com/containerd/containerd/v2/pkg/cap"

	"ranges/rangectl/plan"
)

// usual are the capabilities that Docker gives unasked.
var usual = strings.Fields(`CAP_CHOWN CAP_DAC_OVERRIDE CAP_FOWNER CAP_FSETID CAP_KILL CAP_SETGID CAP_SETUID CAP_SETPCAP
	CAP_NET_BIND_SERVICE CAP_NET_RAW CAP_SYS_CHROOT CAP_MKNOD CAP_AUDIT_WRITE CAP_SETFCAP`)

const allCapabilities = "CAP_ALL"

func (c *compiler) privileges(s *types.ServiceConfig, k *plan.Container) {
	added, dropped := c.capabilities(pathOf(s, "cap_add"), s.CapAdd), c.capabilities(pathOf(s, "cap_drop"), s.CapDrop)
	if k.Privileged = s.Privileged; !k.Privileged {
		k.Capabilities = slices.DeleteFunc(slices.Clone(cap.Known()), func(name string) bool {
			if slices.Contains(added, allCapabilities) {
				return slices.Contains(dropped, name)
			}
			kept := slices.Contains(usual, name) && !slices.Contains(dropped, name) && !slices.Contains(dropped, allCapabilities)
			return !kept && !slices.Contains(added, name)
		})
	}
	for _, option := range s.SecurityOpt {
		switch strings.Replace(option, ":", "=", 1) {
		case "seccomp=unconfined":
			k.NoSeccomp = true
		case "systempaths=unconfined":
			k.NoMasks = true
		case "no-new-privileges", "no-new-privileges=true":
			k.NoNewPrivileges = true
		case "no-new-privileges=false", "apparmor=unconfined", "label=disable", "seccomp=builtin":
		default:
			c.refuse(true, pathOf(s, "security_opt"), "the security option "+option)
		}
	}
	for _, d := range s.Devices {
		own := slices.Contains([]string{"/dev/net/tun", "/dev/fuse"}, d.Source) && cmp.Or(d.Target, d.Source) == d.Source
		if c.refuse(!own, pathOf(s, "devices"), "the machine's device "+d.Source); own {
			k.Devices = append(k.Devices, d.Source)
		}
	}
}

func (c *compiler) capabilities(path string, given []string) (names []string) {
	for _, text := range given {
		name := "CAP_" + strings.TrimPrefix(strings.ToUpper(text), "CAP_")
		if names = append(names, name); name != allCapabilities && !slices.Contains(cap.Known(), name) {
			c.errorf(path, "invalid-value", "there is no capability %q", text)
		}
	}
	return names
}
