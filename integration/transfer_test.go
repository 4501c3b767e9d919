package integration

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"gotest.tools/v3/assert"
	is "gotest.tools/v3/assert/cmp"
)

func TestASnapshotMovesThroughARegistry(t *testing.T) {
	r := newRegistry(t, true)
	login, ref := r.login(t), r.host+"/team/moved:1"
	here, there := shared.with(login), ownEngine(t).with(login)
	name := here.up(t, shared.tinyPair(t))
	const sums = "sha256sum /written /dev/shm/kept"
	before := here.sh(t, name, "web", "head -c 2000000 /dev/urandom >/written; head -c 1000000 /dev/urandom >/dev/shm/kept; "+sums)
	here.must(t, "snapshot", name, "leaving")
	t.Cleanup(func() { here.must(t, "snapshots", "rm", "leaving") })

	refused(t, here.with("DOCKER_CONFIG="+openFolder(t, nil)).try("snapshots", "push", "leaving", ref), "docker login "+r.host)
	refused(t, here.try("snapshots", "push", "leaving", "team/moved"), "name the registry")
	refused(t, here.try("snapshots", "push", "absent", ref), `there is no snapshot "absent"`)
	pushed := here.must(t, "snapshots", "push", "leaving", ref)
	r.seen()
	assert.Equal(t, here.must(t, "snapshots", "push", "leaving", r.host+"/team/moved:2"), pushed)
	assert.Assert(t, !strings.Contains(r.seen(), "uploads"))
	refused(t, there.try("images", "pull", ref), "vnd.rangectl.snapshot", "not an image")

	var artifact ocispec.Manifest
	_, encoded := r.send(t, http.MethodGet, "/v2/team/moved/manifests/1", ocispec.MediaTypeImageManifest, "")
	assert.NilError(t, json.Unmarshal(encoded, &artifact))
	_, config := r.send(t, http.MethodGet, "/v2/team/moved/blobs/"+artifact.Config.Digest.String(), "", "")
	// Each of these is sound as far as the registry can tell.
	forged := func(tag, config string, change func(layers []ocispec.Descriptor, l *layout)) string {
		var l layout
		manifest := artifact
		manifest.Config, manifest.Layers = l.add(artifact.Config.MediaType, config), slices.Clone(artifact.Layers)
		change(manifest.Layers, &l)
		l.add(ocispec.MediaTypeImageManifest, toJSON(manifest))
		return r.push(t, "team/moved", tag, &l)
	}
	replaced := func(packed string) func([]ocispec.Descriptor, *layout) {
		return func(layers []ocispec.Descriptor, l *layout) {
			last := &layers[len(layers)-1] // the modules, since a console may be empty
			other := l.add(last.MediaType, zstded(packed))
			last.Digest, last.Size = other.Digest, other.Size
		}
	}
	same := func([]ocispec.Descriptor, *layout) {}
	const oneByteAt = "\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x01!"
	var image layout
	image.image("amd64", ocispec.ImageConfig{}, archive(t, nil))
	for other, says := range map[string]string{
		forged("content", string(config), replaced(oneByteAt)):                                      "is damaged",
		forged("size", string(config), replaced("\x01"+oneByteAt[1:])):                              "not a packed file of its stated size",
		forged("path", strings.Replace(string(config), `"modules":`, `"../modules":`, 1), same):     "no sound entry for modules",
		forged("version", strings.Replace(string(config), `"version":1`, `"version":999`, 1), same): "takes a newer rangectl",
		r.push(t, "team/moved", "image", &image):                                                    "it is not a snapshot",
	} {
		refused(t, there.try("snapshots", "pull", other), says)
	}
	r.spoilBlob(artifact.Config.Digest, func(_ *http.Request, body []byte) io.Reader {
		return bytes.NewReader(bytes.ReplaceAll(body, []byte("10.0.0."), []byte("10.0.1.")))
	})
	refused(t, there.try("snapshots", "pull", ref), "does not match its digest")
	r.spoilBlob("", nil)
	assert.Equal(t, there.must(t, "snapshots", "ls", "--json"), "[]")
	eventually(t, "the drafts have gone", func() bool {
		drafts, err := os.ReadDir(filepath.Join(there.state, "snapshots/drafts"))
		return err == nil && len(drafts) == 0
	})

	assert.Equal(t, there.must(t, "snapshots", "pull", ref), "moved")
	copied := there.up(t, "--from", "moved")
	assert.Equal(t, there.sh(t, copied, "web", sums), before)
	assert.Equal(t, there.sh(t, copied, "attacker", "nc 10.0.0.10 80"), "web")
	refused(t, there.try("snapshots", "pull", ref), "there is a snapshot moved already")
	assert.Assert(t, is.Contains(there.try("snapshots", "pull", r.host+"/team/moved@"+pushed, "again").stderr, ": 0B to download"))
	assert.Assert(t, is.Contains(there.must(t, "snapshots", "ls"), "again"))
}
