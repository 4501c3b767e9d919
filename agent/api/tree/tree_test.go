package tree

import (
	"archive/tar"
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"gotest.tools/v3/assert"
	"gotest.tools/v3/fs"
)

func forge(t testing.TB, headers ...tar.Header) []byte {
	t.Helper()
	var out bytes.Buffer
	archive := tar.NewWriter(&out)
	for _, header := range headers {
		assert.NilError(t, archive.WriteHeader(&header))
	}
	assert.NilError(t, archive.Close())
	return out.Bytes()
}

func FuzzUnpackStaysInItsTarget(f *testing.F) {
	top := tar.Header{Name: "top", Typeflag: tar.TypeDir}
	link := func(name, target string) tar.Header {
		return tar.Header{Name: name, Typeflag: tar.TypeSymlink, Linkname: target}
	}
	f.Add(forge(f, tar.Header{Name: "../precious"}))
	f.Add(forge(f, tar.Header{Name: "precious"}))
	f.Add(forge(f, link("top", "precious")))
	f.Add(forge(f, top, tar.Header{Name: "top/../precious"}))
	f.Add(forge(f, top, tar.Header{Name: "precious"}))
	f.Add(forge(f, top, link("top/up", ".."), tar.Header{Name: "top/up/precious"}))
	f.Add(forge(f, top, link("top/same", "../precious"), tar.Header{Name: "top/same"}))
	f.Add(forge(f, top, tar.Header{Name: "top/hard", Typeflag: tar.TypeLink, Linkname: "precious"}, tar.Header{Name: "top/hard"}))
	f.Add(forge(f, top, tar.Header{Name: "top/setuid", Mode: 0o6755}))
	f.Fuzz(func(t *testing.T, archive []byte) {
		dir := fs.NewDir(t, "into", fs.WithFile("precious", "kept"))
		_ = Unpack(bytes.NewReader(archive), dir.Path(), "asked")
		if info, err := os.Stat(dir.Join("asked", "setuid")); err == nil {
			assert.Assert(t, info.Mode()&(os.ModeSetuid|os.ModeSetgid) == 0)
		}
		assert.NilError(t, os.RemoveAll(dir.Join("asked")))
		assert.Assert(t, fs.Equal(dir.Path(), fs.Expected(t, fs.WithFile("precious", "kept"))))
	})
}

func TestCopyGoesWhereCpWouldPutIt(t *testing.T) {
	source := fs.NewDir(t, "from", fs.WithDir("folder", fs.WithFile("file", "text")))
	for _, c := range []struct{ from, to, want string }{
		{"folder", "", "folder/file"},
		{"folder", "new", "new/file"},
		{"folder/", "new/", "new/file"},
		{"folder/.", "", "file"},
		{"folder/file", "", "file"},
		{"folder/file", "new", "new"},
	} {
		var archive bytes.Buffer
		into := t.TempDir()
		assert.NilError(t, Pack(&archive, source.Path()+"/"+c.from))
		assert.NilError(t, Unpack(&archive, into+"/"+c.to, ""))
		content, err := os.ReadFile(filepath.Join(into, c.want))
		assert.NilError(t, err, c)
		assert.Equal(t, string(content), "text")
	}
}
