// Package nat owns the built-in uplink: a link from a range's namespace to the
// machine, which translates what comes through it to its own address.
package nat

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"

	current "github.com/containernetworking/cni/pkg/types/100"
	"github.com/containernetworking/plugins/pkg/ns"
	"github.com/vishvananda/netlink"

	"ranges/cni-plugin/config"
	"ranges/cni-plugin/fabric"
	"ranges/cni-plugin/firewall"
)

// prefix starts the name of the machine's end of every link.
const prefix = "range-"

func linkName(containerID string) string {
	sum := sha256.Sum256([]byte(containerID))
	return prefix + hex.EncodeToString(sum[:])[:9]
}

// addresses returns the two ends of a link. They come from its index, which the
// kernel keeps unique, and lie in 248.0.0.0/6, which no network routes.
func addresses(index int) (machine, inside netip.Addr) {
	machine = netip.AddrFrom4([4]byte(binary.BigEndian.AppendUint32(nil, 248<<24|uint32(index)%(1<<25)<<1)))
	return machine, machine.Next()
}

// Add gives the namespace an interface with a default route through the machine.
func Add(network, containerID string, namespace ns.NetNS, ifName string, c *config.NAT, result *current.Result) error {
	link := netlink.NewVeth(netlink.NewLinkAttrs())
	link.Name, link.PeerName, link.PeerNamespace = linkName(containerID), ifName, netlink.NsFd(namespace.Fd())
	if err := netlink.LinkAdd(link); err != nil {
		return fmt.Errorf("add the uplink: %w", err)
	}
	machine, inside := addresses(link.Index)
	routed, err := aliases(c.Routed)
	if err == nil {
		err = netlink.LinkSetAlias(link, network+" "+containerID)
	}
	if err == nil {
		// The rules come first, so that there is no moment without them.
		err = firewall.Outside(link.Name, prefix, inside, routed, c.Machine)
	}
	if err == nil {
		err = firewall.OpenPassage(link.Name)
	}
	if err == nil {
		err = fabric.Set(map[string]string{"ipv6/conf/" + link.Name + "/disable_ipv6": "1", "ipv4/ip_forward": "1", "ipv4/conf/" + link.Name + "/forwarding": "1"})
	}
	if err == nil {
		err = raise(link.Name, machine)
	}
	for _, alias := range routed {
		if err == nil {
			err = route(alias, inside)
		}
	}
	if err == nil {
		err = namespace.Do(func(ns.NetNS) error {
			if err := errors.Join(fabric.Set(map[string]string{"ipv6/conf/" + ifName + "/disable_ipv6": "1"}), raise(ifName, inside)); err != nil {
				return err
			}
			if err := netlink.RouteAdd(&netlink.Route{Gw: machine.AsSlice()}); err != nil || len(routed) == 0 {
				return err
			}
			return firewall.Disguise(ifName, routed)
		})
	}
	if err != nil {
		return errors.Join(err, Remove(containerID))
	}
	result.Interfaces = append(result.Interfaces, &current.Interface{Name: link.Name}, &current.Interface{Name: ifName, Sandbox: namespace.Path()})
	result.IPs = append(result.IPs, &current.IPConfig{
		Interface: new(len(result.Interfaces) - 1), Address: *fabric.IPNet(netip.PrefixFrom(inside, 31)), Gateway: machine.AsSlice(),
	})
	return nil
}

func raise(name string, address netip.Addr) error {
	link, err := netlink.LinkByName(name)
	if err != nil {
		return err
	}
	return errors.Join(netlink.AddrAdd(link, &netlink.Addr{IPNet: fabric.IPNet(netip.PrefixFrom(address, 31)), Broadcast: net.IPv4zero}), netlink.LinkSetUp(link))
}

// Attached returns the containers that have a link in a network.
func Attached(network string) (containerIDs []string, _ error) {
	links, err := netlink.LinkList()
	for _, link := range links {
		if id, ok := strings.CutPrefix(link.Attrs().Alias, network+" "); ok && link.Attrs().Name == linkName(id) {
			containerIDs = append(containerIDs, id)
		}
	}
	return containerIDs, err
}

// Check reports what is missing of what Add made on the machine.
func Check(containerID string) error {
	if _, err := netlink.LinkByName(linkName(containerID)); err != nil {
		return fmt.Errorf("find the uplink: %w", err)
	}
	return firewall.Check(linkName(containerID))
}

// Remove undoes Add, or whatever part of it was done.
func Remove(containerID string) error {
	if err := fabric.Remove([]string{linkName(containerID)}); err != nil {
		return err
	}
	return errors.Join(firewall.ClosePassage(linkName(containerID)), firewall.Remove(linkName(containerID)))
}
