package images

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pierrec/lz4/v4"
)

// Kernels is the kind of entry that holds a guest kernel or a fetched tool.
const Kernels = "kernel"

const kernelPackage = "linux-image-cloud-amd64"

// earlyModules are what the agent needs to read the rest from their disk.
var earlyModules = []string{"virtio_mmio", "virtio_blk", "crc32c_generic", "erofs"}

// Kernel is the cache entry of the guests' kernel.
type Kernel string

// ELF is the kernel, unpacked so that QEMU enters it directly (PVH).
func (k Kernel) ELF() string { return filepath.Join(string(k), "vmlinux") }

// Modules is an EROFS disk of the kernel's /lib/modules.
func (k Kernel) Modules() string { return filepath.Join(string(k), "modules.erofs") }

// Version is the kernel's release and the digest of its ELF.
func (k Kernel) Version() (release, digest string, err error) {
	text, err := os.ReadFile(filepath.Join(string(k), "version"))
	release, digest, _ = strings.Cut(string(text), " ")
	return release, digest, err
}

func (k Kernel) early() string { return filepath.Join(string(k), "early") }

// Kernel returns the selected guest kernel, fetching one if the cache has none.
func (c Cache) Kernel(ctx context.Context) (Kernel, error) {
	dir, err := c.Get(ctx, Kernels, c.SelectedKernelKey(), func(dir string) error { return c.FetchKernel(ctx, dir) })
	if err != nil {
		return "", fmt.Errorf("prepare the guest kernel: %w", err)
	}
	return Kernel(dir), nil
}

// FetchKernel writes the files of a [Kernel] into an empty directory, from the latest package in Debian's archive.
func (c Cache) FetchKernel(ctx context.Context, directory string) error {
	c.Say("fetching the guest kernel")
	root := filepath.Join(directory, "package")
	defer os.RemoveAll(root)
	err := c.bootstrap(ctx, c.locateDebianArchive, debianSuite, root, "--variant=extract", "--include="+kernelPackage)
	if err != nil {
		return err
	}
	if err := Kernel(directory).extract(ctx, root); err != nil {
		return err
	}
	return c.packDirectory(ctx, filepath.Join(root, "lib", "modules"), Kernel(directory).Modules())
}

func (k Kernel) extract(ctx context.Context, root string) error {
	boot, err := os.ReadDir(filepath.Join(root, "boot"))
	if err != nil {
		return err
	}
	i := slices.IndexFunc(boot, func(e os.DirEntry) bool { return strings.HasPrefix(e.Name(), "vmlinuz-") })
	if i < 0 {
		return fmt.Errorf("%s holds no kernel", kernelPackage)
	}
	release := strings.TrimPrefix(boot[i].Name(), "vmlinuz-")
	bzImage, err := os.ReadFile(filepath.Join(root, "boot", boot[i].Name()))
	if err != nil {
		return err
	}
	elf, err := unpackKernel(bzImage)
	if err != nil {
		return err
	}
	if err := os.WriteFile(k.ELF(), elf, 0o644); err != nil {
		return err
	}
	sum, err := Digest(k.ELF())
	if err != nil {
		return err
	}
	if err := depmod.quietly(ctx, "-b", root, release); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(string(k), "version"), []byte(release+" "+sum.String()), 0o644); err != nil {
		return err
	}
	return k.copyEarly(ctx, root, release)
}

// unpackKernel returns the ELF inside a bzImage, at the place that the x86 boot protocol gives.
func unpackKernel(bzImage []byte) ([]byte, error) {
	const setupSectors, signature, payloadOffset, payloadLength = 0x1f1, 0x202, 0x248, 0x24c
	if len(bzImage) < payloadLength+4 || string(bzImage[signature:signature+4]) != "HdrS" {
		return nil, errors.New("the kernel is not a bzImage")
	}
	start := (int(bzImage[setupSectors])+1)*512 + int(binary.LittleEndian.Uint32(bzImage[payloadOffset:]))
	end := start + int(binary.LittleEndian.Uint32(bzImage[payloadLength:])) - 4 // the unpacked size comes last
	if end < start || end > len(bzImage) {
		return nil, errors.New("the kernel is cut short")
	}
	elf, err := io.ReadAll(lz4.NewReader(bytes.NewReader(bzImage[start:end])))
	if err != nil {
		return nil, fmt.Errorf("unpack the kernel: %w", err)
	}
	return elf, nil
}

// copyEarly numbers the early modules, and those they need, in the order of loading.
func (k Kernel) copyEarly(ctx context.Context, root, release string) error {
	lines, err := modprobe.Output(ctx, append([]string{"-C", os.DevNull, "-d", root, "-S", release, "--show-depends", "-a"}, earlyModules...)...)
	if err != nil {
		return err
	}
	if err := os.Mkdir(k.early(), 0o755); err != nil {
		return err
	}
	var paths []string
	for _, line := range lines {
		// crc32c-intel is only offered as a faster choice, and fails to load on some CPUs.
		if path, ok := strings.CutPrefix(strings.TrimSpace(line), "insmod "); ok && !slices.Contains(paths, path) && !strings.Contains(path, "/arch/x86/") {
			paths = append(paths, path)
		}
	}
	for i, path := range paths {
		if err := os.Link(path, filepath.Join(k.early(), fmt.Sprintf("%02d-%s", i, filepath.Base(path)))); err != nil {
			return err
		}
	}
	return nil
}
