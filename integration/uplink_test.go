package integration

import (
	"os"
	"path/filepath"
	"testing"

	"gotest.tools/v3/assert"
	is "gotest.tools/v3/assert/cmp"
)

// The shim starts while the network is being built, so it must not get ahead of that, nor hide why it failed.
func TestGuestsWaitForASlowUplinkAndAFailedOneLeavesNothing(t *testing.T) {
	dir := t.TempDir()
	folder(t, dir, map[string]string{
		"own.conflist": `{"cniVersion": "1.0.0", "name": "own", "plugins": [
			{"type": "slow", "ipam": {"type": "host-local", "subnet": "203.0.113.0/24", "routes": [{"dst": "0.0.0.0/0"}], "dataDir": "` + dir + `"}}]}`,
		"slow": `#!/bin/sh
			[ $CNI_COMMAND = ADD ] && sleep 1 && [ -e "$0.broken" ] && echo '{"code": 100, "msg": "out of order"}' && exit 1
			exec /usr/lib/cni/ptp`,
	})
	assert.NilError(t, os.Chmod(filepath.Join(dir, "slow"), 0o755))
	e := ownEngine(t, "INSPECT_RANGES_UPLINK_NETWORK=own", "NETCONFPATH="+dir, "CNI_PATH="+dir+":/usr/lib/cni")
	file := e.guests(t, "{name: corp, cidr: 10.5.0.0/24, mode: nat}", "open", "box corp", "host corp")
	name := e.up(t, file)
	e.sh(t, name, "box", "ping -c1 -w30 10.5.0.11")
	e.must(t, "down", name)

	folder(t, dir, map[string]string{"slow.broken": ""})
	assert.Assert(t, is.Regexp(`build the network: .*out of order`, e.try("up", file, "--cold").stderr))
	e.assertClean(t)
}
