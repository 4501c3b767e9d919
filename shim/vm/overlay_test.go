package vm

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"gotest.tools/v3/assert"
)

// QEMU's own tools write the overlay, and say what the disk should then hold.
func TestOverlayGivesWhatQEMUReads(t *testing.T) {
	dir, random := t.TempDir(), rand.New(rand.NewPCG(1, 2))
	run := func(program string, args ...string) {
		cmd := exec.Command(program, args...)
		cmd.Dir = dir
		out, err := cmd.CombinedOutput()
		assert.NilError(t, err, "%s", out)
	}
	for _, raw := range []string{"base", "ours"} {
		assert.NilError(t, os.WriteFile(filepath.Join(dir, raw), bytes.Repeat([]byte("base"), 1<<20), 0o600))
		assert.NilError(t, os.Truncate(filepath.Join(dir, raw), 2<<30))
	}
	run("qemu-img", "create", "-f", "qcow2", "-b", "base", "-F", "raw", "overlay")
	writes := []string{"-t", "unsafe", "-c", "write -P 7 2047M 1M", "-c", "write -P 9 511M 2M"}
	for i := range 60 {
		kind := []string{fmt.Sprint("-P ", i), "-z"}[i%3/2]
		writes = append(writes, "-c", fmt.Sprintf("write %s %d %d", kind, random.IntN(8<<10)<<9, (1+random.IntN(400))<<9))
	}
	run("qemu-io", append(writes, "overlay")...)

	var f files
	defer f.close()
	ours, overlay := f.open(filepath.Join(dir, "ours"), os.O_RDWR), f.open(filepath.Join(dir, "overlay"), os.O_RDONLY)
	assert.NilError(t, f.err)
	assert.NilError(t, applyOverlay(ours, overlay))
	run("qemu-img", "compare", "-f", "qcow2", "-F", "raw", "overlay", "ours")
}

func FuzzOverlayStaysOnItsDisk(f *testing.F) {
	const size = 1 << 20
	header, _ := binary.Append(nil, binary.BigEndian, []uint64{0x514649fb<<32 | 3, 0, 16, size, 1, 48, 512})
	f.Add(header, []byte("\x80\x00\x00\x00\x00\x05\x00\x00\x80\x00\x00\x00\x00\x06\x00\x00\x00\x00\x00\x00\x00\x00\x00\x01"))
	f.Fuzz(func(t *testing.T, header, table []byte) {
		file := make([]byte, 512+clusterSize)
		copy(file, header)
		copy(file[512:], table)
		var end int64
		_ = overlayRuns(bytes.NewReader(file), size, func(at, from, length int64) error {
			assert.Assert(t, end <= at && length > 0 && at+length <= size && from >= 0)
			end = at + length
			return nil
		})
	})
}
