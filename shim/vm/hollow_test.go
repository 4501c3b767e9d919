package vm

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"gotest.tools/v3/assert"

	"ranges/images"
)

// mkdir needs libselinux only for -Z, and libpcre2 only through that.
func TestProgramRunsOnAHollowLibraryWithoutWhatThatNeeded(t *testing.T) {
	dir := t.TempDir()
	mkdir := func(variable string) string {
		cmd := exec.Command("mkdir", "-v", filepath.Join(dir, "new"))
		cmd.Env = []string{"LD_LIBRARY_PATH=" + dir, variable}
		out, err := cmd.CombinedOutput()
		assert.NilError(t, err, string(out))
		return string(out)
	}
	const name = "libselinux.so.1"
	content, err := os.ReadFile(filepath.Join(images.LibraryDirectory, name))
	assert.NilError(t, err)
	assert.NilError(t, os.WriteFile(filepath.Join(dir, name), content, 0o600))
	assert.Assert(t, strings.Contains(mkdir("LD_TRACE_LOADED_OBJECTS=1"), "libpcre2"))

	assert.NilError(t, hollow(filepath.Join(dir, name)))
	assert.Assert(t, !strings.Contains(mkdir("LD_TRACE_LOADED_OBJECTS=1"), "libpcre2"))
	assert.Assert(t, strings.Contains(mkdir("LD_BIND_NOW=1"), "created directory"))
}
