package integration

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"gotest.tools/v3/assert"
	is "gotest.tools/v3/assert/cmp"

	"ranges/rangectl/relay"
)

func TestCopyIntoAFullDiskKeepsTheExistingFile(t *testing.T) {
	name := shared.up(t, shared.tinyPair(t))
	shared.sh(t, name, "web", "mkdir /small; mount -t tmpfs -o size=1m tmpfs /small; echo original >/small/file")
	refused(t, shared.try("cp", write(t, noise(2<<20)), name+":web:/small/file"), "no space left")
	assert.Equal(t, shared.sh(t, name, "web", "cat /small/file"), "original")
	shared.must(t, "cp", write(t, "new"), name+":web:/small/file")
	assert.Equal(t, shared.sh(t, name, "web", "cat /small/file"), "new")
}

func TestForwardedPortAdmitsOnlyItsOwnerByDefault(t *testing.T) {
	const owner, otherUser = 0, 61001
	name := shared.up(t, shared.tinyPair(t))
	for setting, expectedForOtherUser := range map[string]string{"": "", "1": "web\n"} {
		forwarder := shared.with(relay.AllUsersVariable+"="+setting).command("port-forward", name, "web", "0:80")
		output, err := forwarder.StdoutPipe()
		assert.NilError(t, err)
		assert.NilError(t, forwarder.Start())
		t.Cleanup(func() {
			assert.NilError(t, forwarder.Process.Kill())
			assert.ErrorContains(t, forwarder.Wait(), "killed")
		})
		address, err := bufio.NewReader(output).ReadString('\n')
		assert.NilError(t, err)
		_, port, _ := strings.Cut(strings.TrimSpace(address), ":")
		for uid, expected := range map[uint32]string{owner: "web\n", otherUser: expectedForOtherUser} {
			client := exec.Command("bash", "-c", `cat </dev/tcp/127.0.0.1/"$0"`, port)
			client.Dir = "/"
			client.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: uid}}
			assert.Equal(t, finish(client).stdout, expected, "uid %d with the setting %q", uid, setting)
		}
	}
}

func TestAFailureOfTheHostDuringACloneDiscardsNothing(t *testing.T) {
	e := ownEngine(t)
	e.emptyCache(t)
	file := e.tinyPair(t)
	e.must(t, "snapshot", e.up(t, file), "saved")
	e.must(t, "down", "pair")
	// A clone creates its disk under this directory, where there is no space for it.
	workDirectory := filepath.Join(e.state, "containerd/io.containerd.runtime.v2.task")
	assert.NilError(t, syscall.Mount("tmpfs", workDirectory, "tmpfs", 0, "size=4k"))
	unmount := func() error { return syscall.Unmount(workDirectory, syscall.MNT_DETACH) }
	t.Cleanup(func() { _ = unmount() })
	assert.NilError(t, os.WriteFile(filepath.Join(workDirectory, "filler"), []byte("x"), 0o600))
	refused(t, e.try("up", file), "no space left")
	fork := e.try("up", "--from", "saved")
	refused(t, fork, "no space left")
	assert.Assert(t, !strings.Contains(fork.stderr, "--cold"), fork.stderr)
	assert.NilError(t, unmount())
	assert.Assert(t, is.Equal(e.try("up", file), result{stdout: "pair\n"}), "the checkpoint is not made again")
}
