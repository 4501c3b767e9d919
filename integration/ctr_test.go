package integration

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"gotest.tools/v3/assert"
	is "gotest.tools/v3/assert/cmp"
)

func run(args ...string) []string {
	return append([]string{"ctr", "run", "--rm", "--runtime", "io.containerd.range.v2"}, args...)
}

func TestCtrRunsAnyImageInAVM(t *testing.T) {
	e := ownEngine(t)
	image := e.tiny(t)
	host, err := os.ReadFile("/proc/version")
	assert.NilError(t, err)

	r := e.feed(strings.NewReader("input\n"), run("--env", "A=b c", "--cwd", "/tmp", "--user", "12:34", image, "one",
		"sh", "-c", `read line; echo $line $$ "$A" $PWD $(id -u):$(id -g) $(ulimit -n); cat /proc/version >&2; exit 42`)...)
	assert.Equal(t, r.code, 42, r.stderr)
	assert.Equal(t, r.stdout, "input 1 b c /tmp 12:34 1024\n")
	assert.Assert(t, strings.HasPrefix(r.stderr, "Linux version") && r.stderr != string(host), r.stderr)

	// The spec's capabilities and read-only paths hold, and no output is lost when init exits.
	out := e.must(t, run(image, "two", "sh", "-c", "grep CapEff /proc/1/status; ! echo 1 >/proc/sys/vm/drop_caches && seq 100000")...)
	assert.Assert(t, strings.HasPrefix(out, "CapEff:\t00000000a80425fb\n1\n") && strings.HasSuffix(out, "\n100000"))

	// Each run starts afresh from the one kernel template.
	random := func() string {
		return e.must(t, run(image, "three", "sh", "-c", "test ! -e /x; touch /x; head -c9 /dev/urandom | base64")...)
	}
	first := random()
	assert.Assert(t, random() != first)

	for want, args := range map[string][]string{
		"/nothing: no such file or directory":     {image, "bad", "/nothing"},
		"device bound at /mnt":                    {"--mount", "type=bind,src=/dev/null,dst=/mnt,options=rbind", image, "bad"},
		"sharing the machine's network namespace": {"--net-host", image, "bad"},
	} {
		r := e.try(run(args...)...)
		assert.Assert(t, r.code != 0)
		assert.Assert(t, is.Contains(r.stderr, want))
	}
	eventually(t, "the last shim has exited", func() bool { return len(e.leftovers(t)) == 0 })
}

func TestCtrSharesTheCatalogsDisk(t *testing.T) {
	shared.must(t, "images", "build", "debian-12")
	before, _ := filepath.Glob(shared.cache + "/erofs/*")
	assert.Assert(t, is.Contains(shared.must(t, run("debian-12", "catalog", "cat", "/etc/os-release")...), "bookworm"))
	after, _ := filepath.Glob(shared.cache + "/erofs/*")
	assert.DeepEqual(t, after, before)
}

func TestCtrManagesARangesGuests(t *testing.T) {
	name := shared.up(t, shared.tinyPair(t))
	task := name + ".web"
	assert.Equal(t, procStatus(shared.pid(t, name, "web"))["PPid"], procStatus(shared.pid(t, name, "attacker"))["PPid"], "one shim serves both")

	r := shared.feed(strings.NewReader("in\n"), "ctr", "tasks", "exec", "--exec-id", "x", task, "sh", "-c", "read line; hostname; echo $line >&2; exit 7")
	assert.Equal(t, r, result{"web\n", "in\n", 7})

	shared.must(t, "ctr", "tasks", "pause", task)
	assert.Assert(t, is.Regexp(task+` +\d+ +PAUSED`, shared.must(t, "ctr", "tasks", "ls")))
	shared.sh(t, name, "attacker", "! ping -c1 -W2 10.0.0.10")
	shared.must(t, "ctr", "tasks", "resume", task)
	shared.sh(t, name, "attacker", "ping -c1 -w20 10.0.0.10")

	shared.must(t, "ctr", "tasks", "kill", "--signal", "SIGKILL", task)
	assert.Assert(t, is.Contains(shared.try("exec", name, "web", "--", "true").stderr, "its task was killed"))
}
