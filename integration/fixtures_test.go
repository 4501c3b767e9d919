package integration

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"
	"gotest.tools/v3/assert"

	"ranges/images"
)

const lab = "../examples/lab/range.yaml"

// tinyInit answers on port 80, and reaps orphans as an init must.
const tinyInit = "nc -ll -p 80 -e hostname & while :; do sleep 100000 & wait $!; done"

// archive returns a tar of files, which are executable. A content that starts with "-> " makes a link.
func archive(t testing.TB, files map[string]string) string {
	t.Helper()
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		content := files[name]
		header := &tar.Header{Name: name, Mode: 0o755, Size: int64(len(content))}
		if target, ok := strings.CutPrefix(content, "-> "); ok {
			header.Typeflag, header.Linkname, header.Size, content = tar.TypeSymlink, target, 0, ""
		} else if strings.HasSuffix(name, "/") {
			header.Typeflag, header.Mode = tar.TypeDir, 0o1777
		}
		assert.NilError(t, w.WriteHeader(header))
		_, err := w.Write([]byte(content))
		assert.NilError(t, err)
	}
	assert.NilError(t, w.Close())
	return out.String()
}

func busybox(t testing.TB) string {
	t.Helper()
	program, err := os.ReadFile("/bin/busybox")
	assert.NilError(t, err, "install busybox-static")
	applets, err := exec.Command("/bin/busybox", "--list").Output()
	assert.NilError(t, err)
	files := map[string]string{"tmp/": "", "root/": "", "etc/passwd": "root:x:0:0::/root:/bin/sh\n"}
	for applet := range strings.FieldsSeq(string(applets)) {
		files["bin/"+applet] = "-> busybox"
	}
	files["bin/busybox"] = string(program)
	return archive(t, files)
}

// image imports an image of some layers, in the form of "docker save", and returns its name.
func (e *engine) image(t testing.TB, name string, command []string, layers ...string) string {
	t.Helper()
	name = "test.invalid/" + name + ":latest"
	if e.imported[name] {
		return name
	}
	files := map[string]string{}
	var paths, digests []string
	for i, layer := range layers {
		paths, digests = append(paths, fmt.Sprint(i, ".tar")), append(digests, digest.FromString(layer).String())
		files[paths[i]] = layer
	}
	encode := func(value any) string {
		encoded, err := json.Marshal(value)
		assert.NilError(t, err)
		return string(encoded)
	}
	type object = map[string]any
	files["config.json"] = encode(object{"os": "linux", "architecture": "amd64", "config": object{"Cmd": command}, "rootfs": object{"type": "layers", "diff_ids": digests}})
	files["manifest.json"] = encode([]object{{"Config": "config.json", "RepoTags": []string{name}, "Layers": paths}})
	r := e.feed(strings.NewReader(archive(t, files)), "ctr", "images", "import", "--local", "--no-unpack", "-")
	assert.Equal(t, r.code, 0, r.stderr)
	e.imported[name] = true
	return name
}

// tiny is an image that boots in a moment.
func (e *engine) tiny(t testing.TB) string {
	t.Helper()
	return e.image(t, "tiny", []string{"sh", "-c", tinyInit}, busybox(t))
}

// debianWith is the catalog's image with more files.
func (e *engine) debianWith(t testing.TB, name string, files map[string]string) string {
	t.Helper()
	layer, err := images.Cache{Dir: e.cache}.Build(t.Context(), images.Lookup("debian-12"))
	assert.NilError(t, err)
	base, err := os.ReadFile(layer.Path)
	assert.NilError(t, err)
	return e.image(t, name, []string{"/sbin/init"}, string(base), archive(t, files))
}

func write(t testing.TB, content string) string {
	t.Helper()
	file, err := os.CreateTemp(scratch, "*.yaml")
	assert.NilError(t, err)
	_, err = file.WriteString(content)
	assert.NilError(t, errors.Join(err, file.Chmod(0o644), file.Close()))
	return filepath.Clean(file.Name())
}

// pair defines a range of two small guests: web at 10.0.0.10, and attacker.
func pair(t testing.TB, name, webImage, attackerImage string) string {
	t.Helper()
	return write(t, fmt.Sprintf(`
range: {name: %s, description: Two guests.}
networks: [{name: net, cidr: 10.0.0.0/24, mode: isolated}]
hosts:
  - {name: web, os: {type: linux}, image: %q, interfaces: [{network: net}], resources: &small {cpus: 1, memory_mb: 128}}
attacker: {entry: external, image: %q, interfaces: [{network: net}], resources: *small}
`, name, webImage, attackerImage))
}

func (e *engine) tinyPair(t testing.TB) string {
	t.Helper()
	return pair(t, "pair", e.tiny(t), e.tiny(t))
}
