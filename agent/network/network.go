// Package network owns the guest's interfaces and routes, and a router's rules.
package network

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4/nclient4"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"ranges/agent/api"
)

// nics are eth0 and up.
var nics []netlink.Link

// Prepare brings up the interfaces, with no addresses, so that a template holds that work.
func Prepare() error {
	if err := netlink.LinkSetUp(&netlink.Device{Index: 1}); err != nil {
		return fmt.Errorf("bring up loopback: %w", err)
	}
	for {
		link, err := netlink.LinkByName(fmt.Sprint("eth", len(nics)))
		if errors.As(err, new(netlink.LinkNotFoundError)) {
			return nil
		} else if err == nil {
			// A link-local address has to wait for the guest's own MAC. That is ours to give, so needs no second of checking.
			err = cmp.Or(setIPv6(link, "disable_ipv6", "1"), setIPv6(link, "accept_dad", "0"), netlink.LinkSetUp(link))
		}
		if err != nil {
			return fmt.Errorf("bring up eth%d: %w", len(nics), err)
		}
		nics = append(nics, link)
	}
}

func setIPv6(link netlink.Link, setting, value string) error {
	return os.WriteFile("/proc/sys/net/ipv6/conf/"+link.Attrs().Name+"/"+setting, []byte(value), 0)
}

// Configure gives the guest its addresses and routes, and a router its rules.
func Configure(ctx context.Context, setup *api.Setup) error {
	if router := setup.GetRouter(); router != nil {
		// The rules come first, so that it never forwards without them.
		if err := LoadRules(router); err != nil {
			return err
		}
		if err := forward(); err != nil {
			return err
		}
	}
	if err := contain(setup.GetContainer()); err != nil {
		return err
	}
	planned := slices.ContainsFunc(setup.GetRoutes(), func(r *api.Route) bool { return r.GetTo() == "0.0.0.0/0" })
	for i, nic := range setup.GetInterfaces() {
		// A container has no IPv6 but on loopback.
		if err := configure(ctx, nics[i], nic, !planned, setup.GetContainer().GetResolver() == nil); err != nil {
			return fmt.Errorf("configure eth%d: %w", i, err)
		}
	}
	for _, route := range setup.GetRoutes() {
		if err := addRoute(route); err != nil {
			return fmt.Errorf("route %s via %s: %w", route.GetTo(), route.GetVia(), err)
		}
	}
	return nil
}

func addRoute(route *api.Route) error {
	_, to, err := net.ParseCIDR(route.GetTo())
	if err != nil {
		return err
	}
	r := &netlink.Route{Dst: to, Gw: net.ParseIP(route.GetVia()), Priority: int(route.GetMetric()), Protocol: unix.RTPROT_STATIC}
	if name := route.GetDevice(); name != "" {
		link, err := netlink.LinkByName(name)
		if err != nil {
			return err
		}
		if r.LinkIndex, r.Flags = link.Attrs().Index, unix.RTNH_F_ONLINK; r.Gw == nil {
			r.Scope, r.Flags = netlink.SCOPE_LINK, 0
		}
	}
	return netlink.RouteAppend(r)
}

// mirror makes a link the same as one that somebody else has configured.
func mirror(link netlink.Link, nic *api.Interface) error {
	err := netlink.LinkSetMTU(link, int(nic.GetMtu()))
	for _, text := range nic.GetAddresses() {
		address, parseErr := netlink.ParseAddr(text)
		if err = errors.Join(err, parseErr); err == nil {
			address.Flags = unix.IFA_F_NOPREFIXROUTE | unix.IFA_F_NODAD
			err = netlink.AddrAdd(link, address)
		}
	}
	return err
}

// forward sends no redirects. They would lead a guest around this router and its rules, from some moment on.
func forward() error {
	redirects, err := filepath.Glob("/proc/sys/net/ipv4/conf/*/send_redirects")
	for _, path := range redirects {
		err = errors.Join(err, os.WriteFile(path, []byte("0"), 0))
	}
	return errors.Join(err, os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0))
}

func configure(ctx context.Context, link netlink.Link, nic *api.Interface, takeRouter, ipv6 bool) error {
	mac, err := net.ParseMAC(nic.GetMac())
	if err != nil {
		return err
	}
	// The NIC has the MAC of the template that the guest was cloned from.
	if err = netlink.LinkSetHardwareAddr(link, mac); err == nil && ipv6 {
		err = setIPv6(link, "disable_ipv6", "0")
	}
	if err != nil {
		return err
	}
	if nic.GetMtu() != 0 {
		return mirror(link, nic)
	}
	if nic.GetAddress() == "" {
		return lease(ctx, link, takeRouter)
	}
	address, err := netlink.ParseAddr(nic.GetAddress())
	if err != nil {
		return err
	}
	return netlink.AddrAdd(link, address)
}

// lease asks once, since the platform's leases never run out.
func lease(ctx context.Context, link netlink.Link, takeRouter bool) error {
	client, err := nclient4.New(link.Attrs().Name, nclient4.WithTimeout(500*time.Millisecond), nclient4.WithRetry(7))
	if err != nil {
		return err
	}
	defer client.Close()
	granted, err := client.Request(ctx)
	if err != nil {
		return fmt.Errorf("DHCP: %w", err)
	}
	ack := granted.ACK
	if err := netlink.AddrAdd(link, &netlink.Addr{IPNet: &net.IPNet{IP: ack.YourIPAddr, Mask: ack.SubnetMask()}}); err != nil || !takeRouter || len(ack.Router()) == 0 {
		return err
	}
	return netlink.RouteAppend(&netlink.Route{Gw: ack.Router()[0], Priority: 1024, Protocol: unix.RTPROT_DHCP})
}
