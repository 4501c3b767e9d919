package integration

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"gotest.tools/v3/assert"
	is "gotest.tools/v3/assert/cmp"
)

func TestGroupMembersHaveTheirOwnRangesOnly(t *testing.T) {
	const group, alice, bob, outsider = 61000, 61001, 61002, 61003
	e := ownEngine(t, "INSPECT_RANGES_UPLINK_NETWORK=default")
	socket, program := filepath.Join(scratch, "users.sock"), filepath.Join(scratch, "rangectl")
	assert.NilError(t, exec.Command("install", filepath.Join(bin, "rangectl"), program).Run())
	as := func(uid uint32, args ...string) result {
		cmd := exec.Command(program, args...)
		cmd.Dir, cmd.Env = "/", []string{"INSPECT_RANGES_HOST=uds:" + socket}
		credential := &syscall.Credential{Uid: uid, Gid: uid, Groups: []uint32{group}}
		if uid == outsider {
			credential.Groups = nil
		}
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: credential}
		return finish(cmd)
	}
	assert.Assert(t, is.Contains(as(alice, "ls").stderr, "sudo rangectl setup"))
	serve := e.command("serve", "--socket", socket, "--group", "61000")
	assert.NilError(t, serve.Start())
	go serve.Wait() //nolint:errcheck // it is stopped with the engine
	eventually(t, "it serves", func() bool { return as(alice, "ls").code == 0 })
	assert.Assert(t, is.Contains(as(outsider, "ls").stderr, "usermod -aG"))

	definition, err := os.ReadFile(lab)
	assert.NilError(t, err)
	r := as(alice, "up", write(t, string(definition)), "--name", "hers")
	assert.Equal(t, r.code, 0, r.stderr)
	assert.Equal(t, as(alice, "exec", "hers", "web", "--", "hostname").stdout, "web\n")
	for _, args := range [][]string{
		{"exec", "hers", "web", "--", "true"}, {"shell", "hers"}, {"logs", "hers", "web"}, {"down", "hers"},
		{"cp", "hers:web:/etc/hostname", "/tmp"}, {"port-forward", "hers", "web", "0:80"}, {"verify", "hers"}, {"capture", "hers", "lab"},
	} {
		assert.Assert(t, is.Contains(as(bob, args...).stderr, `there is no range "hers"`), args)
	}
	assert.Equal(t, as(bob, "down", "--all").code, 0)
	assert.Equal(t, as(bob, "ls", "--json").stdout, "[]\n")
	assert.Assert(t, is.Contains(as(alice, "ls").stdout, "hers"))

	assert.Equal(t, as(alice, "images", "tag", "debian-12", "private").code, 0)
	assert.Assert(t, is.Contains(as(alice, "images", "ls").stdout, "private"))
	assert.Assert(t, !strings.Contains(as(bob, "images", "ls").stdout, "private"))
	for _, name := range []string{"private", "uid-61001/private", e.tiny(t)} {
		assert.Assert(t, is.Contains(as(bob, "images", "tag", name, "mine").stderr, "there is no image"))
	}

	// Membership is not root: files are opened by the client, and containerd is out of reach.
	assert.Assert(t, is.Contains(as(alice, "cp", "/etc/shadow", "hers:web:/tmp").stderr, "permission denied"))
	assert.Assert(t, is.Contains(as(alice, "cp", "hers:web:/etc/hostname", "/planted").stderr, "permission denied"))
	assert.Assert(t, is.Contains(as(alice, "ctr", "tasks", "ls").stderr, "only root"))
	routed := write(t, strings.Replace(string(definition), "isolated", "routed", 1))
	assert.Assert(t, is.Contains(as(alice, "up", routed).stderr, "only root may do that"))
	assert.Assert(t, is.Contains(as(alice, "serve").stderr, "must run as root"))
	assert.Equal(t, as(alice, "down", "hers").code, 0)
}

// The machine that is set up is a guest, since it has a systemd to install into and nothing to spoil.
func TestSetupInstallsASystemService(t *testing.T) {
	name := shared.up(t, lab)
	shared.must(t, "cp", bin, name+":web:/opt/bin")
	out := shared.sh(t, name, "web", `
		useradd -m ann; useradd -m ben; chown -R ann /opt/bin
		SUDO_USER=ann /opt/bin/rangectl setup --accel tcg 2>&1
		rm -r /opt/bin
		systemctl is-active rangectl; systemctl is-enabled rangectl
		stat -c '%U %a' /usr/local/lib/rangectl /usr/local/lib/rangectl/containerd; cat /etc/rangectl/engine.json`)
	assert.Assert(t, is.Contains(out, "added ann to the group rangectl"))
	assert.Assert(t, strings.HasSuffix(out, "active\nenabled\nroot 755\nroot 755\n"+`{"accelerator":"tcg"}`), out)
	ls := func(user string) result {
		return shared.try("exec", name, "web", "--user", user, "--", "rangectl", "ls", "--json")
	}
	assert.Equal(t, ls("ann"), result{stdout: "[]\n"})
	assert.Assert(t, is.Contains(ls("ben").stderr, `sudo usermod -aG rangectl $USER`))

	// The system engine uses the mirror and the proxy, and only the group can read the proxy's password.
	proxyRequest := shared.sh(t, name, "web", `
		rangectl setup --debian-mirror https://mirror.invalid/debian --proxy http://user:password@127.0.0.1:3128 \
			--ca-file "$(ls /usr/share/ca-certificates/mozilla/*.crt | head -1)" 2>/dev/null
		printf 'HTTP/1.1 502 Bad Gateway\r\n\r\n' | nc -l 127.0.0.1 3128 &
		until ss -ltn | grep -q :3128; do sleep 0.1; done
		! runuser -u ann rangectl images build router; wait
		stat -c '%n %G %a' /etc/rangectl/*`)
	assert.Assert(t, is.Contains(proxyRequest, "CONNECT mirror.invalid:443"))
	assert.Assert(t, is.Contains(proxyRequest, "ca.pem root 644\n/etc/rangectl/engine.json rangectl 640"))
	refused(t, shared.try("exec", name, "web", "--user", "ann", "--", "rangectl", "assets", "update"), "needs root")

	// It upgrades in place, and doctor names what this machine lacks.
	assert.Equal(t, shared.sh(t, name, "web",
		"rangectl setup --debian-mirror none --proxy none --ca-file none; cat /etc/rangectl/engine.json"), `{"accelerator":"tcg"}`)
	r := shared.try("exec", name, "web", "--user", "ann", "--", "rangectl", "doctor")
	assert.Equal(t, r.code, 1)
	assert.Assert(t, is.Contains(r.stdout, "Fix: sudo apt-get install qemu-system-x86"))
}
