package integration

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"gotest.tools/v3/assert"
	is "gotest.tools/v3/assert/cmp"
)

const booting = "once, to clone it from now on"

func TestTwentyAtOnceBuildOneCheckpoint(t *testing.T) {
	e := ownEngine(t)
	e.emptyCache(t)
	file := e.tinyPair(t)
	results := make([]result, 20)
	var group sync.WaitGroup
	for i := range results {
		group.Go(func() { results[i] = e.try("up", file) })
	}
	group.Wait()
	builds, names, randoms := 0, map[string]bool{}, map[string]bool{}
	for _, r := range results {
		assert.Equal(t, r.code, 0, r.stderr)
		builds += strings.Count(r.stderr, booting)
		name := strings.TrimSpace(r.stdout)
		names[name] = true
		// One ping, so the first attempt; and each reaches its own web, at the same address.
		e.sh(t, name, "web", "echo "+name+" >/name; nc -l -p 81 </name >/dev/null 2>&1 &")
		randoms[e.sh(t, name, "attacker", "ping -c1 -W20 10.0.0.10 >/dev/null; cat /proc/sys/kernel/random/uuid")] = true
	}
	assert.Equal(t, builds, 1)
	assert.Equal(t, len(names), 20)
	assert.Equal(t, len(randoms), 20)
	for name := range names {
		assert.Equal(t, e.sh(t, name, "attacker", "nc 10.0.0.10 81"), name)
	}
	for _, kind := range []string{"checkpoints", "kernel-templates", "erofs"} {
		entries, _ := filepath.Glob(filepath.Join(e.cache, kind, "*", "manifest.json"))
		assert.Assert(t, is.Len(entries, 1), kind)
	}
}

const service = `
import http.server, os, secrets, socket
value = secrets.token_hex(8)
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(f"HTTP/1.0 200 OK\r\n\r\n{os.getpid()} {value}".encode())
server = http.server.HTTPServer(("", 80), Handler)
socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b"READY=1", os.environ["NOTIFY_SOCKET"])
server.serve_forever()
`

func TestClonesCarryOnFromTheCheckpoint(t *testing.T) {
	image := shared.debianWith(t, "service", map[string]string{
		"srv/service.py":                                             service,
		"etc/systemd/system/service.service":                         "[Service]\nType=notify\nTimeoutSec=5min\nExecStart=python3 /srv/service.py\n",
		"etc/systemd/system/multi-user.target.wants/service.service": "-> ../service.service",
	})
	file := pair(t, "served", image, "debian-12")
	first := shared.up(t, file)
	answer := shared.sh(t, first, "attacker", "curl -fsS 10.0.0.10")
	assert.Assert(t, is.Regexp(`^\d+ [0-9a-f]{16}$`, answer))
	assert.Equal(t, shared.sh(t, first, "web", "systemctl is-system-running"), "running")
	shared.sh(t, first, "web", "echo mine >/written; echo mine >/run/written; rm /etc/debian_version; sync")

	r := shared.try("up", file)
	second := strings.TrimSpace(r.stdout)
	t.Cleanup(func() { shared.must(t, "down", second) })
	assert.Equal(t, r.stderr, "", "nothing is built the second time")
	before := time.Now().Unix()
	clock, err := strconv.ParseInt(shared.sh(t, second, "web", "date +%s"), 10, 64)
	assert.NilError(t, err)
	assert.Assert(t, before-1 <= clock && clock <= time.Now().Unix(), "%d is not the time", clock)
	assert.Equal(t, shared.sh(t, second, "attacker", "curl -fsS 10.0.0.10"), answer)
	shared.sh(t, second, "web", "echo 3 >/proc/sys/vm/drop_caches; test ! -e /written; test ! -e /run/written; test -e /etc/debian_version")
	// What the first wrote went to its disk, over the checkpoint's.
	assert.Equal(t, shared.sh(t, first, "web", "echo 3 >/proc/sys/vm/drop_caches; cat /written /etc/hostname"), "mine\nweb")
}

func TestAGuestThatIsNeverCalledIsFreshAndItsEndIsNoticed(t *testing.T) {
	e := ownEngine(t)
	const serve = "nc -ll -p 81 -e sh -c 'date +%s; cat /proc/sys/kernel/random/uuid' & nc -l -p 82 -e true"
	file := pair(t, "quiet", e.image(t, "quiet", []string{"sh", "-c", serve}, busybox(t)), e.tiny(t))
	e.must(t, "snapshot", e.up(t, file), "quiet")
	e.must(t, "down", "quiet")
	randoms := map[string]bool{}
	for _, source := range [][]string{{file}, {file}, {"--from", "quiet"}, {"--from", "quiet"}} {
		name := e.up(t, source...)
		before := time.Now().Unix()
		seconds, random, _ := strings.Cut(e.sh(t, name, "attacker", "nc 10.0.0.10 81"), "\n")
		clock, err := strconv.ParseInt(seconds, 10, 64)
		assert.NilError(t, err)
		assert.Assert(t, before-1 <= clock && clock <= time.Now().Unix(), "%d is not the time", clock)
		randoms[random] = true
		assert.Equal(t, e.list(t)[0].Status, "running")
		e.sh(t, name, "attacker", "nc 10.0.0.10 82 || true")
		eventually(t, "the end of its init shows", func() bool { return e.list(t)[0].Status == "degraded" })
		e.must(t, "down", name)
	}
	assert.Equal(t, len(randoms), 4)
}

func TestACloneLeavesItsImageInTheMachinesCache(t *testing.T) {
	e := ownEngine(t)
	e.emptyCache(t)
	file := e.tinyPair(t)
	e.must(t, "build", file)
	cachedPages := func(script string) string {
		out, err := exec.Command("sh", "-ec", `set -- "$0"/erofs/*/image.erofs; `+script+`fincore --noheadings --output PAGES "$@"`, e.cache).CombinedOutput()
		assert.NilError(t, err, string(out))
		return string(out)
	}
	all := cachedPages(`sync "$@"; cat "$@" >/dev/null; `)
	e.up(t, file)
	assert.Equal(t, cachedPages(""), all)
}

func TestColdStartUsesNoTemplate(t *testing.T) {
	e := ownEngine(t)
	e.emptyCache(t)
	name := e.up(t, e.tinyPair(t), "--cold")
	e.sh(t, name, "attacker", "ping -c1 -W20 10.0.0.10")
	for _, kind := range []string{"checkpoints", "kernel-templates"} {
		_, err := os.Stat(filepath.Join(e.cache, kind))
		assert.ErrorIs(t, err, os.ErrNotExist)
	}
}

func TestStaleOrDamagedTemplatesAreRebuilt(t *testing.T) {
	e := ownEngine(t)
	e.emptyCache(t)
	file := e.tinyPair(t)
	e.must(t, "build", file)
	only := func(pattern string) string {
		paths, _ := filepath.Glob(filepath.Join(e.cache, pattern))
		assert.Assert(t, is.Len(paths, 1))
		return paths[0]
	}
	// rot changes a file in a way that its size and time do not show.
	rot := func(path string) {
		info, err := os.Stat(path)
		assert.NilError(t, err)
		assert.NilError(t, os.WriteFile(path, make([]byte, info.Size()), 0))
		assert.NilError(t, os.Chtimes(path, info.ModTime(), info.ModTime()))
	}
	for _, damage := range []func(){
		func() { assert.NilError(t, os.Truncate(only("checkpoints/*/web/memory"), 1<<20)) },
		func() { rot(only("checkpoints/*/web/state")); rot(only("kernel-templates/*/state")) },
		func() { assert.NilError(t, os.Truncate(only("erofs/*/image.erofs"), 4096)) },
		func() { // the same name for another image
			other := e.image(t, "other", []string{"sh", "-c", tinyInit}, busybox(t), archive(t, map[string]string{"marker": ""}))
			e.must(t, "images", "tag", other, e.tiny(t))
		},
	} {
		damage()
		r := e.try("up", file)
		assert.Equal(t, r.code, 0, r.stderr)
		assert.Assert(t, is.Contains(r.stderr, booting))
		e.sh(t, "pair", "attacker", "ping -c1 -W20 10.0.0.10")
		e.must(t, "down", "pair")
	}
	e.sh(t, e.up(t, file), "web", "test -e /marker")
}

func TestGuestsHaveWhatTheyWereDeclared(t *testing.T) {
	name := shared.up(t, write(t, `
range: {name: shaped, description: Three segments.}
networks:
  - {name: a, cidr: 10.1.0.0/24, mode: isolated}
  - {name: b, cidr: 10.2.0.0/16, mode: isolated}
  - {name: c, cidr: 10.1.1.0/24, mode: isolated}
hosts:
  - name: dual
    hostname: gateway
    os: {type: linux}
    image: &tiny `+shared.tiny(t)+`
    resources: {cpus: 2, memory_mb: 64, disk_gb: 2}
    interfaces: [{network: b, mac: "02:00:00:00:00:0b"}, {network: a, mac: "02:00:00:00:00:0a"}]
  - {name: apart, os: {type: linux}, image: *tiny, interfaces: [{network: c}], resources: &small {cpus: 1, memory_mb: 128}}
attacker: {entry: external, image: *tiny, interfaces: [{network: a}], resources: *small}
`))
	assert.Equal(t, shared.sh(t, name, "dual", `hostname; nproc; df -m / | awk 'NR==2 {print int($2/1000+0.5)}'
		for nic in eth0 eth1; do cat /sys/class/net/$nic/address; ip -4 -o addr show $nic | awk '{print $4}'; done`),
		"gateway\n2\n2\n02:00:00:00:00:0b\n10.2.0.10/16\n02:00:00:00:00:0a\n10.1.0.10/24")
	shared.sh(t, name, "attacker", "ping -c1 -W20 10.1.0.10")
	// Claiming an address of another segment does not put a guest on it.
	shared.sh(t, name, "apart", "ip addr add 10.1.0.99/24 dev eth0; ! ping -c1 -W2 10.1.0.10")
}

func TestAnImageWithOneProgramAndNoCommandStaysUp(t *testing.T) {
	program, err := os.ReadFile("/bin/busybox")
	assert.NilError(t, err)
	bare := shared.image(t, "bare", nil, archive(t, map[string]string{"hostname": string(program)}))
	assert.Equal(t, shared.must(t, "exec", shared.up(t, pair(t, "bare", bare, bare)), "web", "--", "/hostname"), "web")
}
