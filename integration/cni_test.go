package integration

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"gotest.tools/v3/assert"
	is "gotest.tools/v3/assert/cmp"
)

// cnitool runs CNI's own client, with the configurations in a folder. What it caches goes with its mount namespace.
func cnitool(configs string, args ...string) result {
	cmd := exec.Command("unshare", append([]string{"--mount", "sh", "-ec", `mount -t tmpfs tmpfs /var/lib; exec "$0" "$@"`, bin + "/../.tools/cnitool"}, args...)...)
	cmd.Env = append(os.Environ(), "NETCONFPATH="+configs, "CNI_PATH="+bin+":/usr/lib/cni")
	return finish(cmd)
}

func TestCnitoolDrivesThePlugin(t *testing.T) {
	dir, e := t.TempDir(), ownEngine(t)
	path := dir + "/netns"
	assert.NilError(t, errors.Join(os.WriteFile(path, nil, 0o600), exec.Command("unshare", "--net="+path, "true").Run()))
	defer unix.Unmount(path, unix.MNT_DETACH) //nolint:errcheck // it has been already, if all went well
	config := func(name, keys string) string {
		return fmt.Sprintf(`{"cniVersion": "1.1.0", "name": %q, "plugins": [{"type": "range-cni", %s}]}`, name, keys)
	}
	folder(t, dir, map[string]string{
		"inside.conflist": config("inside", `"dataDir": "`+dir+`/data", "segments": [{"taps": ["tap0"], "address": "10.0.0.1/24", "dns": {}}]`),
		"way.conflist":    config("way", `"nat": {}`),
		"faulty.conflist": config("faulty", `"segments": [{"taps": ["no such name"]}]`),
	})
	must := func(args ...string) string {
		r := cnitool(dir, append(args, path)...)
		assert.Equal(t, r.code, 0, "%s: %s", args, r.stderr)
		return r.stdout
	}
	inside := func(args ...string) result {
		return finish(exec.Command("nsenter", append([]string{"--net=" + path}, args...)...))
	}
	must("status", "inside")
	assert.Assert(t, is.Contains(cnitool(dir, "add", "faulty", path).stderr, "cannot name a device"))
	assert.Assert(t, is.Regexp(`"cniVersion": "1.1.0"(.|\n)*"name": "tap0"`, must("add", "inside")))
	assert.Assert(t, cnitool(dir, "add", "inside", path).code != 0, "the interface exists")
	must("check", "inside")
	inside("ip", "link", "set", "tap0", "nomaster")
	assert.Assert(t, is.Contains(cnitool(dir, "check", "inside", path).stderr, "tap0 is not on eth0"))
	must("del", "inside")
	must("del", "inside")
	assert.Assert(t, !strings.Contains(inside("ip", "link").stdout, "eth0"))

	// GC removes what lies outside the namespace, of its own network only, for every attachment that it is not told of.
	assert.Assert(t, is.Contains(must("add", "way"), `"gateway": "248.`))
	must("check", "way")
	must("gc", "inside")
	assert.Assert(t, is.Contains(strings.Join(e.leftovers(t), "\n"), "table range-"))
	must("gc", "way")
	e.assertClean(t)
	must("add", "inside")
	assert.Assert(t, is.Contains(inside("ss", "-Hlun").stdout, "10.0.0.1"))
	must("gc", "inside")
	assert.Equal(t, inside("ss", "-Hlun").stdout, "")
	assert.NilError(t, unix.Unmount(path, unix.MNT_DETACH))
	must("del", "inside")
}
