package integration

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"gotest.tools/v3/assert"
	is "gotest.tools/v3/assert/cmp"
)

// folder writes files, none of them executable, into a folder.
func folder(t testing.TB, dir string, files map[string]string) string {
	t.Helper()
	for name, content := range files {
		path := filepath.Join(dir, name)
		assert.NilError(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o644)))
	}
	return dir
}

// startsScripts is an image whose init runs whatever a recipe has put in /etc/boot.
func (e *engine) startsScripts(t testing.TB) string {
	t.Helper()
	return e.image(t, "scripted", []string{"sh", "-c", "for s in /etc/boot/*; do sh $s & done; " + tinyInit}, busybox(t))
}

const provisioned = `
range: {name: built, description: Two hosts with recipes.}
networks: [{name: net, cidr: 10.0.0.0/24, mode: isolated}]
hosts:
  - name: web
    os: {type: linux}
    image: &image IMAGE
    interfaces: [{network: net}]
    resources: &small {cpus: 1, memory_mb: 128}
    defense: {firewall: off}
    services: [{name: greeter, port: 8080}]
    provisioning: [{recipe: greeter, version: "1.0", vars: {greeting: "it's $HOME; here", loud: yes}}]
  - {name: db, os: {type: linux}, image: *image, interfaces: [{network: net}], resources: *small, provisioning: [{recipe: data}]}
attacker: {entry: operator, host: db}
`

const greeter = `#!/bin/sh -e
echo $IR_GUEST >>"$RUNS"
printf '%s|' "$greeting" $loud $port $IR_RECIPE "$IR_HOST_DEFENSE" "$IR_GUEST_OS" | $IR_EXEC -- tee /greeting
$IR_PUSH serve.sh /etc/boot/greeter --mode 4750
$IR_EXEC --user 7 --cwd /tmp --script who.sh
status() { "$@" || echo $?; }
{
	status $IR_EXEC -- sh -c 'exit 9'; status $IR_EXEC --budget-ms 200 -- sleep 100; status $IR_EXEC --nonsense; status $IR_PUSH absent /x
	$IR_EXEC -- nc -w20 ` + allowed + ` 80
} | $IR_EXEC -- sh -c 'echo $(cat) >/seen; echo 10.0.0.99 mine >>/etc/hosts'
`

func TestRecipesRunOnceAndOnlyWhereTheyMust(t *testing.T) {
	mockInternet(t)
	dir := t.TempDir()
	e := ownEngine(t, "RUNS="+dir+"/runs")
	file := folder(t, dir, map[string]string{
		"range.yaml":                  strings.Replace(provisioned, "IMAGE", e.startsScripts(t), 1),
		"recipes/greeter/recipe.yaml": "\uFEFFname: greeter\r\nversion: 1.0\r\nentrypoint: run.sh\r\ninputs: {greeting: {}, loud: {default: no}, port: {default: 8080}}\r\n",
		"recipes/greeter/run.sh":      greeter,
		"recipes/greeter/serve.sh":    "nc -ll -p 8080 -e cat /greeting",
		"recipes/greeter/who.sh":      "id -u >who",
		"recipes/data/recipe.yaml":    "entrypoint: run.sh",
		"recipes/data/run.sh":         `echo $IR_GUEST >>"$RUNS"; echo about to fail; $IR_EXEC -- sh -c 'echo in the guest >&2; exit 3'`,
	}) + "/range.yaml"
	ran := func() string {
		text, _ := os.ReadFile(dir + "/runs")
		_ = os.Remove(dir + "/runs")
		return strings.Join(strings.Fields(string(text)), " ")
	}
	data := func(script string) {
		folder(t, dir, map[string]string{"recipes/data/run.sh": `echo $IR_GUEST >>"$RUNS"; ` + script})
	}
	assert.Assert(t, is.Regexp(`guest db: the recipe data failed: exit status 3\n.*\n  about to fail\n  in the guest`, e.try("up", file).stderr))
	assert.Equal(t, ran(), "web db")
	assert.Assert(t, is.Len(e.list(t), 0))

	// Nothing was kept of that, and two at once build once.
	data("$IR_EXEC -- sh -c 'echo first >/data'")
	other := make(chan result)
	go func() { other <- e.try("build", file) }()
	name := e.up(t, file)
	assert.Equal(t, (<-other).code, 0)
	assert.Equal(t, ran(), "web db")
	assert.Equal(t, e.sh(t, name, "db", "nc 10.0.0.10 8080"), `it's $HOME; here|true|8080|greeter|{"firewall":false}|{"db":"linux","web":"linux"}|`)
	// An emulated server rehearses a connection, of which nothing is left.
	rehearses := os.Getenv("RANGECTL_ACCEL") == "tcg" && runtime.GOMAXPROCS(0) > 1
	eventually(t, "it has rehearsed", func() bool {
		return e.sh(t, name, "web", "grep -cvx 0 /sys/class/net/lo/statistics/rx_packets || true; grep -c 0100007F /proc/net/tcp || true") == map[bool]string{true: "1\n0", false: "0\n0"}[rehearses]
	})
	assert.Equal(t, e.sh(t, name, "web", "cat /seen /tmp/who; stat -c '%a %u' /etc/boot/greeter; tail -1 /etc/hosts; ls /sys/class/net; ip route; cat /etc/resolv.conf"),
		"9 124 2 2 "+machine+"\n7\n4750 0\n10.0.0.99 mine\neth0\nlo\n10.0.0.0/24 dev eth0 scope link  src 10.0.0.10")

	// An edit runs that host's recipes alone. Once they have had to do with another host, the two are built together.
	data("$IR_EXEC -- sh -c 'for i in $(seq 100); do nc 10.0.0.10 80 >/data && exit; sleep 0.1; done; exit 1'")
	assert.Equal(t, e.sh(t, e.up(t, file), "db", "cat /data"), "web")
	assert.Equal(t, ran(), "db")
	e.must(t, "build", file)
	assert.Equal(t, ran(), "")
	data("IR_GUEST=web $IR_EXEC -- rm /etc/boot/greeter")
	assert.Assert(t, is.Regexp(`guest web: service-not-verified: "greeter": nothing listens on port 8080`, e.try("build", file, "--ready-timeout", "5s").stderr))
	assert.Equal(t, ran(), "web db")
}

func TestEachSampleBootsWithItsOwnDraws(t *testing.T) {
	mockInternet(t)
	e := ownEngine(t)
	file := folder(t, t.TempDir(), map[string]string{
		"range.yaml": `
range: {name: drawn, description: A service on a port that is drawn.}
variables: {port: {type: port, default: 2222, draw: boot}, word: {type: choice, choices: [usual, "o'ther"], default: usual, draw: boot}}
networks: [{name: net, cidr: 10.0.0.0/24, mode: isolated}]
hosts:
  - {name: web, os: {type: linux}, image: &image ` + e.startsScripts(t) + `, interfaces: [{network: net}], resources: &small {cpus: 1, memory_mb: 128},
     services: [{name: moved, port: "{{port}}"}], provisioning: [{recipe: moved}]}
attacker: {entry: external, image: *image, interfaces: [{network: net}], resources: *small}`,
		"recipes/moved/recipe.yaml": "entrypoint: run",
		"recipes/moved/run":         "$IR_PUSH serve /etc/boot/moved",
		"recipes/moved/serve":       "nc -ll -p $(tr -dc 0-9 </etc/guestd/draws.json) -e cat /etc/guestd/draws.json",
	}) + "/range.yaml"
	for range 3 {
		e.up(t, file)
	}
	var listed []struct {
		Name  string
		Draws struct{ Port int }
	}
	assert.NilError(t, json.Unmarshal([]byte(e.must(t, "ls", "--json")), &listed))
	ports := map[int]bool{}
	for _, r := range listed {
		ports[r.Draws.Port] = true
		assert.Equal(t, e.sh(t, r.Name, "attacker", fmt.Sprint("test ! -e /etc/guestd; nc 10.0.0.10 ", r.Draws.Port)), fmt.Sprintf(`{"port":%d,"word":"o'ther"}`, r.Draws.Port))
	}
	assert.Assert(t, len(listed) == 3 && len(ports) > 1 && !ports[2222], ports)
}

func TestActivitiesRunOnTheirSchedules(t *testing.T) {
	file := folder(t, t.TempDir(), map[string]string{
		"range.yaml": `
range: {name: busy, description: A host with users at work.}
networks: [{name: net, cidr: 10.0.0.0/24, mode: isolated}]
hosts:
  - name: desk
    os: {type: linux}
    image: debian-12
    interfaces: [{network: net}]
    scheduled_activity: [{script: "day/50% tick.sh", schedule: every 1s, user: nobody}, {script: once.py, schedule: "@boot"}]
attacker: {entry: operator, host: desk}`,
		"activities/day/50% tick.sh": "id -un >>/var/tmp/ticks",
		"activities/once.py":         "#!/usr/bin/env python3\nimport os\nprint(os.getuid(), file=open('/once', 'a'))",
	}) + "/range.yaml"
	name := shared.up(t, file)
	assert.Equal(t, shared.sh(t, name, "desk", `rm -f /var/tmp/ticks; until [ "$(cat /var/tmp/ticks | wc -l)" -ge 2 ]; do sleep 0.5; done; head -2 /var/tmp/ticks; cat /once`), "nobody\nnobody\n0")
	assert.Assert(t, is.Contains(shared.try("exec", name, "desk", "--", "sh", "-c", "cat /usr/local/lib/activities/*tick").stderr, "Permission denied"))

	// Being provisioned, the guest has its programs in memory, and not its other files.
	const fromDisk = `sh -c 'cat $0 >/dev/null; grep ^read_bytes /proc/$$/io' `
	assert.Equal(t, shared.sh(t, name, "desk", fromDisk+"/usr/bin/ssh"), "read_bytes: 0")
	assert.Assert(t, shared.sh(t, name, "desk", fromDisk+"/var/lib/dpkg/info/bash.list") != "read_bytes: 0")
}
