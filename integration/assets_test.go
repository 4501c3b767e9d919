package integration

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"gotest.tools/v3/assert"
	is "gotest.tools/v3/assert/cmp"

	"ranges/images"
	"ranges/rangectl/doctor"
)

// newOfflineEngine returns an engine whose cache shares nothing, and has imported the kernel and the router's image.
func newOfflineEngine(t *testing.T, env ...string) *engine {
	t.Helper()
	directory := openFolder(t, nil)
	assetsPath := filepath.Join(directory, "assets")
	shared.must(t, "assets", "export", assetsPath, "--image", "router")
	cache := filepath.Join(directory, "cache")
	e := ownEngine(t, append(env, images.CacheVariable+"="+cache)...)
	e.cache = cache
	assert.Assert(t, is.Regexp(`^\d+\.\S+-cloud-amd64$`, e.must(t, "assets", "import", assetsPath)))
	return e
}

func TestImportedAssetsWorkOfflineAndSurviveACopyThatRoundsTimes(t *testing.T) {
	// This mkfs.erofs behaves as Ubuntu 22.04's does when it is given --preserve-mtime.
	oldTools := openFolder(t, map[string]string{"mkfs.erofs": "#!/bin/sh\nexit 1\n"})
	e := newOfflineEngine(t, "PATH="+oldTools+":"+os.Getenv("PATH"))
	var layer bytes.Buffer
	writer := tar.NewWriter(&layer)
	assert.NilError(t, writer.WriteHeader(&tar.Header{Name: "dated", ModTime: time.Unix(1_000_000_000, 0)}))
	assert.NilError(t, writer.Close())
	file := pair(t, "offline", "router", e.image(t, "dated", []string{"sh", "-c", tinyInit}, busybox(t), layer.String()))
	assert.Equal(t, e.sh(t, e.up(t, file), "attacker", "ping -c1 -W20 10.0.0.10 >&2; stat -c %Y /dated"), "1000000000")
	e.must(t, "down", "offline")

	assert.NilError(t, e.signal("engine.sock", syscall.SIGTERM))
	assert.NilError(t, filepath.WalkDir(e.cache, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		return os.Chtimes(path, time.Time{}, info.ModTime().Truncate(time.Second))
	}))
	assert.Equal(t, e.try("up", file), result{stdout: "offline\n"}, "nothing is fetched, packed or booted again")
}

func TestKernelUpdateUsesTheMirrorAndAdoptsOnlyAKernelThatBoots(t *testing.T) {
	mirror := startMockMirror(t)
	e := newOfflineEngine(t, mirror.listVariables()...)
	file := e.tinyPair(t)
	readKernelBanner := func(name string) string { return e.sh(t, name, "web", "cat /proc/version") }
	running := e.up(t, file)
	originalBanner := readKernelBanner(running)
	e.must(t, "snapshot", running, "before")

	mirror.publishKernel(t, "broken", "virtio_console")
	refused(t, e.try("assets", "update"), "failed its test boot", "virtio_console")
	assert.Equal(t, readKernelBanner(e.up(t, file)), originalBanner)

	mirror.publishKernel(t, "updated", "")
	release := e.must(t, "assets", "update")
	updated := e.up(t, file)
	assert.Assert(t, is.Contains(readKernelBanner(updated), "@updated"))
	assert.Equal(t, e.sh(t, updated, "web", "uname -r"), release)
	assert.Equal(t, readKernelBanner(running), originalBanner)
	assert.Equal(t, readKernelBanner(e.up(t, "--from", "before")), originalBanner)
}

func TestDoctorChecksTheMirrorTheProxyAndTheCA(t *testing.T) {
	mirror := startMockMirror(t)
	mirror.publishKernel(t, "any", "")
	for override, expectedDetail := range map[string]string{
		"":                                 "verified",
		images.CAFileVariable + "=":        "unknown authority",
		images.DebianKeyringVariable + "=": "is not signed",
		images.DebianMirrorVariable + "=" + mirrorURL + "/absent":                        "404",
		images.ProxyVariable + "=" + strings.Replace(mirror.proxyURL, "user", "typo", 1): "Proxy Authentication Required",
	} {
		// The invalid accelerator ends the checks after the one under test.
		e := ownEngine(t, append(mirror.listVariables(), "RANGECTL_ACCEL=invalid", override)...)
		report := e.try("doctor", "--json").stdout
		assert.Assert(t, !strings.Contains(report, proxyPassword), report)
		var checks []doctor.Check
		assert.NilError(t, json.Unmarshal([]byte(report), &checks))
		index := slices.IndexFunc(checks, func(check doctor.Check) bool { return check.Name == "downloads" })
		assert.Assert(t, index >= 0, report)
		assert.Equal(t, checks[index].OK, override == "", report)
		assert.Assert(t, is.Contains(checks[index].Detail, expectedDetail))
	}
}
