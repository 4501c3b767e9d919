package compose

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/types"

	"ranges/rangectl/plan"
)

// mount gives each guest its mounts, and the plan its volumes.
func (c *compiler) mount(order []*types.ServiceConfig) {
	m := &mounter{compiler: c, taken: map[string]bool{}, made: map[string]string{}}
	for _, s := range order {
		for _, v := range s.Volumes {
			if v.Type == types.VolumeTypeBind {
				m.binds = append(m.binds, v)
			}
		}
	}
	for i, s := range order {
		k := c.Plan.Guests[i].Container
		for _, v := range s.Volumes {
			k.Mounts = append(k.Mounts, m.of(pathOf(s, "volumes"), v))
		}
		for _, text := range s.Tmpfs {
			target, options, _ := strings.Cut(text, ":")
			k.Mounts = append(k.Mounts, tmpfs(target, strings.FieldsFunc(options, func(r rune) bool { return r == ',' })))
		}
		for _, use := range s.Configs {
			k.Mounts = append(k.Mounts, m.file("configs."+use.Source, types.FileObjectConfig(c.source.Configs[use.Source]), types.FileReferenceConfig(use), "/"))
		}
		for _, use := range s.Secrets {
			k.Mounts = append(k.Mounts, m.file("secrets."+use.Source, types.FileObjectConfig(c.source.Secrets[use.Source]), types.FileReferenceConfig(use), "/run/secrets"))
		}
	}
}

type mounter struct {
	*compiler
	binds []types.ServiceVolumeConfig
	// taken has the names of the plan's volumes, and made has the one for each thing that is mounted.
	taken map[string]bool
	made  map[string]string
}

// volume returns the name of the volume that stands for a thing, and whether it is new.
func (m *mounter) volume(thing, like string) (name string, isNew bool) {
	if isNew = m.made[thing] == ""; isNew {
		m.made[thing] = unique(m.taken, like)
		m.Plan.Volumes = append(m.Plan.Volumes, plan.Volume{Name: m.made[thing]})
	}
	return m.made[thing], isNew
}

func (m *mounter) of(at string, v types.ServiceVolumeConfig) plan.Mount {
	mount := plan.Mount{Target: v.Target, ReadOnly: v.ReadOnly}
	switch v.Type {
	case types.VolumeTypeBind:
		mount.Volume, mount.Subpath = m.bind(at, v)
	case types.VolumeTypeVolume:
		options := cmp.Or(v.Volume, &types.ServiceVolumeVolume{})
		var isNew bool
		mount.Volume, isNew = m.volume("volume "+cmp.Or(v.Source, fmt.Sprint("#", len(m.made))), cmp.Or(v.Source, "anonymous"))
		if mount.Subpath, mount.Seed = options.Subpath, !options.NoCopy; isNew {
			declared := m.source.Volumes[v.Source]
			m.only("volumes."+v.Source, declared, "name driver labels")
			m.refuse(cmp.Or(declared.Driver, "local") != "local", "volumes."+v.Source+".driver", "the volume driver "+declared.Driver)
		}
	case types.VolumeTypeTmpfs:
		var options []string
		if t := v.Tmpfs; t != nil && t.Size > 0 {
			options = append(options, fmt.Sprint("size=", int64(t.Size)))
		}
		if t := v.Tmpfs; t != nil && t.Mode > 0 {
			options = append(options, fmt.Sprintf("mode=%o", t.Mode))
		}
		if v.ReadOnly {
			options = append(options, "ro")
		}
		return tmpfs(v.Target, options)
	default:
		m.refuse(true, at, "mounts of the type "+v.Type)
	}
	return mount
}

// tmpfs has Docker's restrictions, but for those that its options lift.
func tmpfs(target string, options []string) plan.Mount {
	for _, allowance := range []string{"exec", "suid", "dev"} {
		if !slices.Contains(options, allowance) {
			options = append(options, "no"+allowance)
		}
	}
	return plan.Mount{Target: target, Options: options, ReadOnly: slices.Contains(options, "ro")}
}

// file mounts a config or a secret, by default in a folder.
func (m *mounter) file(at string, object types.FileObjectConfig, use types.FileReferenceConfig, folder string) plan.Mount {
	m.refuse(bool(object.External) || object.Driver != "", at, features["external"])
	mount := plan.Mount{Target: cmp.Or(use.Target, use.Source), ReadOnly: true}
	if !path.IsAbs(mount.Target) {
		mount.Target = path.Join(folder, mount.Target)
	}
	if object.File != "" {
		// As under Docker, it is a bind mount, and so keeps the file's own owner and mode.
		mount.Volume, mount.Subpath = m.bind(at, types.ServiceVolumeConfig{Source: object.File, ReadOnly: true, Bind: &types.ServiceVolumeBind{}})
		return mount
	}
	text := Copy{Content: cmp.Or(object.Content, m.source.Environment[object.Environment]), Mode: int64(*cmp.Or(use.Mode, new(types.FileMode(0o444))))}
	_, _ = fmt.Sscan(cmp.Or(use.UID, "0")+" "+cmp.Or(use.GID, "0"), &text.UID, &text.GID)
	mount.Volume, mount.Subpath = m.copy(use.Source, text), SingleFile
	return mount
}
