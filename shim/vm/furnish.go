package vm

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"ranges/images"
	"ranges/shim/api"
)

const linkerCache = "/etc/ld.so.cache"

var (
	firmware = []string{"bios-microvm.bin", "pvh.bin", "linuxboot_dma.bin", "kvmvapic.bin", "bios-256k.bin", "vgabios-stdvga.bin"}
	// plugins are where distributions put TCG when they build it as a plug-in.
	plugins = []string{"/usr/lib/*/qemu/accel-tcg-x86_64.so", "/usr/lib*/qemu/accel-tcg-x86_64.so"}
	// ldd gives each library as "NAME => PATH (ADDRESS)", and the loader without "NAME =>".
	library = regexp.MustCompile(`(?m)^\s*(?:(\S+) => )?(/.*) \(0x`)
)

// installation is a program with its libraries.
type installation struct {
	program string
	// root is empty for one of the machine's own.
	root    string
	version string
}

// chooseQEMU keeps to the machine's own under KVM, where it is a boundary and has to get the machine's updates.
func chooseQEMU(ctx context.Context, cache images.Cache, own, accelerator string) (in installation, err error) {
	in.program = own
	if err := in.readVersion(ctx); err != nil {
		return in, err
	}
	var release int
	if _, _ = fmt.Sscanf(in.version, "%d.", &release); accelerator == api.KVM || release >= images.EmulatorRelease {
		return in, nil
	}
	if in.root, err = cache.FetchTool(ctx, images.QEMU); err != nil {
		return in, err
	}
	in.program = filepath.Join(in.root, "usr/bin", images.QEMU.Name)
	return in, in.readVersion(ctx)
}

func (in *installation) command(ctx context.Context, args ...string) *exec.Cmd {
	if in.root == "" {
		return exec.CommandContext(ctx, in.program, args...)
	}
	return images.NewFetchedCommand(ctx, in.root, in.program, args...)
}

func (in *installation) readVersion(ctx context.Context) error {
	text, err := in.command(ctx, "-version").Output()
	if err != nil {
		return fmt.Errorf("run %s: %w", in.program, err)
	}
	in.version, _, _ = strings.Cut(strings.TrimPrefix(string(text), "QEMU emulator version "), "\n")
	return nil
}

// furnish copies in all that QEMU reads by name: itself, its libraries and firmware, and the guest's kernel.
func (in *installation) furnish(ctx context.Context, dir, place, agent string, kernel images.Kernel) error {
	contents := map[string]string{place: in.program, kernelPath: kernel.ELF()}
	folders := []string{in.root + "/usr/share/qemu", in.root + "/usr/share/seabios"}
	var programs []string
	if in.root == "" {
		for _, pattern := range plugins {
			if found, _ := filepath.Glob(pattern); len(found) > 0 {
				contents[filepath.Join(pluginsPath, filepath.Base(found[0]))], programs = found[0], append(programs, found[0])
			}
		}
		var err error
		if folders, err = images.QEMU.Output(ctx, "-L", "help"); err != nil {
			return err
		}
	}
	for _, name := range firmware {
		for _, folder := range slices.Backward(folders) {
			if path := filepath.Join(folder, name); !modified(path).IsZero() {
				contents[filepath.Join(firmwarePath, name)] = path
			}
		}
	}
	root := filepath.Join(dir, "root")
	initramfs := filepath.Join(root, initramfsPath)
	sum, err := images.Digest(in.program)
	return cmp.Or(err, os.MkdirAll(filepath.Dir(initramfs), 0o755), kernel.Initramfs(agent, initramfs), in.populate(ctx, root, contents, programs...),
		os.WriteFile(filepath.Join(dir, "qemu"), []byte(in.version+"\n"+sum.String()), 0o644))
}

// populate copies files into a jail's root, with the libraries of the program and of its plug-ins.
func (in *installation) populate(ctx context.Context, root string, contents map[string]string, plugins ...string) error {
	list := exec.CommandContext(ctx, "ldd", append(plugins, in.program)...)
	if in.root == "" {
		contents[linkerCache] = linkerCache
	} else {
		list = in.command(ctx)
		list.Env = []string{"LD_TRACE_LOADED_OBJECTS=1"}
	}
	linked, _ := list.Output() // it fails for a static program
	for _, match := range library.FindAllStringSubmatch(strings.ReplaceAll(string(linked), "=> ./", "=> /"), -1) {
		if path := filepath.Clean(match[2]); in.root == "" {
			contents[path] = path
		} else if match[1] != images.LoaderPath {
			contents[path] = filepath.Join(in.root, path)
		} else {
			contents[images.LoaderPath] = path
		}
	}
	var f files
	defer f.close()
	for inside, source := range contents {
		path := filepath.Join(root, inside)
		f.keep(nil, os.MkdirAll(filepath.Dir(path), 0o755))
		f.copyOf(source, path)
	}
	if f.err == nil && in.root != "" {
		f.keep(nil, hollowUnused(root))
	}
	// Whatever the umask, the jail's uid may read all of it and write none.
	return cmp.Or(f.err, filepath.WalkDir(root, func(path string, _ os.DirEntry, err error) error { return cmp.Or(err, os.Chmod(path, 0o755)) }))
}
