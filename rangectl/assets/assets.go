// Package assets moves what rangectl downloads from Debian's archive to a host that cannot reach it,
// and updates the guest kernel. Its functions change a cache directly, so they are for root.
package assets

import (
	"context"

	"ranges/images"
	"ranges/rangectl/hostprobe"
)

// Store is an engine's cache, and the accelerator that tests a new kernel.
type Store struct {
	Cache       images.Cache
	Accelerator string
}

// UpdateKernel fetches Debian's latest kernel, and selects it once it has booted.
func (s Store) UpdateKernel(ctx context.Context) (images.KernelUpdate, error) {
	return s.adoptKernel(ctx, func(directory string) error { return s.Cache.FetchKernel(ctx, directory) })
}

func (s Store) adoptKernel(ctx context.Context, build func(directory string) error) (images.KernelUpdate, error) {
	return s.Cache.UpdateKernel(ctx, build, func(kernel images.Kernel) error {
		return hostprobe.BootKernel(ctx, s.Cache, s.Accelerator, kernel)
	})
}
