package integration

import (
	"bufio"
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"gotest.tools/v3/assert"
	is "gotest.tools/v3/assert/cmp"
)

// guests defines busybox hosts, given as "name network...". The first is the foothold.
func (e *engine) guests(t testing.TB, networks, egress string, hosts ...string) string {
	t.Helper()
	text := fmt.Sprintf("range: {name: net, description: Networks.}\nnetworks: [%s]\nattacker: {entry: operator, host: %s, egress: %s}\nhosts:\n",
		networks, strings.Fields(hosts[0])[0], egress)
	for _, host := range hosts {
		words := strings.Fields(host)
		text += fmt.Sprintf("  - {name: %s, os: {type: linux}, image: %q, resources: {cpus: 1, memory_mb: 128}, interfaces: [{network: %s}]}\n",
			words[0], e.tiny(t), strings.Join(words[1:], "}, {network: "))
	}
	return write(t, text)
}

func TestDHCPAndDNS(t *testing.T) {
	e := ownEngine(t)
	name := e.up(t, e.guests(t, `
  {name: lab, cidr: 10.5.0.0/24, mode: isolated, dhcp: true, dns: {records: [{name: web}, {name: Files.Corp.Test, ip: 10.5.0.200}], nameservers: [10.5.0.99]}},
  {name: twin, cidr: 10.5.0.0/24, mode: isolated, dns: {records: [{name: web, ip: 10.5.0.77}]}},
  {name: bare, cidr: 10.6.0.0/24, mode: isolated}`, "none", "box lab", "web lab", "other twin bare"))
	assert.Equal(t, e.sh(t, name, "box", "ip -4 -o addr show eth0 | awk '{print $4}'; ip route | awk '/default/ {print $3}'; cat /etc/resolv.conf"),
		"10.5.0.10/24\n10.5.0.1\nnameserver 10.5.0.1\nnameserver 10.5.0.99\nsearch lab.internal")

	var uids []string
	for pid, line := range e.processes() {
		if strings.Contains(line, "range-cni") {
			status := procStatus(pid)
			files, _ := os.ReadDir(fmt.Sprintf("/proc/%d/root", pid))
			assert.Equal(t, strings.Trim(status["CapPrm"], "0")+status["NoNewPrivs"]+status["Seccomp"]+strconv.Itoa(len(files)), "120")
			uids = append(uids, strings.Fields(status["Uid"])[0])
		}
	}
	assert.Assert(t, len(uids) == 1 && len(uids[0]) == 10, "one server, with a uid of its own: %v", uids)

	// They do not depend on the engine.
	assert.NilError(t, e.signal("engine.sock", syscall.SIGKILL))
	lookup := func(guest, domain string) string {
		return e.sh(t, name, guest, "nslookup -type=a "+domain+" 10.5.0.1 | awk '/^Address: / {print $2} /find/ {print $NF}' | sort -u")
	}
	for domain, want := range map[string]string{
		"web.": "10.5.0.11", "WEB.lab.internal": "10.5.0.11", "files.corp.test": "10.5.0.200", "box.lab.internal": "NXDOMAIN", "example.test": "REFUSED",
	} {
		assert.Equal(t, lookup("box", domain), want, domain)
	}
	assert.Equal(t, lookup("other", "web."), "10.5.0.77")
	const ask = `printf '#!/bin/sh\n[ $1 != bound ] || echo $ip $mask $router $dns $domain $hostname' >/bound; chmod +x /bound; udhcpc -fqn -t5 -T1 -s /bound 2>/dev/null`
	assert.Equal(t, e.sh(t, name, "web", ask), "10.5.0.11 24 10.5.0.1 10.5.0.1 10.5.0.99 lab.internal web")
	assert.Equal(t, e.sh(t, name, "web", "ip link set eth0 address 02:00:00:00:00:01; "+ask+" || echo no lease"), "no lease")

	// The platform is not on a segment that needs nothing of it, and forwards between none.
	e.sh(t, name, "other", "! arping -c1 -w1 -I eth1 10.6.0.1 && ! arping -c1 -w1 -I eth1 10.5.0.1")
	// Nor does an answer to one segment turn up on its twin, where box has the same address.
	e.sh(t, name, "other", "ping -c2 -W1 10.5.0.1 || true")
	assert.Equal(t, e.sh(t, name, "box", `awk '/^Icmp: [0-9]/ {print $2}' /proc/net/snmp`), "0")
	e.sh(t, name, "box", "! ping -c1 -W2 10.6.0.10")
}

// startCapture returns a function that removes the range and gives what tshark makes of the capture.
func startCapture(t *testing.T, name, network string) func(args ...string) string {
	t.Helper()
	var pcap bytes.Buffer
	cmd := shared.command("capture", name, network)
	cmd.Stdout = &pcap
	said, err := cmd.StderrPipe()
	assert.NilError(t, err)
	assert.NilError(t, cmd.Start())
	line, _ := bufio.NewReader(said).ReadString('\n')
	assert.Equal(t, line, "capturing "+network+"\n")
	return func(args ...string) string {
		shared.try("down", name)
		assert.NilError(t, cmd.Wait())
		tshark := exec.Command("tshark", append([]string{"-r", "-", "-Tfields"}, args...)...)
		tshark.Stdin = &pcap
		r := finish(tshark)
		assert.Equal(t, r.code, 0, r.stderr)
		return r.stdout
	}
}

func TestLayerTwoIsRealAndGoesNoFurther(t *testing.T) {
	file := shared.guests(t, "{name: a, cidr: 10.5.0.0/24, mode: isolated}, {name: b, cidr: 10.5.0.0/24, mode: isolated}", "none",
		"thief a", "victim a", "server a", "apart b")
	name, twin := shared.up(t, file), shared.up(t, file)
	own, otherSegment, otherRange := startCapture(t, name, "a"), startCapture(t, name, "b"), startCapture(t, twin, "a")

	assert.Equal(t, shared.sh(t, name, "victim", "nc 10.5.0.12 80"), "server")
	shared.sh(t, name, "thief", "ip addr add 10.5.0.12/32 dev eth0; arping -U -c2 -I eth0 -s 10.5.0.12 10.5.0.12")
	assert.Equal(t, shared.sh(t, name, "victim", "nc 10.5.0.12 80"), "thief")

	// Only frames between two guests, which the platform is no party to.
	assert.Equal(t, own("-Y", "tcp.len > 0", "-e", "tcp.payload"), fmt.Sprintf("%x\n%x\n", "server\n", "thief\n"))
	for _, elsewhere := range []func(...string) string{otherSegment, otherRange} {
		assert.Equal(t, elsewhere("-Y", "arp or tcp", "-e", "frame.number"), "")
	}
	assert.Assert(t, is.Len(shared.list(t), 0))
}
