package network

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/containernetworking/plugins/pkg/ns"
	"github.com/vishvananda/netlink"

	cni "ranges/cni-plugin/config"
	"ranges/rangectl/plan"
)

// ProbeAddress returns the highest address of a segment that nothing has.
func ProbeAddress(p *plan.Plan, segment string) (netip.Prefix, error) {
	s := p.Segment(segment)
	taken := map[netip.Addr]bool{s.Platform: true}
	for _, g := range p.Guests {
		for _, nic := range g.Interfaces {
			taken[nic.IP] = taken[nic.IP] || nic.Network == segment
		}
	}
	last := binary.BigEndian.Uint32(s.CIDR.Addr().AsSlice()) | math.MaxUint32>>s.CIDR.Bits()
	for a := netip.AddrFrom4([4]byte(binary.BigEndian.AppendUint32(nil, last))).Prev(); s.CIDR.Addr().Less(a); a = a.Prev() {
		if !taken[a] {
			return netip.PrefixFrom(a, s.CIDR.Bits()), nil
		}
	}
	return netip.Prefix{}, fmt.Errorf("the network %s has no free address to probe from", segment)
}

// Endpoint is one more member of a segment: an empty namespace, which forwards nothing.
type Endpoint struct {
	network *Network
	space   ns.NetNS
	link    *netlink.Veth
}

// Join adds an endpoint to a segment, which can have one at a time. Its MAC ends with position.
func (n *Network) Join(p *plan.Plan, segment string, position byte) (*Endpoint, error) {
	own, err := ProbeAddress(p, segment)
	if err != nil {
		return nil, err
	}
	index := slices.IndexFunc(p.Segments, func(s plan.Segment) bool { return s.Name == segment })
	e := &Endpoint{network: n, link: netlink.NewVeth(netlink.NewLinkAttrs())}
	if e.space, err = ns.TempNetNS(); err != nil {
		return nil, err
	}
	e.link.Name, e.link.PeerName, e.link.PeerNamespace = fmt.Sprintf("probe%d", index), "probe", netlink.NsFd(e.space.Fd())
	e.link.PeerHardwareAddr = net.HardwareAddr{0x02, 0x50, 0, 0, 0, position}
	err = e.inRange(func() error {
		master, err := netlink.LinkByName(cni.Bridge(bridgeName, index))
		if err == nil {
			err = netlink.LinkAdd(e.link)
		}
		if err != nil {
			return err
		}
		return cmp.Or(netlink.LinkSetMaster(e.link, master), netlink.LinkSetUp(e.link))
	})
	if err == nil {
		err = e.configure(func(peer netlink.Link) error {
			_ = os.WriteFile("/proc/sys/net/ipv6/conf/probe/disable_ipv6", []byte("1"), 0) // missing without IPv6
			address, err := netlink.ParseAddr(own.String())
			return cmp.Or(err, netlink.AddrAdd(peer, address), netlink.LinkSetUp(peer))
		})
	}
	if err != nil {
		e.Close()
		return nil, fmt.Errorf("join the network %s: %w", segment, err)
	}
	return e, nil
}

func (e *Endpoint) inRange(f func() error) error {
	return ns.WithNetNSPath(e.network.Namespace(), func(ns.NetNS) error { return f() })
}

func (e *Endpoint) configure(f func(peer netlink.Link) error) error {
	return e.space.Do(func(ns.NetNS) error {
		peer, err := netlink.LinkByName(e.link.PeerName)
		if err != nil {
			return err
		}
		return f(peer)
	})
}

// Pin fixes a guest's MAC, so that no other can answer for it by ARP.
func (e *Endpoint) Pin(nic plan.Interface) error {
	mac, err := net.ParseMAC(nic.MAC)
	return cmp.Or(err, e.configure(func(peer netlink.Link) error {
		return netlink.NeighSet(&netlink.Neigh{LinkIndex: peer.Attrs().Index, State: netlink.NUD_PERMANENT, IP: nic.IP.AsSlice(), HardwareAddr: mac})
	}))
}

// Dial connects by TCP. Its fault is not nil if that could not even be tried, which says nothing of the target.
func (e *Endpoint) Dial(ctx context.Context, target netip.AddrPort) (conn net.Conn, refusal, fault error) {
	fault = e.space.Do(func(ns.NetNS) error {
		conn, refusal = new(net.Dialer).DialContext(ctx, "tcp4", target.String())
		if call, ok := errors.AsType[*os.SyscallError](refusal); ok && call.Syscall == "socket" {
			return call
		}
		return nil
	})
	return conn, refusal, fault
}

// Close takes the endpoint off its segment.
func (e *Endpoint) Close() {
	// The link would go with its namespace too, only later. Without an index it was never made, and the name is another's.
	if e.link.Index != 0 {
		_ = e.inRange(func() error { return netlink.LinkDel(e.link) })
	}
	_ = e.space.Close()
}

// Await tries an address until it accepts a connection, or giveUp returns an error.
func (n *Network) Await(p *plan.Plan, segment string, target netip.AddrPort, giveUp func() error) error {
	n.probing.Lock()
	defer n.probing.Unlock()
	e, err := n.Join(p, segment, 0)
	if err != nil {
		return err
	}
	defer e.Close()
	// There is no event for a guest that has begun to listen.
	for ; ; time.Sleep(100 * time.Millisecond) {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		conn, _, err := e.Dial(ctx, target)
		if cancel(); conn != nil {
			return conn.Close()
		} else if err = cmp.Or(err, giveUp()); err != nil {
			return err
		}
	}
}
