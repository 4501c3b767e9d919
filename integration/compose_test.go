package integration

import (
	"fmt"
	"net"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/miekg/dns"
	"gotest.tools/v3/assert"
	is "gotest.tools/v3/assert/cmp"

	"ranges/cni-plugin/firewall"
)

// mockResolver is the machine's own, on its loopback as systemd's is. It knows one name.
func mockResolver(t *testing.T) {
	t.Helper()
	conn, err := net.ListenPacket("udp4", "127.0.0.53:53")
	assert.NilError(t, err)
	go dns.ActivateAndServe(nil, conn, dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) { //nolint:errcheck // it ends with the socket
		reply := new(dns.Msg).SetReply(query)
		if q := query.Question[0]; q.Name != "outside.test." {
			reply.Rcode = dns.RcodeNameError
		} else if record, _ := dns.NewRR(q.Name + " A " + allowed); q.Qtype == dns.TypeA {
			reply.Answer = []dns.RR{record}
		}
		_ = w.WriteMsg(reply)
	}))
	assert.NilError(t, syscall.Mount(write(t, "nameserver 127.0.0.53\n"), "/etc/resolv.conf", "", syscall.MS_BIND, ""))
	t.Cleanup(func() {
		assert.Check(t, conn.Close())
		assert.Check(t, syscall.Unmount("/etc/resolv.conf", syscall.MNT_DETACH))
	})
}

func iptables(t *testing.T, program string, args ...string) string {
	t.Helper()
	output, err := exec.Command(program, args...).Output()
	assert.NilError(t, err)
	return strings.TrimSpace(string(output))
}

func TestADefaultNetworkHasDockersWayOutAndNoOtherHas(t *testing.T) {
	mock := mockInternet(t)
	mockResolver(t)
	e := ownEngine(t)
	t.Cleanup(func() { assert.Check(t, firewall.Remove("filter")) })
	// As Docker leaves a machine, with either kind of iptables.
	for _, program := range []string{"iptables-nft", "iptables-legacy"} {
		iptables(t, program, "-P", "FORWARD", "DROP")
		t.Cleanup(func() {
			assert.Check(t, is.Equal(iptables(t, program, "-S", "FORWARD"), "-P FORWARD DROP"))
			iptables(t, program, "-P", "FORWARD", "ACCEPT")
		})
	}
	name := e.up(t, write(t, fmt.Sprintf(`
x-small: &small {image: %q, mem_limit: 128m}
services:
  default: {<<: *small}
  inner: {<<: *small, networks: [inner], cap_add: [NET_ADMIN]}
  bridged: {<<: *small, network_mode: bridge}
networks: {inner: {internal: true}}`, e.tiny(t))))

	public := strings.ReplaceAll(allowed+" 443 as $\n"+allowed+" 80 as $\n"+other+" 443 as $", "$", machine)
	assert.Equal(t, e.reach(t, name, "default", append(everywhere, "172.17.0.2 80", "172.19.0.2 80")...), public)
	resolve := func(guest, domain string) string {
		return e.sh(t, name, guest, "nslookup -type=a "+domain+" | awk '/^Address: / {print $2} /find/ {print $NF}' | sort -u")
	}
	assert.Equal(t, resolve("default", "outside.test"), allowed)
	assert.Equal(t, resolve("bridged", "outside.test"), allowed)
	assert.Equal(t, resolve("default", "inner"), "NXDOMAIN")
	assert.Assert(t, is.Contains(iptables(t, "iptables-nft", "-S", "FORWARD"), "-i range-"))

	before := mock.flows()
	assert.Equal(t, resolve("inner", "outside.test"), "SERVFAIL")
	e.sh(t, name, "inner", "ip route add default via 172.19.0.1; ! ping -c1 -W1 "+allowed)
	assert.DeepEqual(t, mock.flows(), before)
}

func TestASnapshotOfServicesHasTheirVolumes(t *testing.T) {
	t.Parallel()
	e := shared
	name := e.up(t, write(t, fmt.Sprintf(`
x-small: &small {image: %q, mem_limit: 128m, network_mode: none, volumes: ["data:/data"]}
services:
  a: {<<: *small, command: touch /data/first}
  b: {<<: *small, command: sh -c 'while :; do echo >>/data/ticks; sleep 0.1; done'}
  c: {<<: *small}
volumes: {data: {}}`, e.tiny(t))))
	e.sh(t, name, "c", "echo before >/data/file")
	e.must(t, "snapshot", name, "services")
	t.Cleanup(func() { e.must(t, "snapshots", "rm", "services") })
	e.sh(t, name, "c", "echo after >/data/file")

	// The service that keeps the volume had ended before any of this.
	fork := e.up(t, "--from", "services")
	assert.Equal(t, e.sh(t, fork, "c", "rm /data/ticks; until [ -e /data/ticks ]; do sleep 0.1; done; cat /data/file /data/first"), "before")
	assert.Assert(t, is.Contains(e.try("exec", fork, "a", "--", "true").stderr, "exited with status 0"))
}
