package images

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"gotest.tools/v3/assert"
)

func createDisk(t testing.TB, format, options string) []byte {
	t.Helper()
	path := filepath.Join(t.TempDir(), "disk")
	assert.NilError(t, qemuImg.quietly(t.Context(), "create", "-u", "-f", format, "-o", options, path))
	content, err := os.ReadFile(path)
	assert.NilError(t, err)
	return content
}

func TestADiskMustStandAlone(t *testing.T) {
	data := filepath.Join(t.TempDir(), "data")
	for _, c := range []struct{ format, options, refusal string }{
		{Qcow2, "size=3M", ""},
		{Qcow2, "size=3M,compat=0.10", ""},
		{Qcow2, "size=3M,cluster_size=512", ""},
		{Qcow2, "size=3M,cluster_size=2M,compression_type=zstd,extended_l2=on", ""},
		{Raw, "size=3M", ""},
		{Qcow2, "size=3M,backing_file=base,backing_fmt=raw", "names a backing file"},
		{Qcow2, "size=3M,compat=0.10,backing_file=base,backing_fmt=raw", "names a backing file"},
		{Qcow2, "size=3M,data_file=" + data, "names a data file"},
		{Qcow2, "size=2T", "it must hold from"},
		{"vmdk", "size=3M", "qemu-img convert -f vmdk"},
		{"vmdk", "size=3M,subformat=monolithicFlat", "qemu-img convert -f vmdk"},
		{"vdi", "size=3M", "qemu-img convert -f vdi"},
		{"vpc", "size=3M", "qemu-img convert -f vpc"},
	} {
		disk := createDisk(t, c.format, c.options)
		format, size, err := ReadDisk(disk[:min(len(disk), DiskHead)], int64(len(disk)))
		if c.refusal != "" {
			assert.ErrorContains(t, err, c.refusal, c.options)
			continue
		}
		assert.NilError(t, err, c.options)
		assert.Equal(t, format, c.format)
		assert.Equal(t, size, int64(3<<20))
	}
	// The name of a data file is enough, without the flag that goes with it.
	disk := createDisk(t, Qcow2, "size=3M,data_file="+data)
	disk[79] = 0
	_, _, err := ReadDisk(disk, int64(len(disk)))
	assert.ErrorContains(t, err, "names a data file")
}

func FuzzReadDisk(f *testing.F) {
	f.Add(createDisk(f, Qcow2, "size=3M,cluster_size=512")[:512])
	f.Fuzz(func(t *testing.T, head []byte) {
		if format, size, err := ReadDisk(head, int64(len(head))); err == nil {
			assert.Assert(t, size > 0 && size <= MaxDiskBytes)
			assert.Equal(t, format == Qcow2, bytes.HasPrefix(head, qcow2Magic))
			assert.Assert(t, format == Raw || bytes.Equal(head[8:20], zeros[:12]), "it names a backing file")
		}
	})
}

func TestSparseWritesAllButTheZeros(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	dir := t.TempDir()
	file, err := os.Create(filepath.Join(dir, "file"))
	assert.NilError(t, err)
	defer file.Close()
	want := make([]byte, 8<<20)
	for range 50 {
		want[random.IntN(len(want)-10_000)] = 1
	}
	want[0], want[99_999] = 1, 1
	sparse := &Sparse{File: file}
	for chunk := range slices.Chunk(want, 100_000) {
		_, err := sparse.Write(chunk)
		assert.NilError(t, err)
	}
	got, err := os.ReadFile(file.Name())
	assert.NilError(t, err)
	assert.Assert(t, bytes.Equal(got, want))
	assert.Assert(t, DiskUsage(dir) < 1<<20)
}

func TestSpellingsOfAName(t *testing.T) {
	for _, same := range [][]string{
		{"nginx", "nginx:latest", "library/nginx", "docker.io/nginx:latest", "docker.io/library/nginx:latest"},
		{"python:3.12", "docker.io/library/python:3.12"},
		{"org/app", "docker.io/org/app:latest"},
		{"localhost:5000/app", "localhost:5000/app:latest"},
		{"Kali_2024"},
	} {
		for _, name := range same {
			assert.Equal(t, ShortName(name), same[0])
			for _, other := range same {
				assert.Assert(t, slices.Contains(Spellings(name), other), "%s, %s", name, other)
			}
			for _, spelling := range Spellings(name) {
				assert.Equal(t, ShortName(spelling), same[0])
			}
		}
	}
}
