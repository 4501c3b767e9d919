package integration

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"
	"gotest.tools/v3/assert"
	is "gotest.tools/v3/assert/cmp"
)

// converse keeps one TCP connection open: what the attacker writes to /tmp/say, web appends to /heard.
func converse(t *testing.T, e *engine, name string) {
	t.Helper()
	e.sh(t, name, "web", "nc -l -p 90 -e sh -c 'cat >>/heard' >/dev/null 2>&1 & until netstat -ltn | grep -q :90; do sleep 0.1; done")
	e.sh(t, name, "attacker", "mkfifo /tmp/say; nc 10.0.0.10 90 <>/tmp/say >/dev/null 2>&1 &")
}

func (e *engine) say(t *testing.T, name, word string) string {
	t.Helper()
	e.sh(t, name, "attacker", "echo "+word+" >/tmp/say")
	return e.sh(t, name, "web", "until grep -qs "+word+" /heard; do sleep 0.1; done; echo $(cat /heard)")
}

func TestSnapshotsForkARunningRange(t *testing.T) {
	e := ownEngine(t)
	e.emptyCache(t)
	name := e.up(t, e.tinyPair(t))
	converse(t, e, name)
	assert.Equal(t, e.say(t, name, "one"), "one")
	// Files on the disk and in memory alone, and a command whose caller is still waiting for it.
	const sums = "sha256sum /written /dev/shm/kept; test ! -e /bin/yes"
	before := e.sh(t, name, "web", "head -c 9000000 /dev/urandom >/written; head -c 3000000 /dev/urandom >/dev/shm/kept; rm /bin/yes; "+sums)
	waiting := e.command("exec", name, "web", "--", "sh", "-c", "mkfifo /go; read word </go; echo $word; echo $word >/went")
	var said bytes.Buffer
	waiting.Stdout = &said
	assert.NilError(t, waiting.Start())
	e.sh(t, name, "web", "until test -e /go; do sleep 0.1; done")

	assert.Equal(t, e.must(t, "snapshot", name, "first"), "first")
	assert.Assert(t, is.Contains(e.try("snapshot", name, "first").stderr, "there is a snapshot first already"))
	assert.Assert(t, is.Contains(e.try("snapshot", name, "../up").stderr, "cannot name a snapshot"))
	assert.Equal(t, e.say(t, name, "original"), "one original")
	e.sh(t, name, "web", "echo on >/go")
	assert.NilError(t, waiting.Wait())
	assert.Equal(t, said.String(), "on\n")

	// It needs nothing from the range, the image, the cache or the engine that made it.
	e.must(t, "down", name)
	e.must(t, "images", "rm", e.tiny(t))
	assert.NilError(t, e.stop())
	for _, kind := range []string{"checkpoints", "kernel-templates", "erofs"} {
		assert.NilError(t, os.RemoveAll(filepath.Join(e.cache, kind)))
	}
	left, right := e.up(t, "--from", "first"), e.up(t, "--from", "first")
	assert.Equal(t, e.say(t, left, "left"), "one left")
	assert.Equal(t, e.say(t, right, "right"), "one right")
	const random = "cat /proc/sys/kernel/random/uuid"
	assert.Assert(t, e.sh(t, left, "web", random) != e.sh(t, right, "web", random))
	assert.Equal(t, e.sh(t, left, "web", "echo copy >/go; until test -s /went; do sleep 0.1; done; cat /went"), "copy")

	// A snapshot of a copy does not need the snapshot that the copy came from.
	e.must(t, "snapshots", "rm", "first")
	e.must(t, "snapshot", left, "second")
	grandchild := e.up(t, "--from", "second")
	assert.Equal(t, e.say(t, grandchild, "again"), "one left again")
	assert.Equal(t, e.sh(t, grandchild, "web", "echo 3 >/proc/sys/vm/drop_caches; "+sums), before)
	assert.Assert(t, is.Regexp(`^NAME .*\nsecond +pair .* web, attacker$`, e.must(t, "snapshots", "ls")))
	assert.Assert(t, is.Contains(e.try("up", "--from", "first").stderr, `there is no snapshot "first"`))

	// Where its memory is of no use, its disks are, with all that had been written to them.
	dir := filepath.Join(e.state, "snapshots/0/second")
	manifest, err := os.ReadFile(dir + "/manifest.json")
	assert.NilError(t, err)
	manifest = regexp.MustCompile(`"qemu": "[^"]*"`).ReplaceAll(manifest, []byte(`"qemu": "2.5"`))
	assert.NilError(t, os.WriteFile(dir+"/manifest.json", manifest, 0))
	assert.Assert(t, is.Contains(e.try("up", "--from", "second").stderr, "its manifest is damaged"))
	assert.NilError(t, os.WriteFile(dir+"/manifest.digest", []byte(digest.FromBytes(manifest)), 0))
	assert.Assert(t, is.Regexp(`saved by QEMU 2.5, (.|\n)*up --from second --cold`, e.try("up", "--from", "second").stderr))
	booted := e.up(t, "--from", "second", "--cold")
	assert.Equal(t, e.sh(t, booted, "web", "test ! -e /dev/shm/kept; echo $(cat /heard /went); sha256sum /written"), "one left copy\n"+strings.Split(before, "\n")[0])

	// One byte, with the size and the time as they were.
	path := dir + "/guests/web/memory"
	info, err := os.Stat(path)
	assert.NilError(t, err)
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	assert.NilError(t, err)
	_, err = file.WriteAt([]byte{0xa5, 0x5a, 0xa5}, info.Size()/2)
	assert.NilError(t, errors.Join(err, file.Close(), os.Chtimes(path, info.ModTime(), info.ModTime())))
	assert.Assert(t, is.Contains(e.try("up", "--from", "second", "--cold").stderr, "guests/web/memory is damaged"))
}
