// Package fabric owns the layer 2 of a range: a bridge for each segment and a
// tap for each NIC. Every function acts on the calling thread's network namespace.
package fabric

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"ranges/cni-plugin/config"
)

// quiet keeps the namespace out of the guests' traffic. It has no IPv6, answers
// ARP only for a bridge's own address, and passes frames whatever is in them.
var quiet = map[string]string{
	"ipv6/conf/default/disable_ipv6":    "1",
	"ipv4/conf/all/arp_ignore":          "1",
	"ipv4/conf/all/arp_announce":        "2",
	"ipv4/conf/all/accept_source_route": "0",
	"bridge/bridge-nf-call-iptables":    "0",
	"bridge/bridge-nf-call-ip6tables":   "0",
	"bridge/bridge-nf-call-arptables":   "0",
	// A new namespace inherits these from the machine's. The firewall checks sources, and segments may overlap.
	"ipv4/conf/all/rp_filter":     "0",
	"ipv4/conf/default/rp_filter": "0",
	"ipv4/conf/default/proxy_arp": "0",
	"ipv4/conf/all/proxy_arp":     "0",
}

// Set changes settings under /proc/sys/net.
func Set(settings map[string]string) error {
	for key, value := range settings {
		// A setting is missing when the kernel lacks the feature that it turns off.
		if err := os.WriteFile("/proc/sys/net/"+key, []byte(value), 0); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// IPNet converts a prefix, keeping its host bits.
func IPNet(p netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
}

// Build makes the segments. The namespace forwards only if it has an uplink.
func Build(ifName string, n *config.Network) error {
	forwarding := "0"
	if n.Uplink != nil {
		forwarding = "1"
	}
	if err := errors.Join(Set(quiet), Set(map[string]string{"ipv4/ip_forward": forwarding})); err != nil {
		return err
	}
	for i, segment := range n.Segments {
		// Snooping would hold back multicast, since no segment has a querier.
		bridge := &netlink.Bridge{LinkAttrs: attributes(config.Bridge(ifName, i)), MulticastSnooping: new(false)}
		// The same in every clone, whose guests remember it from the checkpoint.
		bridge.HardwareAddr = net.HardwareAddr{0x02, 0x52, 0, 0, byte(i >> 8), byte(i)}
		if err := add(bridge); err != nil {
			return err
		}
		if err := place(bridge, i, segment); err != nil {
			return fmt.Errorf("give %s its address: %w", bridge.Name, err)
		}
		for _, name := range segment.Taps {
			tap := &netlink.Tuntap{LinkAttrs: attributes(name), Mode: netlink.TUNTAP_MODE_TAP, Flags: netlink.TUNTAP_DEFAULTS | netlink.TUNTAP_NO_PI | netlink.TUNTAP_VNET_HDR}
			tap.MasterIndex = bridge.Index
			if err := add(tap); err != nil {
				return err
			}
		}
	}
	return nil
}

// place puts the platform on a segment. One with an exit has the better route,
// so that another with the same subnet cannot draw its replies.
func place(bridge netlink.Link, position int, s config.Segment) error {
	if !s.Address.IsValid() {
		return nil
	}
	address := &netlink.Addr{IPNet: IPNet(s.Address), Flags: unix.IFA_F_NOPREFIXROUTE}
	route := &netlink.Route{LinkIndex: bridge.Attrs().Index, Dst: IPNet(s.Address.Masked()), Scope: netlink.SCOPE_LINK}
	if s.Exit == nil {
		route.Priority = 1 + position
	}
	if err := netlink.AddrAdd(bridge, address); err != nil {
		return err
	}
	return netlink.RouteAdd(route)
}

func attributes(name string) netlink.LinkAttrs {
	attrs := netlink.NewLinkAttrs()
	attrs.Name = name
	return attrs
}

func add(link netlink.Link) error {
	err := netlink.LinkAdd(link)
	if err == nil {
		err = netlink.LinkSetUp(link)
	}
	if err != nil {
		return fmt.Errorf("add the %s %s: %w", link.Type(), link.Attrs().Name, err)
	}
	return nil
}

// Check reports what differs from what Build made.
func Check(ifName string, segments []config.Segment) error {
	up := func(name string) (*netlink.LinkAttrs, error) {
		link, err := netlink.LinkByName(name)
		if err != nil {
			return nil, fmt.Errorf("find %s: %w", name, err)
		}
		if link.Attrs().Flags&net.FlagUp == 0 {
			return nil, fmt.Errorf("%s is down", name)
		}
		return link.Attrs(), nil
	}
	for i, segment := range segments {
		bridge, err := up(config.Bridge(ifName, i))
		if err != nil {
			return err
		}
		for _, name := range segment.Taps {
			tap, err := up(name)
			if err != nil {
				return err
			}
			if tap.MasterIndex != bridge.Index {
				return fmt.Errorf("%s is not on %s", name, bridge.Name)
			}
		}
	}
	return nil
}

// Devices returns the names of all that Build makes.
func Devices(ifName string, segments []config.Segment) (names []string) {
	for i, segment := range segments {
		names = append(append(names, config.Bridge(ifName, i)), segment.Taps...)
	}
	return names
}

// Remove deletes those of the devices that exist.
func Remove(devices []string) error {
	for _, name := range devices {
		link, err := netlink.LinkByName(name)
		if err == nil {
			err = netlink.LinkDel(link)
		}
		if _, gone := errors.AsType[netlink.LinkNotFoundError](err); err != nil && !gone && !errors.Is(err, unix.ENODEV) {
			return fmt.Errorf("remove %s: %w", name, err)
		}
	}
	return nil
}
