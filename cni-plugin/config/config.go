// Package config is the network configuration that range-cni takes.
package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"

	"github.com/containernetworking/cni/pkg/types"
	"github.com/containernetworking/cni/pkg/utils"
)

const (
	// Type is the plugin's name in a configuration, and its program's.
	Type = "range-cni"
	// Version is the version of the CNI specification that the engine uses.
	Version = "1.1.0"
	// CaptureCommand is the argument that makes the program read a [Capture] as
	// JSON from standard input and write a pcap to standard output until that input ends.
	CaptureCommand = "capture"
)

// Config is what the plugin is given.
type Config struct {
	types.PluginConf
	Network
}

// Network is either the inside of a range, which one ADD makes in its namespace, or its way out.
type Network struct {
	Segments []Segment `json:"segments,omitempty"`
	// Uplink is needed by any segment that has an Exit.
	Uplink *Uplink `json:"uplink,omitempty"`
	// DataDir is needed for DHCP, DNS and recordings. It is where the plugin notes the process that serves them.
	DataDir string `json:"dataDir,omitempty"`

	// NAT, in place of all that, connects the namespace to the machine's own network.
	NAT *NAT `json:"nat,omitempty"`
}

// NAT is the built-in uplink.
type NAT struct {
	// Routed are subnets that keep their addresses, and that the machine routes into the namespace.
	Routed []netip.Prefix `json:"routed,omitempty"`
	// Machine lets the namespace reach the machine itself.
	Machine bool `json:"machine,omitempty"`
}

// Uplink is an interface with a default route, which another attachment gives the namespace.
type Uplink struct {
	Interface string `json:"interface"`
	// Deny are destinations that nothing may reach, whatever a policy says.
	Deny []netip.Prefix `json:"deny,omitempty"`
}

// Segment is one broadcast domain.
type Segment struct {
	// Taps are the names of the devices that guests attach to.
	Taps []string `json:"taps"`
	// Address is the platform's, with the segment's prefix length. DHCP, DNS and Exit need one.
	Address netip.Prefix `json:"address,omitzero"`
	DHCP    *DHCP        `json:"dhcp,omitempty"`
	DNS     *DNS         `json:"dns,omitempty"`
	Exit    *Exit        `json:"exit,omitempty"`
	Record  *Recording   `json:"record,omitempty"`
}

// DHCP gives out reserved addresses, and no others.
type DHCP struct {
	// Leases are by MAC, in lower case.
	Leases    map[string]Lease `json:"leases"`
	Router    netip.Addr       `json:"router"`
	Resolvers []netip.Addr     `json:"resolvers,omitempty"`
	Search    string           `json:"search,omitempty"`
}

// Lease is one reservation.
type Lease struct {
	Address  netip.Addr `json:"address"`
	Hostname string     `json:"hostname,omitempty"`
}

// DNS answers its records, and the names in the segment's policies.
type DNS struct {
	// Records are by name, in lower case and with no final dot.
	Records map[string][]netip.Addr `json:"records,omitempty"`
	// Zone is the domain in which a name with no record does not exist. Elsewhere the server declines to say.
	Zone string `json:"zone,omitempty"`
	// Forward has it ask the machine's resolvers instead of declining.
	Forward bool `json:"forward,omitempty"`
}

// Exit lets traffic from a segment's own addresses out through the uplink.
type Exit struct {
	// Routed keeps the guests' addresses and lets everything in. Otherwise they
	// are translated, and a private address is reached only by a rule that lies within private space.
	Routed bool `json:"routed,omitempty"`
	// Private lets any rule reach private addresses.
	Private bool `json:"private,omitempty"`
	// The first policy that covers a packet's source decides alone.
	Policies []Policy `json:"policies"`
}

// Policy is what some sources may reach.
type Policy struct {
	// With no Sources it covers all.
	Sources []netip.Addr `json:"sources,omitempty"`
	Allow   []Rule       `json:"allow,omitempty"`
}

// Rule admits traffic to a prefix, or to whatever a name resolves to.
type Rule struct {
	To   netip.Prefix `json:"to,omitzero"`
	Name string       `json:"name,omitempty"`
	// Protocol is "tcp", "udp", "icmp", or empty for all.
	Protocol  string `json:"protocol,omitempty"`
	FirstPort uint16 `json:"firstPort,omitempty"`
	LastPort  uint16 `json:"lastPort,omitempty"`
}

// Recording writes a segment's frames to a file, until that reaches its limit.
type Recording struct {
	Path     string `json:"path"`
	MaxBytes int64  `json:"maxBytes"`
	Selection
}

// Selection says what of a segment to capture.
type Selection struct {
	// Snaplen is how much of each frame to keep; 0 keeps all.
	Snaplen int `json:"snaplen,omitempty"`
	// Filter is a classic BPF program: operation, jump if true, jump if false, constant.
	Filter [][4]uint32 `json:"filter,omitempty"`
}

// Capture is the input of [CaptureCommand].
type Capture struct {
	Netns  string `json:"netns"`
	Bridge string `json:"bridge"`
	Selection
}

// Bridge names the bridge of a segment. The first is the interface that CNI asked for.
func Bridge(ifName string, segment int) string {
	if segment == 0 {
		return ifName
	}
	return ifName + "-" + strconv.Itoa(segment)
}

// Names returns the domain names in the policies of some segments, in order and once each.
func Names(segments ...Segment) (names []string) {
	for _, segment := range segments {
		if segment.Exit == nil {
			continue
		}
		for _, policy := range segment.Exit.Policies {
			for _, rule := range policy.Allow {
				if rule.Name != "" {
					names = append(names, rule.Name)
				}
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Encode returns a configuration list that has just this plugin.
func Encode(name string, network Network) ([]byte, error) {
	plugin := struct {
		Type string `json:"type"`
		Network
	}{Type, network}
	return json.Marshal(map[string]any{"cniVersion": Version, "name": name, "plugins": []any{plugin}})
}

// Load decodes and checks a configuration.
func Load(encoded []byte, ifName string) (*Config, error) {
	var c Config
	if err := json.Unmarshal(encoded, &c); err != nil {
		return nil, types.NewError(types.ErrDecodingFailure, "decode the configuration", err.Error())
	}
	if err := c.check(ifName); err != nil {
		return nil, types.NewError(types.ErrInvalidNetworkConfig, "invalid configuration", err.Error())
	}
	return &c, nil
}

func (n *Network) check(ifName string) error {
	var errs []error
	require := func(ok bool, format string, args ...any) {
		if !ok {
			errs = append(errs, fmt.Errorf(format, args...))
		}
	}
	require((len(n.Segments) == 0) != (n.NAT == nil), "there must be either segments or nat")
	seen := map[string]bool{}
	for i, s := range n.Segments {
		for _, name := range append([]string{Bridge(ifName, i)}, s.Taps...) {
			require(utils.ValidateInterfaceName(name) == nil && !seen[name], "%q cannot name a device, or names two", name)
			seen[name] = true
		}
		require(s.Address.Addr().Is4() || (!s.Address.IsValid() && s.DHCP == nil && s.DNS == nil && s.Exit == nil), "segment %d needs an IPv4 address", i)
		require(n.DataDir != "" || (s.DHCP == nil && s.DNS == nil && s.Record == nil), "segment %d needs a dataDir", i)
		if s.Exit == nil {
			continue
		}
		require(n.Uplink != nil && utils.ValidateInterfaceName(n.Uplink.Interface) == nil, "segment %d needs an uplink", i)
		require(s.DNS != nil || len(Names(s)) == 0, "segment %d needs dns for the names in its policies", i)
		for _, policy := range s.Exit.Policies {
			require(!slices.ContainsFunc(policy.Sources, func(a netip.Addr) bool { return !a.Is4() }), "segment %d has a source that is not IPv4", i)
			for _, rule := range policy.Allow {
				require(rule.To.Addr().Is4() != (rule.Name != ""), "a rule of segment %d needs either an IPv4 prefix or a name", i)
				require(slices.Contains([]string{"", "tcp", "udp", "icmp"}, rule.Protocol), "segment %d has the protocol %q", i, rule.Protocol)
			}
		}
	}
	return errors.Join(errs...)
}
