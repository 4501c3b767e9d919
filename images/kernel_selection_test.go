package images

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"gotest.tools/v3/assert"
)

func TestKernelIsSelectedOnlyAfterItIsVerified(t *testing.T) {
	cache := Cache{Dir: t.TempDir()}
	errNoBoot := errors.New("no boot")
	verifyCount := 0
	update := func(release string, verifyErr error) (KernelUpdate, error) {
		return cache.UpdateKernel(t.Context(), func(directory string) error {
			return os.WriteFile(filepath.Join(directory, "version"), []byte(release+" digest-"+release), 0o600)
		}, func(Kernel) error {
			verifyCount++
			return verifyErr
		})
	}
	for _, step := range []struct {
		release                          string
		verifyErr                        error
		expected                         KernelUpdate
		expectedRelease                  string
		expectedVerifyCount, kernelCount int
	}{
		{"1", nil, KernelUpdate{true, "", "1"}, "1", 0, 1},
		{"1", nil, KernelUpdate{false, "1", "1"}, "1", 0, 1},
		{"2", errNoBoot, KernelUpdate{false, "1", "2"}, "1", 1, 1},
		{"3", nil, KernelUpdate{true, "1", "3"}, "3", 2, 2},
		{"4", nil, KernelUpdate{true, "3", "4"}, "4", 3, 2},
	} {
		result, err := update(step.release, step.verifyErr)
		assert.Assert(t, errors.Is(err, step.verifyErr), err)
		assert.Equal(t, result, step.expected)
		assert.Equal(t, verifyCount, step.expectedVerifyCount)
		kernel, err := cache.Kernel(t.Context())
		assert.NilError(t, err)
		release, _, err := kernel.Version()
		assert.NilError(t, err)
		assert.Equal(t, release, step.expectedRelease)
		stored, err := filepath.Glob(filepath.Join(cache.Dir, Kernels, "*", "version"))
		assert.NilError(t, err)
		assert.Equal(t, len(stored), step.kernelCount)
	}
}
