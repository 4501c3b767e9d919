package dockerfile

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"gotest.tools/v3/assert"
	"gotest.tools/v3/fs"
)

// These Dockerfiles start from scratch, so reading them needs no engine.
const copying = "FROM scratch\nARG WORD=one\nCOPY app /app\nRUN [\"/app/run\"]\n"

func put(t *testing.T, path, content string) {
	t.Helper()
	assert.NilError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	assert.NilError(t, os.WriteFile(path, []byte(content), 0o644))
}

func task(t *testing.T) Build {
	t.Helper()
	b := Build{Context: t.TempDir()}
	for name, content := range map[string]string{"Dockerfile": copying, ".dockerignore": "**/*.log\n", "app/run": "1"} {
		put(t, filepath.Join(b.Context, name), content)
	}
	return b
}

func TestOnlyWhatReachesTheImageMakesANewBuild(t *testing.T) {
	writing := func(name, content string) func(*Build) {
		return func(b *Build) { put(t, filepath.Join(b.Context, name), content) }
	}
	key := func(change func(*Build)) string {
		b := task(t)
		change(&b)
		r, err := b.translate(t.Context(), nil)
		assert.NilError(t, err)
		return r.key()
	}
	plain := key(func(*Build) {})
	for name, change := range map[string]func(*Build){
		"another folder":    func(*Build) {},
		"an eval's log":     writing("logs/run.eval", "x"),
		"an ignored file":   writing("app/debug.log", "x"),
		"a comment":         writing("Dockerfile", "# Nothing.\n"+copying),
		"a syntax line":     writing("Dockerfile", "# syntax=docker/dockerfile:1.7-labs\n"+copying),
		"CRLF and a BOM":    writing("Dockerfile", "\ufeff"+strings.ReplaceAll(copying, "\n", "\r\n")),
		"CRLF in an ignore": writing(".dockerignore", "\ufeff**/*.log\r\n"),
		"an unused ARG":     func(b *Build) { b.Args = map[string]string{"OTHER": "x"} },
		"inline":            func(b *Build) { b.Inline, b.Dockerfile = copying, "absent" },
		"a file's time":     func(b *Build) { assert.NilError(t, os.Chtimes(b.Context+"/app/run", time.Time{}, time.Unix(1, 0))) },
		"a name in lower case": func(b *Build) {
			assert.NilError(t, os.Rename(b.Context+"/Dockerfile", b.Context+"/dockerfile"))
		},
	} {
		assert.Check(t, key(change) == plain, name)
	}
	for name, change := range map[string]func(*Build){
		"content":                     writing("app/run", "2"),
		"a new file":                  writing("app/more", ""),
		"a step":                      writing("Dockerfile", copying+"ENV A=b\n"),
		"a mode":                      func(b *Build) { assert.NilError(t, os.Chmod(b.Context+"/app/run", 0o755)) },
		"an ARG":                      func(b *Build) { b.Args = map[string]string{"WORD": "two"} },
		"a label":                     func(b *Build) { b.Labels = map[string]string{"a": "b"} },
		"no network":                  func(b *Build) { b.Network = "none" },
		"the Dockerfile's own ignore": writing("Dockerfile.dockerignore", "app/run\n"),
	} {
		assert.Check(t, key(change) != plain, name)
	}
	named := func(content string) string {
		return key(func(b *Build) {
			b.Inline = "FROM scratch\nCOPY --from=extra file /\n"
			b.AdditionalContexts = map[string]string{"extra": fs.NewDir(t, "extra", fs.WithFile("file", content)).Path()}
		})
	}
	first := named("a")
	assert.Check(t, named("a") == first && named("b") != first)
}

func TestWhatCannotBeBuiltIsRefusedByName(t *testing.T) {
	for want, change := range map[string]func(*Build){
		">>> RUNN true":               func(b *Build) { b.Inline = "FROM scratch\nRUNN true\n" },
		`target stage "late"`:         func(b *Build) { b.Target = "late" },
		"--network=host":              func(b *Build) { b.Inline = "FROM scratch\nRUN --network=host true\n" },
		"--security=insecure":         func(b *Build) { b.Inline = "FROM scratch\nRUN --security=insecure true\n" },
		`the network "host"`:          func(b *Build) { b.Network = "host" },
		"linux/arm64":                 func(b *Build) { b.Inline = "FROM --platform=linux/arm64 debian-12\n" },
		`syntax "test.invalid/other"`: func(b *Build) { b.Inline = "# syntax=test.invalid/other\nFROM scratch\n" },
		"UTF-16":                      func(b *Build) { b.Inline = "\xff\xfeF\x00" },
		"absent: no such file":        func(b *Build) { b.Dockerfile = "absent" },
		"app is not a file":           func(b *Build) { b.Dockerfile = "app" },
		"is not a folder":             func(b *Build) { b.Context += "/absent" },
		"oci-layout://x":              func(b *Build) { b.AdditionalContexts = map[string]string{"x": "oci-layout://x"} },
	} {
		b := task(t)
		change(&b)
		_, err := b.translate(t.Context(), nil)
		assert.ErrorContains(t, err, want)
	}
}

func TestAContextIsLimitedAfterItsIgnores(t *testing.T) {
	b := task(t)
	try := func(name string, size int64) error {
		path := filepath.Join(b.Context, name)
		put(t, path, "")
		assert.NilError(t, os.Truncate(path, size))
		_, err := b.translate(t.Context(), nil)
		return err
	}
	assert.NilError(t, try("huge.log", 1<<40))
	assert.NilError(t, try("data", 511<<20))
	assert.ErrorContains(t, try("more", 1<<20), "passes the limit of 512 MiB at more")
}
