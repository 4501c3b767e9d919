package platform

import (
	"math"
	"net"
	"net/netip"

	"github.com/insomniacslk/dhcp/dhcpv4"

	"ranges/cni-plugin/config"
)

type dhcpServer struct {
	address netip.Prefix
	*config.DHCP
}

func (s *dhcpServer) answer(request []byte, from net.Addr) ([]byte, net.Addr) {
	req, err := dhcpv4.FromBytes(request)
	if err != nil || req.OpCode != dhcpv4.OpcodeBootRequest {
		return nil, nil
	}
	lease, reserved := s.Leases[req.ClientHWAddr.String()]
	own, leased := net.IP(s.address.Addr().AsSlice()), net.IP(lease.Address.AsSlice())
	// A client that has taken another server's offer is none of our business: a rogue server may win.
	if chosen := req.ServerIdentifier(); !reserved || (chosen != nil && !chosen.Equal(own)) {
		return nil, nil
	}
	wanted := req.RequestedIPAddress()
	if wanted == nil {
		wanted = req.ClientIPAddr
	}
	reply, err := dhcpv4.NewReplyFromRequest(req, dhcpv4.WithOption(dhcpv4.OptServerIdentifier(own)))
	if err != nil {
		return nil, nil
	}
	// A client with no address yet cannot answer ARP.
	to := net.Addr(&net.UDPAddr{IP: net.IPv4bcast, Port: dhcpv4.ClientPort})
	switch kind := req.MessageType(); {
	case kind == dhcpv4.MessageTypeDiscover:
		s.grant(reply, dhcpv4.MessageTypeOffer, lease)
	case kind == dhcpv4.MessageTypeRequest && wanted.Equal(leased):
		if s.grant(reply, dhcpv4.MessageTypeAck, lease); req.ClientIPAddr.Equal(leased) {
			to = from
		}
	case kind == dhcpv4.MessageTypeRequest:
		reply.UpdateOption(dhcpv4.OptMessageType(dhcpv4.MessageTypeNak))
	default:
		return nil, nil
	}
	return reply.ToBytes(), to
}

func (s *dhcpServer) grant(reply *dhcpv4.DHCPv4, kind dhcpv4.MessageType, lease config.Lease) {
	reply.YourIPAddr = lease.Address.AsSlice()
	modifiers := []dhcpv4.Modifier{
		dhcpv4.WithMessageType(kind), dhcpv4.WithNetmask(net.CIDRMask(s.address.Bits(), 32)), dhcpv4.WithRouter(s.Router.AsSlice()),
		// For ever, since a clone's clock may be months past its checkpoint's.
		dhcpv4.WithLeaseTime(math.MaxUint32),
		dhcpv4.WithOption(dhcpv4.OptHostName(lease.Hostname)),
	}
	var resolvers []net.IP
	for _, address := range s.Resolvers {
		resolvers = append(resolvers, address.AsSlice())
	}
	if len(resolvers) > 0 {
		modifiers = append(modifiers, dhcpv4.WithDNS(resolvers...))
	}
	if s.Search != "" {
		modifiers = append(modifiers, dhcpv4.WithOption(dhcpv4.OptDomainName(s.Search)), dhcpv4.WithDomainSearchList(s.Search))
	}
	for _, modify := range modifiers {
		modify(reply)
	}
}
