package snapshot

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"gotest.tools/v3/assert"
	"pgregory.net/rapid"
)

type buffer []byte

func (b buffer) WriteAt(p []byte, at int64) (int, error) { return copy(b[at:at+int64(len(p))], p), nil }

func packed(t assert.TestingT, path string) []byte {
	file, err := os.Open(path)
	assert.NilError(t, err)
	defer file.Close()
	var out bytes.Buffer
	assert.NilError(t, Pack(&out, file))
	return out.Bytes()
}

// A backup that fills in a file's holes has not damaged it.
func TestPackingKeepsContentAndIgnoresHoles(t *testing.T) {
	sparse, dense := filepath.Join(t.TempDir(), "sparse"), filepath.Join(t.TempDir(), "dense")
	assert.NilError(t, errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "40")))
	rapid.Check(t, func(t *rapid.T) {
		content := make([]byte, rapid.IntRange(1, 3*window).Draw(t, "size"))
		file, err := os.Create(sparse)
		assert.NilError(t, err)
		for range rapid.IntRange(0, 6).Draw(t, "writes") {
			part := content[rapid.IntRange(0, len(content)).Draw(t, "at"):]
			at := len(content) - len(part)
			part = part[:copy(part, bytes.Repeat([]byte{rapid.Byte().Draw(t, "byte")}, rapid.IntRange(1, window+block).Draw(t, "length")))]
			_, err := file.WriteAt(part, int64(at))
			assert.NilError(t, err)
		}
		assert.NilError(t, errors.Join(file.Truncate(int64(len(content))), file.Close(), os.WriteFile(dense, content, 0o600)))
		form, back := packed(t, sparse), make(buffer, len(content))
		assert.Assert(t, bytes.Equal(form, packed(t, dense)))
		assert.NilError(t, Unpack(back, bytes.NewReader(form), int64(len(back))))
		assert.Assert(t, bytes.Equal(back, content))
	})
}

func FuzzUnpackStaysInItsFile(f *testing.F) {
	f.Add([]byte("\x00\x00\x00\x00\x00\x00\x00\x3e\x00\x00\x00\x00\x00\x00\x00\x02ab"))
	f.Add([]byte("\x7f\xff\xff\xff\xff\xff\xff\xff\x00\x00\x00\x00\x00\x00\x00\x02ab"))
	f.Fuzz(func(_ *testing.T, form []byte) { _ = Unpack(make(buffer, 64), bytes.NewReader(form), 64) }) // a write outside it panics
}

// released is a store with one snapshot in the first format, which every release has to open. Never make it anew.
func released(t *testing.T) *Store {
	dir := t.TempDir()
	assert.NilError(t, os.CopyFS(dir, os.DirFS("testdata/format1")))
	store, err := NewStore(dir)
	assert.NilError(t, err)
	return store
}

func TestFormatOneOpens(t *testing.T) {
	s, err := released(t).Open(1000, "kept")
	assert.NilError(t, err)
	g := s.Plan.Guest("web")
	assert.Equal(t, fmt.Sprint(g.Interfaces, g.MemoryMB, s.Images[g.Image].Config.Cmd, s.Machine, s.ImageFile(g.Image)), "[{net 10.0.0.10 52:54:00:00:00:01}] 128 [init] {tcg 7.2 1 cpu}image0")
}

func TestOnlyWholeSnapshotsHaveNames(t *testing.T) {
	store := released(t)
	source, err := store.Open(1000, "kept")
	assert.NilError(t, err)
	_, err = store.Open(1001, "kept")
	assert.ErrorContains(t, err, "there is no snapshot")
	for _, spoilt := range []string{"guests/web/state", ""} {
		draft, err := store.Begin(1001, "copy")
		assert.NilError(t, err)
		for name, file := range source.Files {
			assert.Assert(t, !draft.Reuse(name, file), "another user's files are not to be had")
			form := packed(t, source.Path(name))
			if name == spoilt {
				form[len(form)-1]++
			}
			assert.NilError(t, draft.Unpack(source.Manifest, name, bytes.NewReader(form)))
		}
		err = errors.Join(draft.Publish(source.Manifest), draft.Close())
		list, _ := store.List(1001)
		assert.Equal(t, err == nil, spoilt == "", err)
		assert.Equal(t, len(list) == 1, spoilt == "")
	}
}

func TestManifestsNameOnlyTheirOwnFiles(t *testing.T) {
	encoded, err := os.ReadFile("testdata/format1/1000/kept/manifest.json")
	assert.NilError(t, err)
	for _, change := range [][3]string{
		{`"version": 1`, `"version": 2`, "takes a newer rangectl"},
		{`"modules"`, `"../modules"`, "no sound entry for modules"},
		{`"name": "web"`, `"name": "../web"`, "invalid plan"},
		{`"name": "web"`, `"name": "web", "hardware": {"firmware": "bios", "machine": "pc", "nic_model": "virtio",
			"disks": [{"image": "other", "bus": "virtio"}]}`, "no snapshot can hold"},
		{`"files": {`, `"files": {"/etc/passwd": {},`, "not a snapshot's"},
	} {
		_, err := Decode(bytes.Replace(encoded, []byte(change[0]), []byte(change[1]), 1))
		assert.ErrorContains(t, err, change[2])
	}
}

func FuzzDecodeAcceptsOnlyPlansThatItsFilesCover(f *testing.F) {
	encoded, err := os.ReadFile("testdata/format1/1000/kept/manifest.json")
	assert.NilError(f, err)
	f.Add(encoded)
	f.Fuzz(func(t *testing.T, encoded []byte) {
		manifest, err := Decode(encoded)
		if err != nil {
			return
		}
		for _, guest := range manifest.Plan.Guests {
			for _, image := range guest.Images() {
				_, hasFile := manifest.Files[manifest.ImageFile(image)]
				assert.Assert(t, hasFile, image)
			}
		}
		for path := range manifest.Files {
			assert.Assert(t, filepath.IsLocal(path), path)
		}
	})
}
