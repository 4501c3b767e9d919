package integration

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"gotest.tools/v3/assert"
	is "gotest.tools/v3/assert/cmp"

	"ranges/images"
)

func (e *engine) tryImport(content, name string, flags ...string) result {
	return e.feed(strings.NewReader(content), append([]string{"images", "import", "-", name}, flags...)...)
}

// imports imports a file, and returns its digest.
func (e *engine) imports(t *testing.T, content, name string, flags ...string) string {
	t.Helper()
	r := e.tryImport(content, name, flags...)
	assert.Equal(t, r.code, 0, r.stderr)
	return strings.TrimSpace(r.stdout)
}

// kinds returns the kind of each image that is listed.
func (e *engine) kinds(t *testing.T) map[string]string {
	t.Helper()
	var list []struct{ Name, Kind string }
	assert.NilError(t, json.Unmarshal([]byte(e.must(t, "images", "ls", "--json")), &list))
	kinds := map[string]string{}
	for _, image := range list {
		kinds[image.Name] = image.Kind
	}
	return kinds
}

func filtered(t *testing.T, input string, argv ...string) string {
	t.Helper()
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stdin = strings.NewReader(input)
	r := finish(cmd)
	assert.Equal(t, r.code, 0, "%q: %s", argv, r.stderr)
	return r.stdout
}

func TestImportTakesEachFormAndRefusesTheRest(t *testing.T) {
	e := ownEngine(t)
	rootfs := archive(t, map[string]string{"etc/motd": "hello", "manifest.json": `{"name": "a web app"}`})
	sum := e.imports(t, rootfs, "plain")
	for _, form := range []string{gzipped(rootfs), zstded(rootfs), filtered(t, rootfs, "xz"), filtered(t, rootfs, "busybox", "bzip2")} {
		assert.Equal(t, e.imports(t, form, "plain:latest"), sum)
	}
	exported := e.try("images", "export", "plain").stdout
	assert.Equal(t, e.imports(t, gzipped(exported), "again"), sum)

	// Docker loads what is exported, and what it saves comes back.
	docker := exec.Command("./with-docker.sh", "sh", "-ec", `
		"$0" images export plain | docker load; docker tag plain team/app:2
		"$0" images import docker-daemon:team/app:2
		docker import "$1" other; docker save plain other >"$1"
		"$0" images import "$1" other
		"$0" images import "$1" neither || "$0" images import docker-daemon:absent || true`, filepath.Join(bin, "rangectl"), write(t, rootfs))
	docker.Env = e.command().Env
	r := finish(docker)
	assert.Equal(t, r.code, 0, r.stderr)
	assert.Assert(t, is.Regexp(`(?s)holds 2 images.*import the image absent: docker: Error`, r.stderr))
	assert.Assert(t, is.Contains(e.try("images", "export", "team/app:2").stdout, rootfs))

	dir := openFolder(t, nil)
	disk := func(format, options string) string {
		filtered(t, "", "qemu-img", "create", "-u", "-f", format, "-o", options, filepath.Join(dir, "disk"))
		content, err := os.ReadFile(filepath.Join(dir, "disk"))
		assert.NilError(t, err)
		return string(content)
	}
	blank := disk("raw", "size=2M")
	e.imports(t, disk("qcow2", "size=1G"), "appliance")
	e.imports(t, gzipped(blank[:510]+"\x55\xaa"+blank[512:]), "bootable")
	e.imports(t, blank, "data", "--disk")
	refused(t, e.try("up", pair(t, "wrong", "appliance", "plain")), "can boot a whole disk")

	var huge bytes.Buffer
	assert.NilError(t, tar.NewWriter(&huge).WriteHeader(&tar.Header{Name: "zeros", Size: 1 << 40}))
	var bomb, deep, damaged layout
	bomb.image("amd64", ocispec.ImageConfig{}, huge.String())
	deep.image("amd64", ocispec.ImageConfig{}, slices.Repeat([]string{rootfs}, 201)...)
	layer := damaged.image("amd64", ocispec.ImageConfig{}, rootfs)[0]
	damaged.blobs[layer.Digest] = gzipped(archive(t, nil))
	for content, says := range map[string]string{
		"":                            "it is empty",
		"FROM scratch\n":              "it is not an OCI or Docker archive",
		blank:                         "add --disk",
		rootfs[:1100]:                 "cut short",
		gzipped(rootfs)[:100]:         "cut short",
		exported[:len(exported)-2000]: "cut short",
		bomb.archive(t):               "more than the limit of 128 GiB",
		deep.archive(t):               "it has 201 layers",
		damaged.archive(t):            "does not match its digest",
		disk("vmdk", "size=1M"):       "qemu-img convert",
		disk("qcow2", "size=1M,backing_fmt=raw,backing_file="+write(t, "")): "names a backing file",
		disk("qcow2", "size=1M,data_file="+filepath.Join(dir, "data")):      "names a data file",
	} {
		refused(t, e.tryImport(content, "plain"), says)
	}
	assert.Equal(t, e.try("images", "export", "plain").stdout, exported)
	kinds := e.kinds(t)
	maps.DeleteFunc(kinds, func(_, kind string) bool { return kind == "catalog" })
	assert.DeepEqual(t, kinds, map[string]string{
		"plain:latest": "tag", "again": "tag", "team/app:2": "tag", "other": "tag", "appliance": "disk", "bootable": "disk", "data": "disk",
	})
	left, err := os.ReadDir(filepath.Join(e.state, "arrivals"))
	assert.NilError(t, err)
	assert.Equal(t, len(left), 0)
}

func TestPruneFreesOnlyWhatNothingNeeds(t *testing.T) {
	e, neighbour := ownEngine(t), ownEngine(t)
	const size = 8 << 20
	var heavy layout
	heavy.image("amd64", ocispec.ImageConfig{}, busybox(t), archive(t, map[string]string{"ballast": noise(size), "marker": "still here"}))
	e.imports(t, heavy.archive(t), "heavy")
	e.must(t, "images", "tag", "heavy", "spare")
	name := e.up(t, pair(t, "user", "heavy:latest", "heavy"))
	claims, err := filepath.Glob(filepath.Join(e.cache, images.Filesystems, "*.claims", "*"+heavy.top().Digest.String()))
	assert.NilError(t, err)
	assert.Equal(t, len(claims), 1)
	packed := strings.TrimSuffix(filepath.Dir(claims[0]), ".claims")
	stored := func() int64 { return images.DiskUsage(filepath.Join(e.state, "containerd")) }
	assert.Assert(t, stored() > 2*size)

	refused(t, e.try("images", "rm", "heavy", "absent"), "the range user uses the image heavy", `you have no image "absent"`)
	assert.Assert(t, is.Regexp(`^removed spare\nfreed [\d.]+MiB$`, e.must(t, "images", "prune", "--all")))
	assert.Assert(t, stored() > size && stored() < 2*size, "the unpacked layers go, and the image stays")

	// Its name moves on, and the engine restarts, but the range still has its disk.
	e.imports(t, archive(t, map[string]string{"other": ""}), "heavy")
	assert.NilError(t, e.signal("engine.sock", syscall.SIGTERM))
	e.must(t, "images", "prune", "--all")
	assert.Assert(t, stored() < size/4)
	assert.Assert(t, images.Intact(packed))
	assert.Equal(t, e.sh(t, name, "web", "cat /marker"), "still here")

	// So does an engine that shares the cache.
	neighbour.imports(t, heavy.archive(t), "theirs")
	neighbour.must(t, "build", pair(t, "user", "theirs", "theirs"))
	e.must(t, "down", name)
	e.must(t, "images", "prune")
	assert.Assert(t, images.Intact(packed))
	neighbour.must(t, "images", "rm", "theirs")
	_, err = os.Stat(packed)
	assert.ErrorIs(t, err, os.ErrNotExist)
}

func TestKnowingAnImagesDigestsDoesNotGiveIt(t *testing.T) {
	const group, alice, bob = 61000, 61001, 61002
	e, r := ownEngine(t), newRegistry(t, true)
	dir, login := openFolder(t, nil), r.login(t)
	socket, program := filepath.Join(dir, "socket"), filepath.Join(dir, "rangectl")
	assert.NilError(t, exec.Command("install", filepath.Join(bin, "rangectl"), program).Run())
	as := func(uid uint32, input string, args ...string) result {
		cmd := exec.Command(program, args...)
		cmd.Dir, cmd.Env, cmd.Stdin = "/", []string{"INSPECT_RANGES_HOST=uds:" + socket}, strings.NewReader(input)
		if uid == alice {
			cmd.Env = append(cmd.Env, login)
		}
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: group}}
		return finish(cmd)
	}
	serve := e.command("serve", "--socket", socket, "--group", fmt.Sprint(group))
	assert.NilError(t, serve.Start())
	go serve.Wait() //nolint:errcheck // it is stopped with the engine
	eventually(t, "it serves", func() bool { return as(alice, "", "ls").code == 0 })

	var private layout
	secret := archive(t, map[string]string{"secret": "for alice only"})
	layers := private.image("amd64", ocispec.ImageConfig{}, secret)
	ref := r.push(t, "private", "1", &private)
	assert.Equal(t, as(alice, "", "images", "pull", ref).code, 0)
	refused(t, as(bob, "", "images", "pull", ref), "denied access")
	for _, name := range []string{ref, "any@" + private.top().Digest.String(), "uid-61001/" + ref} {
		refused(t, as(bob, "", "images", "export", name), "there is no image")
		refused(t, as(bob, "", "images", "rm", name), "you have no image")
	}

	// An archive that only names her layer, and one that says that its own layer unpacks to hers.
	var naming, claiming, beside layout
	diffs := []digest.Digest{digest.FromString(secret)}
	naming.manifest("amd64", ocispec.ImageConfig{}, diffs, layers)
	refused(t, as(bob, naming.archive(t), "images", "import", "-", "mine"), "is missing")
	claiming.manifest("amd64", ocispec.ImageConfig{}, diffs, []ocispec.Descriptor{claiming.add(ocispec.MediaTypeImageLayer, archive(t, nil))})
	refused(t, as(bob, claiming.archive(t), "images", "import", "-", "mine"), "is not the one that its configuration names")
	// An index may list her manifest after his own, which does not bring it along.
	beside.image("amd64", ocispec.ImageConfig{}, archive(t, nil))
	beside.add(ocispec.MediaTypeImageIndex, indexOf(beside.top(), private.top()))
	assert.Equal(t, as(bob, beside.archive(t), "images", "import", "-", ref).code, 0)
	assert.Assert(t, !strings.Contains(as(bob, "", "images", "export", ref).stdout, private.blobs[layers[0].Digest]))

	// His image of that name is not hers, and his prune leaves hers.
	assert.Assert(t, is.Contains(as(bob, "", "images", "prune", "--all").stdout, "removed "+ref))
	assert.Assert(t, is.Contains(as(alice, "", "images", "export", ref).stdout, private.blobs[layers[0].Digest]))
	refused(t, as(bob, "", "images", "rm", "debian-12"), "only root")

	// Root's pull gets no credit for what she has supplied.
	r.seen()
	e.with(login).must(t, "images", "pull", ref)
	assert.Assert(t, is.Contains(r.seen(), layers[0].Digest.String()))
}
