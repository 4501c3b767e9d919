package integration

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"gotest.tools/v3/assert"
	is "gotest.tools/v3/assert/cmp"
)

// with returns the same engine as a client with more variables sees it.
func (e *engine) with(env ...string) *engine {
	other := *e
	other.env = slices.Concat(e.env, env)
	return &other
}

func refused(t *testing.T, r result, says ...string) {
	t.Helper()
	assert.Equal(t, r.code, 1, "%s%s", r.stdout, r.stderr)
	for _, text := range says {
		assert.Assert(t, is.Contains(r.stderr, text))
	}
}

// noise is content that neither compresses nor repeats.
func noise(size int) string {
	data := make([]byte, size)
	_, _ = rand.Read(data)
	return string(data)
}

// specialFiles is a layer with all that a careless unpacking would lose. It goes over busybox and doomedFiles.
func specialFiles(t *testing.T, program string) string {
	// CAP_NET_RAW, permitted and effective.
	netRaw := map[string]string{"SCHILY.xattr.security.capability": "\x01\x00\x00\x02\x00\x20\x00\x00" + strings.Repeat("\x00", 12)}
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, header := range []tar.Header{
		{Name: "srv/.wh.deleted"}, {Name: "srv/.wh.tree"}, {Name: "srv/opaque/.wh..wh..opq"}, {Name: "srv/opaque/new", Mode: 0o644},
		{Name: "srv/setuid", Mode: 0o6755, Uid: 1234, Gid: 70000}, {Name: "srv/link", Mode: 0o6755, Uid: 1234, Gid: 70000, Typeflag: tar.TypeLink, Linkname: "srv/setuid"},
		{Name: "opt/grep", Mode: 0o755, PAXRecords: netRaw, Size: int64(len(program))},
	} {
		assert.NilError(t, w.WriteHeader(&header))
		_, err := io.WriteString(w, program[:header.Size])
		assert.NilError(t, err)
	}
	assert.NilError(t, w.Close())
	return out.String()
}

func TestUpPullsOnceAndKeepsWhatIsInAnImage(t *testing.T) {
	r, e := newRegistry(t, false), ownEngine(t, "DOCKER_CONFIG="+openFolder(t, nil))
	program, err := os.ReadFile("/bin/busybox")
	assert.NilError(t, err)
	var box, bare layout
	box.image("arm64", ocispec.ImageConfig{}, archive(t, map[string]string{"arm": ""}))
	foreign := box.top()
	doomed := archive(t, map[string]string{"srv/deleted": "", "srv/tree/leaf": "", "srv/opaque/old": "", "srv/kept": ""})
	layers := box.image("amd64", ocispec.ImageConfig{Cmd: []string{"/bin/sh"}}, busybox(t), doomed, specialFiles(t, string(program)))
	box.add(ocispec.MediaTypeImageIndex, indexOf(foreign, box.top()))
	// It has no shell, no accounts and no /tmp.
	bare.image("amd64", ocispec.ImageConfig{Entrypoint: []string{"/httpd", "-f", "-h", "/www"}},
		archive(t, map[string]string{"httpd": string(program), "hostname": "-> httpd", "www/index.html": "served"}))
	definition := pair(t, "pulled", r.push(t, "bare", "1", &bare), r.push(t, "team/box", "latest", &box))

	refused(t, e.try("up", definition), "docker login "+r.host, "The catalog has debian-12", "--image")
	user := e.with(r.login(t))
	results := make([]result, 3)
	var group sync.WaitGroup
	for i := range results {
		group.Go(func() { results[i] = user.try("up", definition, "--name", fmt.Sprint("copy", i)) })
	}
	group.Wait()
	var said string
	for _, result := range results {
		assert.Equal(t, result.code, 0, result.stderr)
		said += result.stderr
	}
	assert.Equal(t, strings.Count(said, "pulling the image"), 2, said)
	requests := r.seen()
	for _, layer := range layers {
		assert.Equal(t, strings.Count(requests, layer.Digest.String()), 1, requests)
	}
	assert.Assert(t, !strings.Contains(requests, foreign.Digest.String()))

	assert.Equal(t, e.sh(t, "copy0", "attacker", `
		cd /srv; echo $(find . -type f -o -name tree | sort)
		stat -c '%a %u %g %h' setuid; [ $(stat -c %i setuid) = $(stat -c %i link) ]
		wget -qO- 10.0.0.10; echo
		orphan=$(true >/dev/null & echo $!); while [ -e /proc/$orphan ]; do sleep 0.1; done`),
		"./kept ./link ./opaque/new ./setuid\n6755 1234 70000 2\nserved")
	assert.Equal(t, e.must(t, "exec", "copy0", "attacker", "--", "/opt/grep", "CapEff", "/proc/self/status"), "CapEff:\t0000000000002000")
	assert.Equal(t, e.must(t, "exec", "copy0", "web", "--", "/hostname"), "web")

	// What is present needs neither the registry nor a login, under any of its names.
	e.must(t, "build", definition)
	for _, name := range []string{r.host + "/team/box", r.host + "/team/box@" + box.top().Digest.String()} {
		e.must(t, "images", "tag", name, "another")
	}
	assert.Equal(t, r.seen(), "")
	found, err := exec.Command("grep", "-rlF", "-D", "skip", registryPassword, e.state).Output()
	assert.ErrorContains(t, err, "exit status 1", "%s", found)
	assert.Assert(t, !strings.Contains(said, registryPassword))
}

func TestPullsArePinnedCheckedAndResumed(t *testing.T) {
	r := newRegistry(t, true)
	// Docker Hub is this registry, and its password comes from a helper.
	config := openFolder(t, map[string]string{
		"config.json":                  fmt.Sprintf(`{"credHelpers": {%q: "test"}}`, r.host),
		"certs.d/docker.io/hosts.toml": fmt.Sprintf("server = %q\n", "http://"+r.host),
		"docker-credential-test":       fmt.Sprintf("#!/bin/sh\necho '{\"Username\": %q, \"Secret\": %q}'\n", registryUser, registryPassword),
	})
	e := ownEngine(t).with("DOCKER_CONFIG="+config, "PATH="+config+":"+os.Getenv("PATH"))
	var first, second, foreign layout
	base := archive(t, map[string]string{"base": noise(8 << 20)})
	large := first.image("amd64", ocispec.ImageConfig{}, base)[0]
	r.push(t, "library/app", "latest", &first)

	r.spoilBlob(large.Digest, func(_ *http.Request, body []byte) io.Reader {
		body[len(body)/2]++
		return bytes.NewReader(body)
	})
	refused(t, e.try("images", "pull", "app"), large.Digest.String()+" does not match its digest")

	r.spoilBlob(large.Digest, func(req *http.Request, body []byte) io.Reader {
		rest, never := io.Pipe()
		context.AfterFunc(req.Context(), func() { never.CloseWithError(io.ErrClosedPipe) })
		return io.MultiReader(bytes.NewReader(body[:4<<20+100]), rest)
	})
	pulling := e.command("images", "pull", "app")
	assert.NilError(t, pulling.Start())
	eventually(t, "some of it has arrived", func() bool {
		partial, _ := fs.Glob(os.DirFS(e.state), "arrivals/*/"+large.Digest.Encoded())
		if len(partial) == 0 {
			return false
		}
		info, err := os.Stat(filepath.Join(e.state, partial[0]))
		return err == nil && info.Size() == 4<<20
	})
	assert.NilError(t, pulling.Process.Kill())
	assert.ErrorContains(t, pulling.Wait(), "killed")
	assert.Assert(t, !strings.Contains(e.must(t, "images", "ls"), "app"))
	r.spoilBlob("", nil)
	r.seen()
	assert.Equal(t, e.must(t, "images", "pull", "app"), first.top().Digest.String())
	assert.Assert(t, is.Contains(r.seen(), fmt.Sprintf("%s bytes=%d-", large.Digest, 4<<20)))

	// The tag moves. A pull follows it, without the layer that it has, and a pin does not.
	second.image("amd64", ocispec.ImageConfig{}, base, archive(t, map[string]string{"more": ""}))
	r.push(t, "library/app", "latest", &second)
	assert.Equal(t, e.must(t, "images", "pull", "docker.io/library/app:latest"), second.top().Digest.String())
	assert.Assert(t, !strings.Contains(r.seen(), large.Digest.String()))
	assert.Equal(t, strings.Count(e.must(t, "images", "ls"), "app"), 1)
	pinned := "app:latest@" + first.top().Digest.String()
	assert.Equal(t, e.must(t, "images", "pull", pinned), first.top().Digest.String())
	refused(t, e.try("images", "tag", "app", pinned), "cannot name an image whose digest is")
	refused(t, e.try("images", "pull", "app@"+digest.FromString("").String()), "does not have it")
	refused(t, e.try("images", "pull", "app:absent"), "does not have it")

	foreign.image("arm64", ocispec.ImageConfig{}, base)
	refused(t, e.try("images", "pull", r.push(t, "arm", "1", &foreign)), `it is for "linux/arm64"`)
	foreign.add(ocispec.MediaTypeImageIndex, indexOf(foreign.top()))
	refused(t, e.try("images", "pull", r.push(t, "arm", "2", &foreign)), "nothing for linux/amd64")
	refused(t, e.try("images", "pull", "debian-12"), "is in the catalog")
	refused(t, e.try("images", "pull", "Upper"), "not an OCI reference")
}
