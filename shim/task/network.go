package task

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	agent "ranges/agent/api"
	"ranges/images"
	"ranges/shim/api"
	"ranges/shim/vm"
)

// joinNetwork returns the task's taps. A range has made them. Any other client
// prepares a namespace as for a container, beforehand or in a hook, and the guest takes the place of its interfaces.
func (t *task) joinNetwork(ctx context.Context) (taps []*os.File, err error) {
	g := t.guest
	if path := t.options.GetNetworkLock(); path != "" {
		unlock, err := images.Lock(ctx, path)
		if err != nil {
			return nil, err
		}
		unlock()
	}
	if names := t.options.GetTaps(); len(names) > 0 || g.network == "" && len(g.hooks.atCreation()) == 0 {
		return vm.OpenTaps(g.network, names)
	}
	setup := &agent.Setup{}
	err = vm.InNetwork(g.network, func() error {
		// No process is in the namespace yet, so hooks are given this thread. They must not start from it.
		hooked, thread := make(chan error), unix.Gettid()
		go func() { hooked <- g.hooks.run(ctx, g.hooks.atCreation(), specs.StateCreating, thread) }()
		if err := <-hooked; err != nil {
			return err
		}
		links, err := foreignLinks(&netlink.Handle{})
		if len(links) > api.MaxNICs {
			return unsupported(fmt.Sprintf("more than %d interfaces", api.MaxNICs))
		}
		for _, link := range links {
			var tap *os.File
			if err == nil {
				tap, err = replace(link, setup)
			}
			taps = append(taps, tap)
		}
		return err
	})
	g.workload.Setup = setup
	return taps, err
}

func foreignLinks(namespace *netlink.Handle) ([]netlink.Link, error) {
	links, err := namespace.LinkList()
	return slices.DeleteFunc(links, func(l netlink.Link) bool { return l.Attrs().Flags&(net.FlagUp|net.FlagLoopback) != net.FlagUp }), err
}

func ingress(link netlink.Link) *netlink.Ingress {
	return &netlink.Ingress{LinkIndex: link.Attrs().Index, Handle: netlink.MakeHandle(0xffff, 0), Parent: netlink.HANDLE_INGRESS}
}

// replace gives the guest a link's addresses and routes, and a tap that trades frames with it.
func replace(link netlink.Link, setup *agent.Setup) (*os.File, error) {
	attrs, device := link.Attrs(), fmt.Sprint("eth", len(setup.GetInterfaces()))
	if attrs.EncapType != "ether" || link.Type() == "tuntap" {
		return nil, unsupported("the interface " + attrs.Name + ", which is not Ethernet or is another VM's")
	}
	addresses, addressErr := netlink.AddrList(link, netlink.FAMILY_ALL)
	routes, err := netlink.RouteList(link, netlink.FAMILY_ALL)
	if err = cmp.Or(addressErr, err); err != nil {
		return nil, err
	}
	nic := &agent.Interface{Mac: attrs.HardwareAddr.String(), Mtu: uint32(attrs.MTU)}
	for _, a := range addresses {
		if a.IP.To4() != nil || !a.IP.IsLinkLocalUnicast() { // the guest makes that one itself
			nic.Addresses = append(nic.Addresses, a.IPNet.String())
		}
	}
	for _, r := range routes {
		route := &agent.Route{To: r.Dst.String(), Metric: uint32(r.Priority), Device: device}
		if r.Gw != nil {
			route.Via = r.Gw.String()
		}
		if route.GetTo() != "fe80::/64" {
			setup.Routes = append(setup.Routes, route)
		}
	}
	setup.Interfaces = append(setup.Interfaces, nic)

	file, tap, err := vm.OpenTap("")
	if err != nil {
		return nil, err
	}
	_ = os.WriteFile("/proc/sys/net/ipv6/conf/"+tap.Attrs().Name+"/disable_ipv6", []byte("1"), 0) // missing without IPv6
	_ = netlink.QdiscDel(ingress(link))                                                           // an earlier task's
	err = cmp.Or(netlink.LinkSetMTU(tap, attrs.MTU), netlink.LinkSetUp(tap))
	for from, to := range map[netlink.Link]netlink.Link{link: tap, tap: link} {
		err = cmp.Or(err, netlink.QdiscAdd(ingress(from)), netlink.FilterAdd(&netlink.U32{
			LinkIndex: from.Attrs().Index, Parent: ingress(from).Handle, Protocol: unix.ETH_P_ALL,
			Actions: []netlink.Action{netlink.NewMirredAction(to.Attrs().Index)},
		}))
	}
	if err != nil {
		err = fmt.Errorf("take the place of %s: %w", attrs.Name, err)
	}
	return file, err
}

// leaveNetwork gives a namespace that another client prepared its interfaces back.
func leaveNetwork(path string) {
	_ = vm.InNetwork(path, func() error { // it may have gone first
		links, err := foreignLinks(&netlink.Handle{})
		for _, link := range links {
			filters, _ := netlink.FilterList(link, ingress(link).Handle)
			if slices.ContainsFunc(filters, redirectsNowhere) {
				_ = netlink.QdiscDel(ingress(link))
			}
		}
		return err
	})
}

// redirectsNowhere reports whether a filter is one of ours whose tap has gone.
func redirectsNowhere(f netlink.Filter) bool {
	u32, ok := f.(*netlink.U32)
	if !ok || len(u32.Actions) != 1 {
		return false
	}
	redirect, ok := u32.Actions[0].(*netlink.MirredAction)
	return ok && redirect.Ifindex == 0
}

// refuseLateNetwork refuses interfaces that a client has added through the task's pid, which the guest would never have.
func (t *task) refuseLateNetwork() error {
	namespace, err := netns.GetFromPid(t.vm.Pid())
	if err != nil {
		return err
	}
	defer namespace.Close()
	handle, err := netlink.NewHandleAt(namespace, unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer handle.Close()
	links, err := foreignLinks(handle)
	if len(links) > 0 {
		return unsupported("an interface that is added after the task has been created; prepare a network namespace first, and give its path")
	}
	return err
}
