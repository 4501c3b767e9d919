package compose

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"gotest.tools/v3/assert"
	is "gotest.tools/v3/assert/cmp"
	"gotest.tools/v3/golden"

	"ranges/rangectl/plan"
	"ranges/rangectl/spec"
)

// folder makes a project's folder, with some files in it.
func folder(t testing.TB, files map[string]string) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "My Task")
	for name, content := range files {
		assert.NilError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		assert.NilError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644))
	}
	return dir
}

func compile(t testing.TB, dir, content string, env map[string]string) (*Project, []spec.Finding) {
	return Compile(t.Context(), File{Path: filepath.Join(dir, "compose.yaml"), Content: []byte(content), Env: env})
}

func must(t testing.TB, dir, content string) *Project {
	t.Helper()
	project, findings := compile(t, dir, content, nil)
	assert.Assert(t, project != nil, "%v", findings)
	return project
}

func TestEveryKeyHoweverTheFileIsSaved(t *testing.T) {
	content := string(golden.Get(t, "everything.yaml"))
	dir := folder(t, map[string]string{".env": "TAG=1.2\r\n", "app.env": "A=file\nB=file\n", "site/index.html": "", "key": ""})
	for _, saved := range []string{content, "\uFEFF" + strings.ReplaceAll(content, "\n", "\r\n")} {
		project, findings := compile(t, dir, saved, map[string]string{"SAMPLE_METADATA_FLAG": "a: $b"})
		assert.Assert(t, is.Len(findings, 0))
		encoded, err := json.MarshalIndent(project, "", "  ")
		assert.NilError(t, err)
		text := strings.ReplaceAll(string(encoded), dir, "DIR")
		for _, c := range project.Copies { // their tags depend on where the folder is
			name, _, _ := strings.Cut(c.Image, ":")
			text = strings.ReplaceAll(text, c.Image, name)
		}
		golden.Assert(t, text+"\n", "everything.json")
	}
}

func TestWhatCannotBeDoneIsRefusedByName(t *testing.T) {
	for keys, want := range map[string]string{
		"gpus: all": "gpus: rangectl does not support GPUs",
		"deploy: {resources: {reservations: {devices: [{capabilities: [gpu]}]}}}": "reservations.devices: rangectl does not support GPUs",
		"runtime: nvidia":                     "the runtime nvidia",
		"network_mode: host":                  "the machine's network",
		"devices: [/dev/kvm]":                 "the machine's device /dev/kvm",
		"volumes: ['/dev/shm:/dev/shm']":      "access to the machine's /dev/shm",
		"volumes: ['/run/docker.sock:/s']":    "access to the machine's /run/docker.sock",
		"pid: host":                           "sharing a PID namespace",
		"ipc: host":                           "ipc: host",
		"platform: linux/arm64":               "the platform linux/arm64",
		"container_name: one":                 "container_name",
		"scale: 2":                            "one replica",
		"security_opt: ['seccomp=a.json']":    "the security option seccomp=a.json",
		"cpuset: '0'":                         "the key cpuset",
		"post_start: [{command: id}]":         "the key post_start",
		"build: {context: ., ssh: [default]}": "build.ssh: rangectl does not support the key ssh",
		"build: https://example.test/a.git":   "a context that is not a local folder",
		"networks: [outer]":                   "networks.outer.external",
		"networks: [six]":                     "networks.six.enable_ipv6",
		"volumes: ['nfs:/nfs']":               "volumes.nfs.driver_opts",
	} {
		project := must(t, t.TempDir(), "networks: {outer: {external: true}, six: {enable_ipv6: true}}\nvolumes: {nfs: {driver_opts: {type: nfs}}}\n"+
			"services:\n  default:\n    image: a\n    "+keys)
		assert.Assert(t, is.Len(project.Plan.Refusals, 1), keys)
		assert.Check(t, is.Contains(project.Plan.Refusals[0].String(), want))
	}
}

func TestFaultsSayWhereTheyAre(t *testing.T) {
	for keys, want := range map[string]string{
		"comand: x":                                     "comand",
		"cap_add: [FLY]":                                `:4:5: error: services.default.cap_add: there is no capability "FLY"`,
		"restart: sometimes":                            ":4:5: error: services.default.restart",
		"ulimits: {nofile: {soft: 2, hard: 1}}":         "the soft limit is above",
		"mem_limit: 1m":                                 "memory in MiB: 1 is outside 6",
		"depends_on: [absent]":                          "absent",
		"depends_on: [default]":                         "cycle",
		"user: ${WHO:?say who}":                         "say who",
		"env_file: absent.env":                          "absent.env",
		"networks: {default: {ipv4_address: 10.0.0.1}}": `"10.0.0.1" is taken, or is not in 172.18.0.0/16`,
		"command: [":                                    "did not find expected",
		"hostname: 'a b'":                               `hostname "a b"`,
		"tty: true\nx-range: {chekpoint: true}":         ":5:11: error: x-range.chekpoint",
	} {
		project, findings := compile(t, t.TempDir(), "services:\n  default:\n    image: a\n    "+keys, nil)
		assert.Assert(t, project == nil, keys)
		assert.Check(t, is.Contains(findings[0].Format(""), want))
	}
}

func TestTheDefaultService(t *testing.T) {
	for services, want := range map[string]string{
		"a: {image: i}, default: {image: i}":                  "default",
		"a: {image: i, x-default: true}, default: {image: i}": "a",
		"a: {image: i, x-default: false}, b: {image: i}":      "",
	} {
		project := must(t, t.TempDir(), "services: {"+services+"}")
		assert.Equal(t, project.HasDefault, want != "")
		assert.Assert(t, want == "" || project.Plan.Foothold == want)
	}
}

func TestOnlyWhatCanChangeIsShared(t *testing.T) {
	project := must(t, folder(t, map[string]string{"in/a": "", "out/part/b": ""}), `
volumes: {own: {}, common: {}}
services:
  a: {image: i, volumes: ["./in:/in:ro", "./out:/out:ro", "own:/own", "own:/again", "common:/common"]}
  b: {image: i, privileged: true, volumes: ["./in/a:/a:ro", "./in:/in:ro", "./out/part:/part", "common:/common:ro"]}`)
	assert.DeepEqual(t, project.Plan.Shares(), []plan.Share{{Guests: []string{"b", "a"}, Volumes: []string{"out", "common"}}})
	assert.Assert(t, slices.ContainsFunc(project.Plan.Guest("b").Container.Mounts, func(m plan.Mount) bool { return m.Volume == "out" && m.Subpath == "part" }))
}

func TestABareDockerfileIsOfflineUnlessAsked(t *testing.T) {
	dir := t.TempDir()
	for network, want := range map[bool]plan.Outbound{false: "", true: plan.Public} {
		project, _ := Compile(t.Context(), Dockerfile(filepath.Join(dir, "$a.Dockerfile"), network))
		assert.Equal(t, project.Plan.Outbound(), want)
		build := project.Images[0].Build
		assert.Equal(t, filepath.Join(build.Context, build.Dockerfile), filepath.Join(dir, "$a.Dockerfile"))
		assert.DeepEqual(t, project.Plan.Guests[0].Container.Command, []string{"tail", "-f", "/dev/null"})
	}
}

// Whatever the file, there is either a plan that the engine takes or a reason.
func FuzzCompile(f *testing.F) {
	everything, err := os.ReadFile("testdata/everything.yaml")
	assert.NilError(f, err)
	for _, seed := range []string{string(everything), "", "services:", "services: {a: 1}", "services: {_: {image: i}, '-': {image: i}}", "include: [1]", "- a"} {
		f.Add(seed)
	}
	dir := folder(f, map[string]string{"app.env": "", "site/index.html": "", "key": ""})
	f.Fuzz(func(t *testing.T, content string) {
		if project, findings := compile(t, dir, content, nil); project == nil {
			assert.Equal(t, findings[0].Severity, spec.Error)
		} else {
			assert.NilError(t, project.Plan.Check())
		}
	})
}
