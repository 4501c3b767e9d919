package assets

import (
	"archive/tar"
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"gotest.tools/v3/assert"

	"ranges/images"
)

// createArchive returns an assets file with a kernel, and one image whose cache key is imageKey.
func createArchive(t *testing.T, version int, imageKey string) []byte {
	t.Helper()
	directory := t.TempDir()
	content := make([]byte, 64<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	assert.NilError(t, os.WriteFile(filepath.Join(directory, "version"), []byte("release digest"), 0o644))
	assert.NilError(t, os.WriteFile(filepath.Join(directory, "program"), content, 0o755))
	assert.NilError(t, os.Symlink("program", filepath.Join(directory, "link")))
	var archive bytes.Buffer
	contents := index{Version: version, Images: []string{imageKey}}
	directories := map[string]string{kernelName: directory, imageKey: directory}
	assert.NilError(t, writeArchive(t.Context(), &archive, contents, directories))
	return archive.Bytes()
}

func TestImportPublishesEachEntry(t *testing.T) {
	key := images.Lookup("router").EntryKey()
	store := Store{Cache: images.Cache{Dir: t.TempDir()}}
	for _, expectedChange := range []bool{true, false} {
		update, err := store.Import(t.Context(), bytes.NewReader(createArchive(t, formatVersion, key)))
		assert.NilError(t, err)
		assert.Equal(t, update.Changed, expectedChange)
		assert.Equal(t, update.Release, "release")
	}
	entry := filepath.Join(store.Cache.Dir, images.CatalogLayers, key)
	assert.Assert(t, images.Intact(entry))
	info, err := os.Stat(filepath.Join(entry, "link"))
	assert.NilError(t, err)
	assert.Assert(t, info.Size() == 64<<10 && info.Mode()&0o100 != 0)
}

func TestBadFilePublishesNothing(t *testing.T) {
	key := images.Lookup("router").EntryKey()
	valid := createArchive(t, formatVersion, key)
	corrupted := slices.Clone(valid)
	corrupted[len(corrupted)/2] ^= 1
	for name, content := range map[string][]byte{
		"empty":           nil,
		"text":            []byte("not an archive"),
		"truncated":       valid[:len(valid)/2],
		"no checksum":     valid[:len(valid)-4],
		"corrupted":       corrupted,
		"newer format":    createArchive(t, formatVersion+1, key),
		"another release": createArchive(t, formatVersion, "router-0123"),
		"path as key":     createArchive(t, formatVersion, "../outside"),
	} {
		store := Store{Cache: images.Cache{Dir: t.TempDir()}}
		_, err := store.Import(t.Context(), bytes.NewReader(content))
		assert.Assert(t, err != nil, name)
		remaining, err := filepath.Glob(filepath.Join(store.Cache.Dir, "*"))
		assert.NilError(t, err)
		assert.DeepEqual(t, remaining, []string{filepath.Join(store.Cache.Dir, "import.lock")})
	}
}

func FuzzExtractFilesStaysInItsDirectory(f *testing.F) {
	f.Add("link", "..", "link/escaped")
	f.Add("link", "target", "../escaped")
	f.Fuzz(func(t *testing.T, linkName, linkTarget, fileName string) {
		var encoded bytes.Buffer
		archive := tar.NewWriter(&encoded)
		// A name that tar cannot encode leaves a shorter archive, which is also valid input.
		_ = archive.WriteHeader(&tar.Header{Typeflag: tar.TypeSymlink, Name: linkName, Linkname: linkTarget})
		_ = archive.WriteHeader(&tar.Header{Typeflag: tar.TypeReg, Name: fileName, Mode: 0o644})
		parent := t.TempDir()
		_ = extractFiles(t.Context(), tar.NewReader(&encoded), filepath.Join(parent, "staging"))
		entries, err := os.ReadDir(parent)
		assert.NilError(t, err)
		assert.Equal(t, len(entries), 1)
	})
}
