package images

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"

	"github.com/moby/sys/atomicwriter"
)

// selectionFile contains the key of the kernel that guests boot. It is absent until the first update.
const selectionFile = "selected"

// SelectedKernelKey returns the key of the kernel that guests boot. Its entry may not exist yet.
func (c Cache) SelectedKernelKey() string {
	key, err := os.ReadFile(filepath.Join(c.Dir, Kernels, selectionFile))
	if err != nil || !filepath.IsLocal(string(key)) {
		return Key(debianSuite, kernelPackage, earlyModules)
	}
	return string(key)
}

// KernelUpdate is the outcome of [Cache.UpdateKernel]. PreviousRelease is empty if the cache had no kernel.
type KernelUpdate struct {
	Changed                  bool
	PreviousRelease, Release string
}

// UpdateKernel has build write a kernel into an empty directory, and selects it if it differs from the
// current one and verify accepts it. If the cache has no kernel to lose, verify is not called.
func (c Cache) UpdateKernel(
	ctx context.Context, build func(directory string) error, verify func(Kernel) error,
) (KernelUpdate, error) {
	if err := os.MkdirAll(filepath.Join(c.Dir, Kernels), 0o700); err != nil {
		return KernelUpdate{}, err
	}
	unlock, err := Lock(ctx, filepath.Join(c.Dir, Kernels, selectionFile+lockSuffix))
	if err != nil {
		return KernelUpdate{}, err
	}
	defer unlock()
	directory, err := c.Get(ctx, Kernels, Key(rand.Text()), build)
	if err != nil {
		return KernelUpdate{}, err
	}
	update, err := c.selectKernel(Kernel(directory), verify)
	if !update.Changed {
		removeKernel(directory)
	}
	return update, err
}

func (c Cache) selectKernel(candidate Kernel, verify func(Kernel) error) (KernelUpdate, error) {
	release, digest, err := candidate.Version()
	if err != nil {
		return KernelUpdate{}, err
	}
	update := KernelUpdate{Release: release}
	previous := Kernel(filepath.Join(c.Dir, Kernels, c.SelectedKernelKey()))
	if Intact(string(previous)) {
		previousRelease, previousDigest, err := previous.Version()
		if err != nil {
			return update, err
		}
		update.PreviousRelease = previousRelease
		if previousDigest == digest {
			return update, nil
		}
		c.Say("booting the guest kernel %s", release)
		if err := verify(candidate); err != nil {
			return update, fmt.Errorf("the guest kernel stays at %s, because %s failed its test boot: %w",
				previousRelease, release, err)
		}
	}
	key := filepath.Base(string(candidate))
	if err := atomicwriter.WriteFile(filepath.Join(c.Dir, Kernels, selectionFile), []byte(key), 0o644); err != nil {
		return update, err
	}
	update.Changed = true
	// The previous kernel stays for starts that are in progress. Running guests hold their files open.
	entries, _ := os.ReadDir(filepath.Join(c.Dir, Kernels))
	for _, entry := range entries {
		kernel := Kernel(filepath.Join(c.Dir, Kernels, entry.Name()))
		if _, _, err := kernel.Version(); err == nil && kernel != candidate && kernel != previous {
			removeKernel(string(kernel))
		}
	}
	return update, nil
}

func removeKernel(directory string) {
	removeEntry(directory, func() bool { return true })
}
