package main

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/containernetworking/cni/pkg/skel"
	"github.com/containernetworking/cni/pkg/types"
	current "github.com/containernetworking/cni/pkg/types/100"
	"github.com/containernetworking/cni/pkg/version"
	"github.com/containernetworking/plugins/pkg/ns"

	"ranges/cni-plugin/config"
	"ranges/cni-plugin/fabric"
	"ranges/cni-plugin/firewall"
	"ranges/cni-plugin/nat"
	"ranges/cni-plugin/platform"
)

// load returns the configuration and the range's namespace.
func load(args *skel.CmdArgs) (*config.Config, ns.NetNS, error) {
	c, err := config.Load(args.StdinData, args.IfName)
	if err != nil {
		return nil, nil, err
	}
	// skel checks this too, but only afterwards.
	own, _ := os.Stat("/proc/self/ns/net")
	if target, err := os.Stat(args.Netns); err == nil && os.SameFile(own, target) {
		return nil, nil, types.NewError(types.ErrInvalidNetNS, "a range needs a network namespace of its own", "")
	}
	namespace, err := ns.GetNS(args.Netns)
	return c, namespace, err
}

// addressed reports whether the platform is on any segment. If not, nothing can reach it, and it needs no rules.
func addressed(c *config.Config) bool {
	return slices.ContainsFunc(c.Segments, func(s config.Segment) bool { return s.Address.IsValid() })
}

func add(args *skel.CmdArgs) error {
	c, namespace, err := load(args)
	if err != nil {
		return err
	}
	result := &current.Result{CNIVersion: current.ImplementedSpecVersion}
	if err = version.ParsePrevResult(&c.PluginConf); err == nil && c.PrevResult != nil {
		result, err = current.NewResultFromResult(c.PrevResult)
	}
	if err == nil && c.NAT != nil {
		err = nat.Add(c.Name, args.ContainerID, namespace, args.IfName, c.NAT, result)
	} else if err == nil {
		err = addSegments(args, c, namespace, result)
	}
	if err != nil {
		return err
	}
	return types.PrintResult(result, c.CNIVersion)
}

// addSegments leaves the undoing of a failure to DEL, which a runtime calls then.
func addSegments(args *skel.CmdArgs, c *config.Config, namespace ns.NetNS, result *current.Result) error {
	if err := namespace.Do(func(ns.NetNS) error {
		if addressed(c) {
			if err := firewall.Inside(args.IfName, &c.Network); err != nil {
				return err
			}
		}
		return fabric.Build(args.IfName, &c.Network)
	}); err != nil {
		return err
	}
	for _, name := range fabric.Devices(args.IfName, c.Segments) {
		result.Interfaces = append(result.Interfaces, &current.Interface{Name: name, Sandbox: args.Netns})
	}
	return platform.Start(args.ContainerID, args.Netns, args.IfName, &c.Network)
}

func del(args *skel.CmdArgs) error {
	c, namespace, err := load(args)
	_, missing := errors.AsType[ns.NSPathNotExistErr](err)
	_, unmounted := errors.AsType[ns.NSPathNotNSErr](err)
	switch {
	case err != nil && !missing && !unmounted:
		return err
	case c.NAT != nil:
		return nat.Remove(args.ContainerID)
	}
	if stopErr := platform.Stop(args.ContainerID, &c.Network); stopErr != nil || err != nil {
		return stopErr // all else goes with the namespace
	}
	return namespace.Do(func(ns.NetNS) error {
		if err := fabric.Remove(fabric.Devices(args.IfName, c.Segments)); err != nil || !addressed(c) {
			return err
		}
		return firewall.Remove(firewall.InsideTable)
	})
}

func check(args *skel.CmdArgs) error {
	c, namespace, err := load(args)
	if err != nil {
		return err
	}
	if c.NAT != nil {
		return nat.Check(args.ContainerID)
	}
	return errors.Join(platform.Check(args.ContainerID, &c.Network), namespace.Do(func(ns.NetNS) error {
		if err := fabric.Check(args.IfName, c.Segments); err != nil || !addressed(c) {
			return err
		}
		return firewall.Check(firewall.InsideTable)
	}))
}

// collect removes what would not go with a namespace, of the network's attachments that are no longer valid.
func collect(args *skel.CmdArgs) error {
	c, err := config.Load(args.StdinData, "gc")
	if err != nil {
		return err
	}
	var ids []string
	remove := nat.Remove
	if c.NAT != nil {
		ids, err = nat.Attached(c.Name)
	} else {
		ids, remove = platform.Running(&c.Network), func(id string) error { return platform.Stop(id, &c.Network) }
	}
	for _, id := range ids {
		if !slices.ContainsFunc(c.ValidAttachments, func(a types.GCAttachment) bool { return a.ContainerID == id }) {
			err = errors.Join(err, remove(id))
		}
	}
	return err
}

func status(*skel.CmdArgs) error {
	const notAvailable = 50
	if _, err := os.Stat("/dev/net/tun"); err != nil {
		return types.NewError(notAvailable, "the machine has no tap devices", fmt.Sprint(err))
	}
	return nil
}
