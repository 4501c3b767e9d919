package integration

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"gotest.tools/v3/assert"
	is "gotest.tools/v3/assert/cmp"

	"ranges/shim/vm/jail"
)

// nestedVariable tells this program that it is running inside a guest, with no engine.
const nestedVariable = "RANGECTL_TEST_NESTED"

// TestJailHoldsAnyProgram lets a shell try what a guest that had taken over its QEMU would.
func TestJailHoldsAnyProgram(t *testing.T) {
	root := t.TempDir()
	program, err := os.ReadFile("/bin/busybox")
	assert.NilError(t, err)
	assert.NilError(t, errors.Join(os.WriteFile(root+"/busybox", program, 0o755), os.Chmod(root, 0o755)))
	template, err := os.Open(root + "/busybox")
	assert.NilError(t, err)
	group, err := jail.PlaceCgroup("rangectl-test-" + strconv.Itoa(os.Getpid()))
	assert.NilError(t, err)
	assert.NilError(t, group.Create(jail.Limits{CPUs: 1, MemoryMB: 32, Threads: 8}))
	t.Log("cgroup v2:", group.Unified)
	disk, err := os.Create(filepath.Join(t.TempDir(), "disk"))
	assert.NilError(t, err)
	quota, _ := os.ReadFile(filepath.Join(group.Dirs["cpu"], map[bool]string{true: "cpu.max", false: "cpu.cfs_quota_us"}[group.Unified]))
	assert.Assert(t, is.Regexp(`^100000\s`, string(quota)))
	run := func(script string) string {
		var output bytes.Buffer
		p, err := jail.Start(jail.Config{
			Root: root, Argv: []string{"/busybox", "sh", "-c", script}, Lent: map[string]*os.File{"/memory": template, "/disk": disk}, Output: &output, Cgroup: group, MaxFile: 4096,
		})
		assert.NilError(t, err)
		<-p.Done()
		p.Seal()
		return output.String()
	}
	for script, want := range map[string]string{
		"/busybox touch /new": "Permission denied",
		"/busybox sleep 0.1; exec 5<>/disk; /busybox yes >&5; echo status $?": "status 153", // SIGXFSZ
		"/busybox ls /../../etc":                   "No such file",
		"/busybox nc 127.0.0.1 80":                 "Operation not permitted",
		"/busybox unshare -U /busybox true":        "Operation not permitted",
		"exec 5<>/memory && echo lent; echo x >&5": "Bad file descriptor",
		`f() { /busybox sh -c "$1" x "$1"; :; }; f 'f() { /busybox sh -c "$1" x "$1"; :; }; f "$1"'`: "can't fork",
	} {
		assert.Assert(t, is.Contains(run(script), want), script)
	}
	assert.Assert(t, !group.OutOfMemory())
	assert.Assert(t, !group.ReachedMemoryLimit())
	run(`x=x; while :; do x=$x$x; done`)
	assert.Assert(t, group.OutOfMemory())
	assert.Assert(t, group.ReachedMemoryLimit())

	// Removing the cgroup ends whatever is in it.
	p, err := jail.Start(jail.Config{Root: root, Argv: []string{"/busybox", "sleep", "1000"}, Output: io.Discard, Cgroup: group})
	assert.NilError(t, err)
	assert.NilError(t, group.Remove())
	<-p.Done()
	p.Seal()
	_, err = os.Stat(group.Dirs["memory"])
	assert.ErrorIs(t, err, os.ErrNotExist)
}

// A guest has cgroup v2 and systemd, whatever this machine has.
func TestJailOnCgroupV2UnderSystemd(t *testing.T) {
	name := shared.up(t, lab)
	self, err := filepath.EvalSymlinks("/proc/self/exe")
	assert.NilError(t, err)
	shared.must(t, "cp", self, name+":web:/tests")
	shared.must(t, "cp", "/bin/busybox", name+":web:/bin/busybox")
	out := shared.sh(t, name, "web", `mkfifo /out
		systemd-run -q --slice=rangectl -p 'Delegate=cpu memory pids' -E `+nestedVariable+`=1 sh -c '/tests -test.v -test.run=JailHolds >/out 2>&1'
		cat /out`)
	assert.Assert(t, is.Contains(out, "cgroup v2: true"))
	assert.Assert(t, strings.HasSuffix(out, "\nPASS"), out)
}
