package platform

import (
	"encoding/json"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"testing"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/miekg/dns"
	"gotest.tools/v3/assert"

	"ranges/cni-plugin/config"
)

var (
	reserved = net.HardwareAddr{2, 0, 0, 0, 0, 1}
	leased   = netip.MustParseAddr("10.0.0.10")
	dhcp     = &dhcpServer{netip.MustParsePrefix("10.0.0.1/24"), &config.DHCP{
		Leases: map[string]config.Lease{reserved.String(): {Address: leased}}, Router: netip.MustParseAddr("10.0.0.1"),
	}}
)

func dhcpRequest(t testing.TB, mac net.HardwareAddr, kind dhcpv4.MessageType, options ...dhcpv4.Option) []byte {
	t.Helper()
	req, err := dhcpv4.New(dhcpv4.WithHwAddr(mac), dhcpv4.WithMessageType(kind))
	assert.NilError(t, err)
	for _, option := range options {
		req.UpdateOption(option)
	}
	return req.ToBytes()
}

func TestDHCPGrantsOnlyTheReservation(t *testing.T) {
	wants := func(last byte) dhcpv4.Option { return dhcpv4.OptRequestedIPAddress(net.IPv4(10, 0, 0, last)) }
	for name, c := range map[string]struct {
		request []byte
		want    dhcpv4.MessageType
	}{
		"discover":        {dhcpRequest(t, reserved, dhcpv4.MessageTypeDiscover), dhcpv4.MessageTypeOffer},
		"its address":     {dhcpRequest(t, reserved, dhcpv4.MessageTypeRequest, wants(10)), dhcpv4.MessageTypeAck},
		"another address": {dhcpRequest(t, reserved, dhcpv4.MessageTypeRequest, wants(11)), dhcpv4.MessageTypeNak},
		"another server":  {dhcpRequest(t, reserved, dhcpv4.MessageTypeRequest, wants(11), dhcpv4.OptServerIdentifier(net.IPv4(10, 0, 0, 66))), dhcpv4.MessageTypeNone},
		"a stranger":      {dhcpRequest(t, net.HardwareAddr{2, 0, 0, 0, 0, 2}, dhcpv4.MessageTypeDiscover), dhcpv4.MessageTypeNone},
	} {
		got := dhcpv4.MessageTypeNone
		if answer, _ := dhcp.answer(c.request, nil); answer != nil {
			reply, err := dhcpv4.FromBytes(answer)
			assert.NilError(t, err)
			got = reply.MessageType()
		}
		assert.Equal(t, got, c.want, name)
	}
}

func FuzzDHCP(f *testing.F) {
	f.Add(dhcpRequest(f, reserved, dhcpv4.MessageTypeDiscover))
	f.Fuzz(func(t *testing.T, request []byte) {
		if answer, _ := dhcp.answer(request, nil); answer != nil {
			reply, err := dhcpv4.FromBytes(answer)
			assert.NilError(t, err)
			assert.Assert(t, reply.YourIPAddr.IsUnspecified() || reply.YourIPAddr.Equal(leased.AsSlice()))
		}
	})
}

func FuzzDNS(f *testing.F) {
	server := &dnsServer{DNS: &config.DNS{Records: map[string][]netip.Addr{"web": {leased}}, Zone: "lab.internal"}}
	query, err := new(dns.Msg).SetQuestion("Web.", dns.TypeA).Pack()
	assert.NilError(f, err)
	f.Add(query)
	f.Fuzz(func(t *testing.T, request []byte) {
		answer, _ := server.answer(request, nil)
		var reply dns.Msg
		if assert.Assert(t, len(answer) <= dns.MinMsgSize); reply.Unpack(answer) == nil && len(reply.Answer) > 0 {
			assert.Equal(t, dns.CanonicalName(reply.Question[0].Name), "web.")
		}
	})
}

func TestAReusedPidIsLeftAlone(t *testing.T) {
	process := exec.Command("sleep", "1000")
	assert.NilError(t, process.Start())
	defer process.Process.Kill() //nolint:errcheck // it is dead already, if all went well
	n := &config.Network{DataDir: t.TempDir(), Segments: []config.Segment{{DNS: &config.DNS{}}}}
	running := identify(process.Process.Pid)
	for _, noted := range []identity{{running.Pid, "an earlier process"}, running} {
		encoded, _ := json.Marshal(noted)
		assert.NilError(t, os.WriteFile(notePath(n, "id", ServeCommand), encoded, 0o600))
		assert.NilError(t, Stop("id", n))
		assert.Equal(t, identify(running.Pid) == running, noted != running)
	}
}
