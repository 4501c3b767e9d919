package integration

import (
	"bufio"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"gotest.tools/v3/assert"
	is "gotest.tools/v3/assert/cmp"
)

func TestDownLeavesNothing(t *testing.T) {
	e := ownEngine(t)
	name := e.up(t, e.tinyPair(t))
	assert.Equal(t, name, "pair")
	pid := e.pid(t, name, "web")
	groups := cgroups(t, pid)
	// The check has to see a range that is there, or its silence would mean nothing.
	present := strings.Join(e.leftovers(t), "\n")
	for _, sign := range []string{"process /usr/bin/qemu", "containerd-shim-range-v2", "mount ", "/ranges/", "pair.web"} {
		assert.Assert(t, is.Contains(present, sign))
	}
	assert.Assert(t, !strings.Contains(present, "\ndevice "), "a range's devices are not in the machine's namespace")

	e.must(t, "down", name)
	e.assertClean(t)
	assert.Equal(t, syscall.Kill(pid, 0), error(syscall.ESRCH))
	for _, dir := range groups {
		_, err := os.Stat(dir)
		assert.ErrorIs(t, err, os.ErrNotExist)
	}
}

func TestFailedBootIsExplainedAndLeavesNothing(t *testing.T) {
	e := ownEngine(t)
	// By this name the agent takes it for systemd, and waits for it.
	failing := archive(t, map[string]string{"bin/systemd": "#!/bin/sh\nprintf 'the disk is on fire \\033]0;title\\007\\n'; exit 3\n"})
	for _, c := range []struct {
		image string
		want  []string
	}{
		{e.image(t, "failing", []string{"systemd"}, busybox(t), failing), []string{"guest web: wait for its services:", "exited with status 3", "the console ends:", "the disk is on fire"}},
		{e.image(t, "initless", []string{"/sbin/nothing"}, busybox(t)), []string{"guest web: start init: /sbin/nothing: no such file or directory"}},
	} {
		r := e.try("up", pair(t, "broken", c.image, e.tiny(t)))
		assert.Equal(t, r.code, 1)
		assert.Equal(t, r.stdout, "")
		for _, want := range c.want {
			assert.Assert(t, is.Contains(r.stderr, want))
		}
		assert.Assert(t, !strings.Contains(r.stderr, "\033"), "a guest's escapes must not reach the terminal")
		e.assertClean(t)
	}
	drafts, _ := filepath.Glob(e.cache + "/checkpoints/*.draft")
	assert.Assert(t, is.Len(drafts, 0))
}

func TestInterruptedUpLeavesNothing(t *testing.T) {
	e := ownEngine(t)
	hanging := e.image(t, "hanging", []string{"systemd"}, busybox(t), archive(t, map[string]string{"bin/systemd": "#!/bin/sh\nexec sleep 1000\n"}))
	for _, victim := range []string{"client", "engine"} {
		cmd := e.command("up", pair(t, "slow", hanging, hanging))
		assert.NilError(t, cmd.Start())
		eventually(t, "its guests run", func() bool { return strings.Count(e.must(t, "ctr", "tasks", "ls"), "RUNNING") == 2 })
		assert.Equal(t, e.list(t)[0].Status, "starting")
		if victim == "client" {
			assert.NilError(t, cmd.Process.Kill())
		} else {
			assert.NilError(t, e.signal("engine.sock", syscall.SIGKILL))
		}
		assert.Assert(t, cmd.Wait() != nil)
		eventually(t, "it is gone", func() bool { return len(e.list(t)) == 0 })
		e.assertClean(t)
	}
}

func TestRangesSurviveTheEngineAndContainerd(t *testing.T) {
	e := ownEngine(t)
	name := e.up(t, e.tinyPair(t))
	for _, socket := range []string{"engine.sock", "containerd.sock"} {
		cmd := e.command("exec", name, "web", "--", "sh", "-c", "echo once >>/log; echo started; read line; echo $line")
		input, err := cmd.StdinPipe()
		assert.NilError(t, err)
		output, err := cmd.StdoutPipe()
		assert.NilError(t, err)
		assert.NilError(t, cmd.Start())
		lines := bufio.NewScanner(output)
		assert.Assert(t, lines.Scan())

		assert.NilError(t, e.signal(socket, syscall.SIGKILL))
		_, err = fmt.Fprintln(input, "still here")
		assert.NilError(t, err)
		assert.Assert(t, lines.Scan())
		assert.Equal(t, lines.Text(), "still here")
		assert.NilError(t, cmd.Wait())
		assert.Equal(t, e.list(t)[0].Status, "running")
	}
	assert.Equal(t, e.sh(t, name, "web", "cat /log"), "once\nonce")
}

func TestDeadGuestsSayWhyAndCanBeRemoved(t *testing.T) {
	e := ownEngine(t)
	file := e.tinyPair(t)
	for want, kill := range map[string]func(name string){
		"its QEMU ended (signal: killed)": func(name string) { assert.NilError(t, syscall.Kill(e.pid(t, name, "web"), syscall.SIGKILL)) },
		"told to end by a signal":         func(name string) { assert.NilError(t, syscall.Kill(e.pid(t, name, "web"), syscall.SIGTERM)) },
		"its kernel panicked":             func(name string) { e.try("exec", name, "web", "--", "sh", "-c", "echo c >/proc/sysrq-trigger") },
		"shut down or restarted":          func(name string) { e.try("exec", name, "web", "--", "poweroff", "-f") },
		"its shim is gone": func(string) {
			sockets, _ := filepath.Glob(e.run + "/ranges/*/guests.sock")
			assert.NilError(t, e.signal(strings.TrimPrefix(sockets[0], e.run), syscall.SIGKILL))
		},
	} {
		name := e.up(t, file)
		groups := cgroups(t, e.pid(t, name, "web"))
		kill(name)
		eventually(t, "it shows", func() bool { return e.list(t)[0].Status == "degraded" })
		r := e.try("exec", name, "web", "--", "true")
		assert.Equal(t, r.code, 125)
		assert.Assert(t, is.Contains(r.stderr, want))
		e.must(t, "down", name)
		eventually(t, "nothing is left", func() bool {
			return len(e.leftovers(t)) == 0 && !slices.ContainsFunc(groups, func(dir string) bool { _, err := os.Stat(dir); return err == nil })
		})
	}
}

func TestEngineRetiresOnceItHoldsNothing(t *testing.T) {
	e := ownEngine(t, "RANGECTL_IDLE_S=0.3")
	file := e.tinyPair(t)
	e.must(t, "build", file)
	e.up(t, file, "--ttl", "10s")
	pid := e.pid(t, "pair", "web")
	eventually(t, "every process has gone", func() bool { return len(e.processes()) == 0 })
	assert.Equal(t, syscall.Kill(pid, 0), error(syscall.ESRCH))
	_, err := os.Stat(e.run)
	assert.ErrorIs(t, err, os.ErrNotExist)
	e.env = append(e.env, "RANGECTL_IDLE_S=")
}

func TestStateOfANewerReleaseIsLeftAlone(t *testing.T) {
	e := ownEngine(t)
	path := filepath.Join(e.state, "ranges", "future.json")
	assert.NilError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	assert.NilError(t, os.WriteFile(path, []byte(`{"version": 99}`), 0o600))
	assert.Assert(t, is.Contains(e.try("ls").stderr, "written by a newer rangectl"))
	// One that a crash has cut short is simply removed.
	assert.NilError(t, os.Truncate(path, 3))
	assert.Assert(t, is.Len(e.list(t), 0))
}

func TestEmulationIsNeverSilent(t *testing.T) {
	if _, err := os.Stat("/dev/kvm"); err == nil { // then break it, within the tests' own mount namespace
		assert.NilError(t, syscall.Mount(os.DevNull, "/dev/kvm", "", syscall.MS_BIND, ""))
		t.Cleanup(func() { assert.NilError(t, syscall.Unmount("/dev/kvm", syscall.MNT_DETACH)) })
	}
	e := ownEngine(t, "RANGECTL_ACCEL=tcg")
	e.emptyCache(t)       // where no success with KVM is remembered
	file := e.tinyPair(t) // starts the engine, for a client that has opted in

	e.env = append(e.env, "RANGECTL_ACCEL=")
	for _, args := range [][]string{{"up", file}, {"doctor"}} {
		r := e.try(args...)
		assert.Equal(t, r.code, 1)
		for _, want := range []string{"/dev/kvm", "RANGECTL_ACCEL=tcg", "setup --accel tcg"} {
			assert.Assert(t, is.Contains(r.stdout+r.stderr, want))
		}
	}
	assert.Assert(t, is.Regexp(`"reason": "KVM_(ABSENT|UNUSABLE)"`, e.try("doctor", "--json").stdout))
}

func TestExistingContainerd(t *testing.T) {
	host := ownEngine(t)
	host.must(t, "ls")
	e := ownEngine(t)
	serve := e.command("serve", "--containerd", host.run+"/containerd.sock", "--socket", filepath.Join(scratch, "existing.sock"), "--group", "0")
	assert.NilError(t, serve.Start())
	go serve.Wait() //nolint:errcheck // it is stopped with the engine
	eventually(t, "it listens", func() bool { _, err := os.Stat(e.run + "/engine.sock"); return err == nil })

	name := e.up(t, e.tinyPair(t))
	assert.Equal(t, e.sh(t, name, "web", "hostname"), "web")
	assert.Assert(t, is.Contains(host.must(t, "ctr", "--namespace", "rangectl-"+filepath.Base(e.run), "tasks", "ls"), "pair.web"))
	_, err := os.Stat(e.state + "/containerd")
	assert.ErrorIs(t, err, os.ErrNotExist)
}
