package network

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/invoke"

	cni "ranges/cni-plugin/config"
	"ranges/rangectl/plan"
)

// BuiltIn names the uplink that needs no configuration: NAT through the machine.
const BuiltIn = "default"

// Uplink is a CNI network that gives a namespace a default route.
type Uplink struct{ config []byte }

// FindUplink returns the CNI network of that name, as a way out for one plan.
func FindUplink(name string, p *plan.Plan, root bool) (*Uplink, error) {
	if name != BuiltIn {
		return configured(name)
	}
	nat := &cni.NAT{Machine: p.Outbound() == plan.Anywhere}
	for _, s := range p.Segments {
		if s.Mode != plan.Routed || !s.HasExit() {
			continue
		}
		// With a route of their choosing, a user could take over the machine's own traffic.
		if !root {
			return nil, fmt.Errorf("the network %s is routed, which adds a route to this machine; on the built-in uplink only root may do that", s.Name)
		}
		nat.Routed = append(nat.Routed, s.CIDR)
	}
	config, err := cni.Encode("range-uplink", cni.Network{NAT: nat})
	return &Uplink{config}, err
}

func configured(name string) (*Uplink, error) {
	list, err := libcni.LoadNetworkConf(cmp.Or(os.Getenv("NETCONFPATH"), "/etc/cni/net.d"), name)
	if err != nil {
		return nil, fmt.Errorf("find the uplink: %w", err)
	}
	// Its plugins may be in files of their own, and a teardown must not depend on those.
	var plugins []json.RawMessage
	for _, plugin := range list.Plugins {
		if _, err := invoke.FindInPath(plugin.Network.Type, pluginPath()); err != nil {
			return nil, fmt.Errorf("the uplink %s: %w", name, err)
		}
		plugins = append(plugins, plugin.Bytes)
	}
	config, err := json.Marshal(map[string]any{"cniVersion": list.CNIVersion, "name": list.Name, "plugins": plugins})
	return &Uplink{config}, err
}
