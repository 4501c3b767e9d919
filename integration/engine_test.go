package integration

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/nftables"
	"github.com/vishvananda/netlink"
	"gotest.tools/v3/assert"
	"gotest.tools/v3/poll"

	"ranges/images"
	"ranges/rangectl/engine/daemon"
)

// engine is a state folder, used as a user would: through the command line.
type engine struct {
	state, cache, run string
	env               []string
	imported          map[string]bool
}

func newEngine(dir, cache string, env ...string) (*engine, error) {
	// Deeper than a socket's path may be, and with characters that QEMU's options give a meaning to.
	base := filepath.Join(dir, "a folder=with $odd names", strings.Repeat("deep", 25))
	e := &engine{state: filepath.Join(base, "rangectl"), cache: cache, imported: map[string]bool{}}
	e.run = filepath.Join("/run/rangectl", images.Key(e.state)[:12])
	e.env = slices.Concat([]string{
		"XDG_STATE_HOME=" + base, "INSPECT_RANGES_IMAGE_CACHE=" + cache, "INSPECT_RANGES_HOST=", "INSPECT_RANGES_UPLINK_NETWORK=",
		"RANGECTL_CPU_OVERCOMMIT=100", "RANGECTL_MEMORY_OVERCOMMIT=10",
	}, env)
	return e, linkCache(cache, "catalog", "kernel")
}

// ownEngine returns an engine that is stopped, and must have left nothing, when the test ends.
func ownEngine(t *testing.T, env ...string) *engine {
	t.Helper()
	dir, err := os.MkdirTemp(scratch, "engine")
	assert.NilError(t, err)
	e, err := newEngine(dir, shared.cache, env...)
	assert.NilError(t, err)
	t.Cleanup(func() {
		e.must(t, "down", "--all")
		e.assertClean(t)
		assert.NilError(t, e.stop())
		assert.NilError(t, os.RemoveAll(dir))
	})
	return e
}

func (e *engine) command(args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(bin, "rangectl"), args...)
	cmd.Env = append(os.Environ(), e.env...)
	return cmd
}

type result struct {
	stdout, stderr string
	code           int
}

func finish(cmd *exec.Cmd) result {
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		return result{stderr: err.Error(), code: -1}
	}
	return result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

func (e *engine) try(args ...string) result { return finish(e.command(args...)) }

func (e *engine) feed(input io.Reader, args ...string) result {
	cmd := e.command(args...)
	cmd.Stdin = input
	return finish(cmd)
}

func (e *engine) must(t testing.TB, args ...string) string {
	t.Helper()
	r := e.try(args...)
	assert.Equal(t, r.code, 0, "rangectl %q: %s%s", args, r.stdout, r.stderr)
	return strings.TrimSpace(r.stdout)
}

// sh runs a script as root in a guest, and returns its output.
func (e *engine) sh(t testing.TB, name, guest, script string) string {
	t.Helper()
	return e.must(t, "exec", name, guest, "--user", "root", "--timeout", "2m", "--", "sh", "-ec", script)
}

// up starts a range that is removed when the test ends.
func (e *engine) up(t testing.TB, args ...string) string {
	t.Helper()
	name := e.must(t, append([]string{"up"}, args...)...)
	t.Cleanup(func() { e.try("down", name) })
	return name
}

type listedRange struct {
	Name, Status string
	Guests       []struct{ Name, Stopped string }
}

func (e *engine) list(t testing.TB) (ranges []listedRange) {
	t.Helper()
	assert.NilError(t, json.Unmarshal([]byte(e.must(t, "ls", "--json")), &ranges))
	return ranges
}

// pid returns the process id of a guest's QEMU.
func (e *engine) pid(t testing.TB, name, guest string) int {
	t.Helper()
	for line := range strings.Lines(e.must(t, "ctr", "tasks", "ls")) {
		if fields := strings.Fields(line); fields[0] == name+"."+guest {
			pid, err := strconv.Atoi(fields[1])
			assert.NilError(t, err)
			return pid
		}
	}
	t.Fatalf("there is no task for %s in %s", guest, name)
	return 0
}

// signal signals the process that listens on one of the engine's sockets, and waits for it to exit.
func (e *engine) signal(socket string, signal syscall.Signal) error {
	process, err := daemon.PeerAt(filepath.Join(e.run, socket))
	if err != nil {
		return err
	}
	defer process.Close()
	process.Signal(signal)
	return process.End(time.Minute)
}

func (e *engine) stop() error {
	return errors.Join(e.command("down", "--all").Run(), e.signal("engine.sock", syscall.SIGTERM))
}

// processes returns the command line of every process that has a variable of this engine's, and of their children.
func (e *engine) processes() map[int]string {
	found, parents := map[int]string{}, map[int]int{}
	lines := map[int]string{}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, _ := strconv.Atoi(entry.Name())
		line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
		environment, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid))
		if len(line) == 0 {
			continue
		}
		lines[pid] = strings.ReplaceAll(string(line), "\x00", " ")
		parents[pid], _ = strconv.Atoi(procStatus(pid)["PPid"])
		if bytes.Contains(environment, []byte(e.env[0]+"\x00")) {
			found[pid] = lines[pid]
		}
	}
	for pid, parent := range parents {
		if _, ok := found[parent]; ok {
			found[pid] = lines[pid]
		}
	}
	return found
}

func procStatus(pid int) map[string]string {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	fields := map[string]string{}
	for line := range strings.Lines(string(text)) {
		key, value, _ := strings.Cut(line, ":")
		fields[key] = strings.TrimSpace(value)
	}
	return fields
}

// leftovers lists all that exists of any of the engine's ranges.
func (e *engine) leftovers(t testing.TB) (left []string) {
	t.Helper()
	for _, line := range e.processes() {
		if !strings.Contains(line, "rangectl serve") && !strings.Contains(line, "containerd --config") && !strings.HasSuffix(line, " delete ") {
			left = append(left, "process "+line)
		}
	}
	mounts, err := os.ReadFile("/proc/self/mountinfo")
	assert.NilError(t, err)
	for line := range strings.Lines(string(mounts)) {
		if strings.Contains(line, e.run) {
			left = append(left, "mount "+line)
		}
	}
	for _, dir := range []string{
		e.state + "/ranges", e.state + "/containerd/io.containerd.runtime.v2.task/rangectl",
		e.run + "/ranges", e.run + "/containerd/io.containerd.runtime.v2.task/rangectl", e.run + "/s",
	} {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if !strings.HasSuffix(entry.Name(), ".lock") {
				left = append(left, "file "+filepath.Join(dir, entry.Name()))
			}
		}
	}
	tables, err := new(nftables.Conn).ListTables()
	assert.NilError(t, err)
	for _, table := range tables {
		left = append(left, "table "+table.Name)
	}
	links, err := netlink.LinkList()
	assert.NilError(t, err)
	for _, link := range links {
		if kind := link.Type(); kind == "bridge" || kind == "tuntap" || kind == "veth" && !strings.HasPrefix(link.Attrs().Name, "mock") {
			left = append(left, "device "+link.Attrs().Name)
		}
	}
	return append(left, strings.Fields(e.must(t, "ctr", "containers", "ls", "--quiet"))...)
}

func (e *engine) assertClean(t testing.TB) {
	t.Helper()
	assert.DeepEqual(t, e.leftovers(t), []string(nil))
}

// cgroups returns the folders of the cgroups that a guest's QEMU was put in.
func cgroups(t testing.TB, pid int) (dirs []string) {
	t.Helper()
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))
	assert.NilError(t, err)
	dirs = ownCgroups(string(text))
	assert.Assert(t, len(dirs) > 0, "%s", text)
	return dirs
}

func ownCgroups(text string) (dirs []string) {
	for line := range strings.Lines(text) {
		if fields := strings.SplitN(strings.TrimSpace(line), ":", 3); strings.Contains(filepath.Base(fields[2]), "rangectl-") {
			dirs = append(dirs, filepath.Join("/sys/fs/cgroup", fields[1], fields[2]))
		}
	}
	return dirs
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	poll.WaitOn(t, func(poll.LogT) poll.Result {
		if holds() {
			return poll.Success()
		}
		return poll.Continue("still waiting until %s", what)
	}, poll.WithTimeout(2*time.Minute), poll.WithDelay(50*time.Millisecond))
}

// emptyCache gives an engine that has not started yet a cache with nothing booted in it.
func (e *engine) emptyCache(t testing.TB) {
	t.Helper()
	e.cache = filepath.Join(e.state, `cache, "with" commas`)
	assert.NilError(t, linkCache(e.cache, "catalog", "kernel"))
	e.env = append(e.env, "INSPECT_RANGES_IMAGE_CACHE="+e.cache)
}
