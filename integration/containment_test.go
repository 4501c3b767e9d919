package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"gotest.tools/v3/assert"
	is "gotest.tools/v3/assert/cmp"
)

func TestEachQEMUIsJailed(t *testing.T) {
	name := shared.up(t, shared.tinyPair(t))
	uids := map[string]bool{}
	for _, guest := range []string{"web", "attacker"} {
		pid := shared.pid(t, name, guest)
		proc := fmt.Sprintf("/proc/%d/", pid)
		status := procStatus(pid)
		ids := strings.Fields(status["Uid"] + " " + status["Gid"])
		uid, err := strconv.Atoi(ids[0])
		assert.NilError(t, err)
		assert.Assert(t, uid > 1<<30)
		assert.Equal(t, strings.Join(ids, ""), strings.Repeat(ids[0], 8))
		uids[ids[0]] = true
		for _, set := range []string{"CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"} {
			assert.Equal(t, strings.Trim(status[set], "0"), "", set)
		}
		assert.Equal(t, status["Groups"], "")
		assert.Equal(t, status["NoNewPrivs"], "1")
		filters, _ := strconv.Atoi(procStatus(os.Getpid())["Seccomp_filters"])
		assert.Equal(t, status["Seccomp_filters"], strconv.Itoa(filters+2), "ours and QEMU's own")
		for _, namespace := range []string{"pid", "net", "ipc"} {
			ours, _ := os.Readlink("/proc/self/ns/" + namespace)
			theirs, err := os.Readlink(proc + "ns/" + namespace)
			assert.NilError(t, err)
			assert.Assert(t, ours != theirs, namespace)
		}

		assert.NilError(t, filepath.Walk(proc+"root/", func(path string, info os.FileInfo, err error) error {
			assert.NilError(t, err)
			assert.Assert(t, info.Mode().Perm()&0o022 == 0 && info.Sys().(*syscall.Stat_t).Uid == 0, "%s is writable", path)
			assert.Assert(t, info.IsDir() || info.Mode().IsRegular(), path)
			return nil
		}))
		for _, path := range []string{"etc/passwd", "proc", "dev", "run", "root", "tmp"} {
			_, err := os.Stat(proc + "root/" + path)
			assert.ErrorIs(t, err, os.ErrNotExist)
		}

		// Of the cache it has the checkpoint's memory, disk and state, the image and the modules, and can write to none.
		descriptors, _ := filepath.Glob(proc + "fd/*")
		var held []string
		for _, link := range descriptors {
			target, _ := os.Readlink(link)
			info, err := os.Lstat(link)
			if file, _ := os.Stat(link); err == nil && file != nil && file.Mode().IsRegular() && strings.HasPrefix(target, "/") && !strings.Contains(target, "(deleted)") {
				assert.Assert(t, info.Mode().Perm()&0o200 == 0, "%s is open for writing", target)
				held = append(held, filepath.Base(target))
			}
		}
		for _, file := range []string{"memory", "disk", "image.erofs"} {
			assert.Assert(t, is.Contains(held, file))
		}
		maps, err := os.ReadFile(proc + "maps")
		assert.NilError(t, err)
		assert.Assert(t, is.Regexp(`rw-p .*/`+guest+`/memory\n`, string(maps)))

		var limits string
		for _, dir := range cgroups(t, pid) {
			for _, file := range []string{"pids.max", "memory.max", "memory.limit_in_bytes", "cpu.max", "cpu.cfs_quota_us"} {
				value, _ := os.ReadFile(filepath.Join(dir, file))
				limits += string(value)
			}
		}
		for _, limit := range []int{97, 688 << 20, 200_000} {
			assert.Assert(t, is.Contains(strings.Fields(limits), strconv.Itoa(limit)))
		}
	}
	assert.Equal(t, len(uids), 2)
}

func TestAgentOutlivesItsWorkload(t *testing.T) {
	name := shared.up(t, shared.tinyPair(t))
	for script, want := range map[string]int{
		"sleep 100 & kill -9 -1; wait $!":               137,
		"dd if=/dev/zero of=/dev/null bs=200M count=1":  137,
		"b() { b | b & }; b 2>/dev/null; exec sleep 99": 124,
	} {
		timeout := map[int]string{137: "2m", 124: "5s"}[want]
		r := shared.try("exec", name, "web", "--timeout", timeout, "--", "sh", "-c", script)
		assert.Equal(t, r.code, want, "%s: %s", script, r.stderr)
		eventually(t, "commands run again", func() bool { return shared.try("exec", name, "web", "--", "true").code == 0 })
	}
}

func TestUnprivilegedUserGainsNothingFromTheAgent(t *testing.T) {
	name := shared.up(t, shared.tinyPair(t))
	as := func(script string) result { return shared.try("exec", name, "attacker", "--", "sh", "-ec", script) }
	assert.Equal(t, as("id -un; grep CapEff /proc/self/status; ls /proc/self/fd | wc -l").stdout, "agent\nCapEff:\t0000000000000000\n4\n")
	assert.Assert(t, is.Contains(as("cat /dev/vport*").stderr, "Permission denied"))
	// The agent is not among the processes that it can name, and root's variables are on no disk and in no file that it can read.
	shared.must(t, "exec", name, "attacker", "--user", "root", "--env", "SECRET=hunter2", "--", "sh", "-c", "sleep 1000 >/dev/null 2>&1 &")
	const search = "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline 2>/dev/null | grep -ac 'hunter[2]'; grep -rls 'hunter[2]' /tmp /run /root /home /etc /dev/shm; ps | grep -c 'range-[a]gent\\|/ini[t]'"
	assert.Equal(t, shared.try("exec", name, "attacker", "--", "sh", "-c", search).stdout, "0\n0\n")
	assert.Equal(t, shared.try("exec", name, "attacker", "--user", "root", "--", "sh", "-c", search).stdout, "1\n0\n")
	// The kernel checks the effective uid for these, where it checks another for ordinary files.
	r := shared.try("cp", write(t, "|/evil"), name+":attacker:/proc/sys/kernel/core_pattern")
	assert.Assert(t, is.Contains(r.stderr, "permission denied"))
}

func TestAGuestAtItsWorstHurtsNoOtherRange(t *testing.T) {
	definition, err := os.ReadFile(shared.tinyPair(t))
	assert.NilError(t, err)
	bully := shared.up(t, write(t, strings.NewReplacer("memory_mb: 128", "memory_mb: 128, disk_gb: 1", "mode: isolated", "mode: isolated, pcap: {}").Replace(string(definition))))
	pid := shared.pid(t, bully, "web")
	assert.Equal(t, shared.sh(t, bully, "web", "fallocate -l 990M /most; cat /dev/zero 2>&1 >/rest || true"), "cat: write error: No space left on device")
	limits, err := os.ReadFile(fmt.Sprintf("/proc/%d/limits", pid))
	assert.NilError(t, err)
	assert.Assert(t, is.Regexp(`Max file size +1091567616 +1091567616`, string(limits)))

	shared.sh(t, bully, "attacker", `exec >/dev/null 2>&1; yes >/dev/console & ping -q -i 0.001 -s 60000 10.0.0.255 & nc 10.0.0.10 80 </dev/zero &`)
	shared.sh(t, bully, "web", `exec >/dev/null 2>&1; (while :; do dd if=/dev/zero of=/dev/null bs=200M count=1 || true; done) & (sleep 1; b() { b | b & }; b) &`)
	other := shared.up(t, shared.tinyPair(t))
	assert.Equal(t, shared.sh(t, other, "attacker", "echo written >/file; sync; cat /file; nc 10.0.0.10 80"), "written\nweb")
	console := shared.must(t, "logs", bully, "attacker")
	assert.Assert(t, strings.Contains(console, "y\ny\n") && len(console) <= 512<<10)
	shared.must(t, "down", bully)
	assert.Equal(t, syscall.Kill(pid, 0), error(syscall.ESRCH))
	assert.Equal(t, shared.sh(t, other, "attacker", "nc 10.0.0.10 80"), "web")
}
