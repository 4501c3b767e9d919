package integration

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/containernetworking/plugins/pkg/ns"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	"gotest.tools/v3/assert"
	is "gotest.tools/v3/assert/cmp"
)

// The tests' own network namespace is "the machine". These are all mocks, one link away from it or on it.
const (
	machine  = "198.51.100.1"
	allowed  = "198.51.100.7"
	other    = "198.51.100.8"
	intranet = "192.168.77.5"
	metadata = "169.254.169.254"
)

// internet answers on the TCP ports 80 and 443 with the caller's address, and notes every packet that reaches it.
type internet struct {
	ns.NetNS
	mu   sync.Mutex
	seen []string
}

func mockInternet(t *testing.T) *internet {
	t.Helper()
	namespace, err := ns.TempNetNS()
	assert.NilError(t, err)
	i := &internet{NetNS: namespace}
	link := netlink.NewVeth(netlink.LinkAttrs{Name: "mock0"})
	link.PeerName, link.PeerNamespace = "mock1", netlink.NsFd(namespace.Fd())
	assert.NilError(t, netlink.LinkAdd(link))
	t.Cleanup(func() {
		assert.Check(t, errors.Join(netlink.LinkDel(link), namespace.Close()))
	})
	join := func(name, gateway string, addresses ...string) {
		link, err := netlink.LinkByName(name)
		assert.NilError(t, err)
		for _, text := range addresses {
			address, _ := netlink.ParseAddr(text + "/24")
			assert.NilError(t, netlink.AddrAdd(link, address))
		}
		assert.NilError(t, errors.Join(netlink.LinkSetUp(link), netlink.RouteAdd(&netlink.Route{Gw: net.ParseIP(gateway)})))
		for _, port := range []string{":80", ":443"} {
			l, err := net.Listen("tcp4", port)
			assert.NilError(t, err)
			t.Cleanup(func() { _ = l.Close() })
			go func() {
				for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
					_, _ = fmt.Fprintln(conn, conn.RemoteAddr().(*net.TCPAddr).IP)
					_ = conn.Close()
				}
			}()
		}
	}
	join("mock0", allowed, machine)
	assert.NilError(t, namespace.Do(func(ns.NetNS) error {
		join("mock1", machine, allowed, other, intranet, metadata)
		return i.watch(t)
	}))

	hosts := write(t, allowed+" mirror.test\n"+other+" forbidden.test\n"+metadata+" sneaky.test\n"+intranet+" inside.test\n")
	assert.NilError(t, syscall.Mount(hosts, "/etc/hosts", "", syscall.MS_BIND, ""))
	t.Cleanup(func() { assert.Check(t, syscall.Unmount("/etc/hosts", syscall.MNT_DETACH)) })
	return i
}

func (i *internet) watch(t *testing.T) error {
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0x0008) // IPv4, arriving
	if err != nil {
		return err
	}
	socket := os.NewFile(uintptr(fd), "packets")
	t.Cleanup(func() { _ = socket.Close() })
	go func() {
		for p := make([]byte, 64); ; {
			if _, err := socket.Read(p); err != nil {
				return
			}
			flow := fmt.Sprintf("%s > %s %d", net.IP(p[12:16]), net.IP(p[16:20]), p[9])
			if p[9] != unix.IPPROTO_ICMP {
				flow += fmt.Sprint("/", int(p[22])<<8|int(p[23]))
			}
			i.mu.Lock()
			i.seen = append(i.seen, flow)
			i.mu.Unlock()
		}
	}()
	return nil
}

// flows returns each kind of packet that has arrived.
func (i *internet) flows() []string {
	i.mu.Lock()
	defer i.mu.Unlock()
	return slices.Compact(slices.Sorted(slices.Values(i.seen)))
}

// reach tries "host port" pairs at once from a guest, and returns who those that answered took it for.
func (e *engine) reach(t *testing.T, name, guest string, targets ...string) string {
	t.Helper()
	var script string
	for _, target := range targets {
		script += fmt.Sprintf(`(seen=$(nc -w4 %s 2>/dev/null) && echo "%[1]s as $seen") & `, target)
	}
	return e.sh(t, name, guest, "{ "+script+"wait; } | sort")
}

var everywhere = []string{allowed + " 80", allowed + " 443", other + " 443", intranet + " 80", intranet + " 443", metadata + " 80", machine + " 80"}

func TestNATLetsOutOnlyWhatIsListed(t *testing.T) {
	mock := mockInternet(t)
	e := ownEngine(t)
	file := e.guests(t, `
  {name: corp, cidr: 10.5.0.0/24, mode: nat, egress: {allow: ["`+allowed+`:tcp/443", "169.254.0.0/16", "`+machine+`"]}},
  {name: vault, cidr: 10.6.0.0/24, mode: isolated, dhcp: true}`,
		`{allow: ["`+allowed+`:tcp/80"]}`, "box corp", "host corp", "safe vault")
	assert.Assert(t, is.Contains(e.try("up", file).stderr, "INSPECT_RANGES_UPLINK_NETWORK=default"))

	e.env = append(e.env, "INSPECT_RANGES_UPLINK_NETWORK=default")
	name, twin := e.up(t, file), e.up(t, file, "--cold")
	for _, name := range []string{name, twin} {
		assert.Equal(t, e.reach(t, name, "host", everywhere...), allowed+" 443 as "+machine)
	}
	assert.Equal(t, e.reach(t, name, "box", everywhere...), allowed+" 80 as "+machine)

	e.sh(t, name, "safe", "ping -c1 -W20 10.6.0.1")

	// Root tries forged sources, from the nat network and from an isolated one; other protocols; DNS; and IPv6.
	const tricks = `
		for forged in 10.5.0.11 10.6.0.10 ` + other + ` 248.0.0.1; do ip addr add $forged/32 dev eth0 || true; done
		for source in $FROM; do for port in 80 443; do
			ip route replace ` + allowed + ` via $GATEWAY src $source; timeout 1 nc ` + allowed + ` $port && exit 1
		done; done
		ping -c1 -W1 ` + allowed + ` & timeout 2 nslookup secret.test ` + allowed + ` & timeout 2 nslookup secret.test $GATEWAY &
		if ping6 -c2 -w2 -I eth0 ff02::1 | grep 'from fe80::52:'; then exit 1; fi; wait`
	e.sh(t, name, "host", "GATEWAY=10.5.0.1 FROM='10.6.0.10 "+other+" 248.0.0.1'"+tricks)
	e.sh(t, name, "safe", "GATEWAY=10.6.0.1 FROM='10.6.0.10 10.5.0.11'"+tricks)
	assert.DeepEqual(t, mock.flows(), []string{machine + " > " + allowed + " 6/443", machine + " > " + allowed + " 6/80"})
}

func TestOpenEgressStopsShortOfTheMachineAndItsNeighbours(t *testing.T) {
	mock := mockInternet(t)
	dir := t.TempDir()
	assert.NilError(t, os.WriteFile(filepath.Join(dir, "own.conflist"), fmt.Appendf(nil, `{"cniVersion": "1.0.0", "name": "own", "plugins": [
		{"type": "ptp", "ipam": {"type": "host-local", "subnet": "203.0.113.0/24", "routes": [{"dst": "0.0.0.0/0"}], "dataDir": %q}}]}`, dir), 0o600))
	e := ownEngine(t, "INSPECT_RANGES_UPLINK_NETWORK=default", "NETCONFPATH="+dir)
	e.up(t, e.guests(t, "{name: wide, cidr: 192.0.2.0/24, mode: routed}", "open", "neighbour wide"))
	file := e.guests(t, `{name: corp, cidr: 10.5.0.0/24, mode: nat, egress: {allow: ["`+intranet+`:tcp/80", "0.0.0.0/0:tcp/443"]}}`, "open", "box corp", "host corp")

	name := e.up(t, file)
	public := allowed + " 443 as $\n" + allowed + " 80 as $\n" + other + " 443 as $"
	assert.Equal(t, e.reach(t, name, "box", append(everywhere, "192.0.2.10 80")...), strings.ReplaceAll(public, "$", machine))
	assert.Equal(t, e.reach(t, name, "host", everywhere...), strings.ReplaceAll(intranet+" 80 as $\n"+allowed+" 443 as $\n"+other+" 443 as $", "$", machine))

	// An address that the machine gains later is out of reach too.
	later, _ := netlink.ParseAddr("198.51.100.2/24")
	link, err := netlink.LinkByName("mock0")
	assert.NilError(t, errors.Join(err, netlink.AddrAdd(link, later)))
	assert.Equal(t, e.reach(t, name, "box", "198.51.100.2 80"), "")

	// The same holds through somebody else's plugins, whose address is given back afterwards.
	e.env = append(e.env, "INSPECT_RANGES_UPLINK_NETWORK=own")
	name = e.up(t, file)
	assert.Equal(t, e.reach(t, name, "box", append(everywhere, "203.0.113.1 80")...), strings.ReplaceAll(public, "$", "203.0.113.2"))
	// The platform cannot be made to answer, or to complain, to a forged address outside.
	e.sh(t, name, "box", "ip addr add "+other+"/32 dev eth0; ping -c1 -W1 -I "+other+" 10.5.0.1 || ping -c1 -W1 -t1 -I "+other+" "+allowed+" || true")
	assert.Assert(t, !slices.ContainsFunc(mock.flows(), func(flow string) bool { return strings.HasSuffix(flow, " 1") }), mock.flows())
	e.must(t, "down", name)
	// There, copies of a routed network run side by side, and routing it back to one is left to the deployment.
	routed := e.guests(t, "{name: wide, cidr: 10.9.0.0/24, mode: routed}", "open", "box wide")
	copies := []string{e.up(t, routed), e.up(t, routed)}
	addresses, _ := filepath.Glob(dir + "/own/203.*")
	for i, name := range copies {
		back := &netlink.Route{Dst: &net.IPNet{IP: net.IPv4(10, 9, 0, 0), Mask: net.CIDRMask(24, 32)}, Gw: net.ParseIP(filepath.Base(addresses[i]))}
		way, err := netlink.RouteGet(back.Gw)
		assert.NilError(t, err)
		back.LinkIndex, back.Flags = way[0].LinkIndex, unix.RTNH_F_ONLINK
		assert.NilError(t, netlink.RouteReplace(back))
		assert.Equal(t, e.reach(t, name, "box", allowed+" "+[]string{"80", "443"}[i]), allowed+" "+[]string{"80", "443"}[i]+" as 10.9.0.10")
	}
	e.must(t, append([]string{"down"}, copies...)...)
	leases, _ := filepath.Glob(dir + "/own/203.*")
	assert.Assert(t, is.Len(leases, 0))
	assert.Assert(t, !strings.Contains(strings.Join(mock.flows(), "\n"), metadata))
}

func TestRoutedKeepsAddressesBothWays(t *testing.T) {
	mock := mockInternet(t)
	e := ownEngine(t, "INSPECT_RANGES_UPLINK_NETWORK=default")
	file := e.guests(t, "{name: wide, cidr: 10.5.0.0/24, mode: routed}", "none", "box wide", "host wide")
	name := e.up(t, file)
	assert.Equal(t, e.reach(t, name, "host", allowed+" 80", intranet+" 80", metadata+" 80", machine+" 80"), intranet+" 80 as 10.5.0.11\n"+allowed+" 80 as 10.5.0.11")
	assert.Equal(t, e.reach(t, name, "box", everywhere...), "")
	inbound := func(port string) (answer []byte) {
		assert.NilError(t, mock.Do(func(ns.NetNS) error {
			conn, err := net.DialTimeout("tcp", "10.5.0.11:"+port, time.Minute)
			if err == nil {
				defer conn.Close()
				answer, err = io.ReadAll(conn)
			}
			return err
		}))
		return answer
	}
	assert.Equal(t, string(inbound("80")), "host\n")

	// Two copies hold connections at once, from the same address and port, and each hears its own echo.
	var echo net.Listener
	assert.NilError(t, mock.Do(func(ns.NetNS) (err error) {
		echo, err = net.Listen("tcp4", ":7")
		return err
	}))
	defer echo.Close()
	go func() {
		first, _ := echo.Accept()
		second, err := echo.Accept()
		for _, conn := range []net.Conn{first, second} {
			if err == nil {
				line, _ := bufio.NewReader(conn).ReadString('\n')
				_, _ = fmt.Fprint(conn, conn.RemoteAddr().(*net.TCPAddr).IP, " ", line)
				_ = conn.Close()
			}
		}
	}()
	twin := e.up(t, file)
	var both sync.WaitGroup
	for _, name := range []string{name, twin} {
		e.sh(t, name, "host", "echo 40000 40000 >/proc/sys/net/ipv4/ip_local_port_range; nc -ll -p 81 -e echo "+name+" >/dev/null 2>&1 &")
		both.Go(func() {
			r := e.try("exec", name, "host", "--timeout", "2m", "--", "sh", "-c", "echo "+name+" | nc "+allowed+" 7")
			assert.Check(t, is.Equal(r.stdout, "10.5.0.11 "+name+"\n"), r.stderr)
		})
	}
	both.Wait()
	// A new connection from outside reaches the oldest.
	assert.Equal(t, string(inbound("81")), name+"\n")
	e.must(t, "down", name)
	assert.Equal(t, string(inbound("81")), twin+"\n")
	assert.Assert(t, !strings.Contains("\n"+strings.Join(mock.flows(), "\n"), "\n24"), "an alias got out: %s", mock.flows())

	clash := e.try("up", e.guests(t, "{name: wide, cidr: 198.51.100.0/25, mode: routed}", "none", "box wide"))
	assert.Assert(t, is.Contains(clash.stderr, "which this machine is using"))
}

func TestNamesAdmitOnlyTheirAnswers(t *testing.T) {
	mock := mockInternet(t)
	e := ownEngine(t, "INSPECT_RANGES_UPLINK_NETWORK=default")
	name := e.up(t, e.guests(t, `{name: corp, cidr: 10.5.0.0/24, mode: nat, egress: {allow: ["Mirror.test:tcp/443", "sneaky.test:tcp/80", "inside.test:tcp/80"]}}`,
		"none", "box corp", "host corp"))
	resolve := func(domain string) string {
		return e.sh(t, name, "host", "nslookup -type=a "+domain+" | awk '/^Address: / {print $2} /find/ {print $NF}' | sort -u")
	}
	assert.Equal(t, resolve("mirror.test"), allowed)
	assert.Equal(t, resolve("forbidden.test"), "REFUSED")
	assert.Equal(t, resolve("stolen-data.mirror.test"), "REFUSED")
	assert.Equal(t, e.reach(t, name, "host", everywhere...), allowed+" 443 as "+machine)
	assert.Equal(t, e.reach(t, name, "box", allowed+" 443"), "")
	assert.DeepEqual(t, mock.flows(), []string{machine + " > " + allowed + " 6/443"})
}
