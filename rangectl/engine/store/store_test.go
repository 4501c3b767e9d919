package store

import (
	agent "ranges/agent/api"

	"archive/tar"
	"bytes"
	"io"
	"testing"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"gotest.tools/v3/assert"
)

func TestOnlyAPromptIsReplaced(t *testing.T) {
	type argv = []string
	for _, c := range []struct{ entrypoint, cmd, wantEntrypoint, wantCmd argv }{
		{nil, nil, nil, argv{agent.IdleInit}},
		{nil, argv{"/bin/bash"}, nil, argv{agent.IdleInit}},
		{nil, argv{"/bin/sh", "-c", "bash -l"}, nil, argv{agent.IdleInit}},
		{argv{"/usr/bin/python3.12"}, nil, nil, argv{agent.IdleInit}},
		{argv{"docker-php-entrypoint"}, argv{"php", "-a"}, argv{"docker-php-entrypoint"}, idle},
		{nil, argv{"python3", "app.py"}, nil, argv{"python3", "app.py"}},
		{argv{"/bin/sh"}, argv{"-c", "sleep 1"}, argv{"/bin/sh"}, argv{"-c", "sleep 1"}},
		{nil, argv{"/usr/sbin/sshd"}, nil, argv{"/usr/sbin/sshd"}},
	} {
		got := AsMachine(ocispec.ImageConfig{Entrypoint: c.entrypoint, Cmd: c.cmd})
		assert.DeepEqual(t, []argv{got.Entrypoint, got.Cmd}, []argv{c.wantEntrypoint, c.wantCmd})
	}
}

func tarOf(t testing.TB, files ...string) []byte {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for i := 0; i < len(files); i += 2 {
		assert.NilError(t, w.WriteHeader(&tar.Header{Name: files[i], Size: int64(len(files[i+1]))}))
		_, err := w.Write([]byte(files[i+1]))
		assert.NilError(t, err)
	}
	assert.NilError(t, w.Close())
	return out.Bytes()
}

func TestTheLimitsAreForAllLayersTogether(t *testing.T) {
	layer := tarOf(t, "a", "12345", "b", "")
	var files, content, stream tally
	files.files.Store(maxFiles - 3)
	content.bytes.Store(maxUnpacked - 9)
	stream.stream.Store(maxUnpacked - int64(len(layer)) - 1)
	for _, total := range []*tally{&files, &content, &stream} {
		assert.NilError(t, total.vetArchive(bytes.NewReader(layer)))
		assert.ErrorContains(t, total.vetArchive(bytes.NewReader(layer)), "more than the limit")
	}
}

// Whatever is accepted from an archive can be read again from its blobs alone.
func FuzzArchive(f *testing.F) {
	f.Add(tarOf(f, "etc/motd", "hello"))
	f.Add(tarOf(f, "manifest.json", `[{"Config":"c","Layers":["l"]}]`, "c", `{"rootfs":{"diff_ids":["sha256:0"]}}`, "l", ""))
	f.Add(tarOf(f, "oci-layout", "{}", "index.json", `{"manifests":[{"digest":"sha256:../x"}]}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		found := blobs{}
		target, err := found.addArchive(t.Context(), io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data))), "name")
		if err != nil {
			return
		}
		p, err := readParts(t.Context(), found, target)
		if err != nil {
			return
		}
		if _, err := vet(t.Context(), found, p); err == nil {
			for _, blob := range p.all() {
				verifier := blob.Digest.Verifier()
				_, err := io.Copy(verifier, io.NewSectionReader(found[blob.Digest], 0, blob.Size))
				assert.NilError(t, err)
				assert.Assert(t, verifier.Verified())
			}
		}
	})
}
