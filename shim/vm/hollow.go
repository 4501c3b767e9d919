package vm

import (
	"cmp"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"ranges/images"
)

// unusedLibraries are those of the fetched QEMU that serve only what no guest of ours has: disassembly, remote
// displays, RDMA and so on. Loading them, and all that they need in turn, is a fifth of QEMU's start and 2 MiB of each guest.
var unusedLibraries = []string{"bpf", "capstone", "fuse3", "ibverbs", "jpeg", "pmem", "png16", "rdmacm", "sasl2", "slirp", "udev", "vdeplug"}

// exportTags are the entries of a dynamic section that say what a library offers.
var exportTags = []elf.DynTag{
	elf.DT_SONAME, elf.DT_HASH, elf.DT_GNU_HASH, elf.DT_STRTAB, elf.DT_STRSZ, elf.DT_SYMTAB, elf.DT_SYMENT, elf.DT_VERSYM, elf.DT_VERDEF, elf.DT_VERDEFNUM,
}

// hollowUnused changes the jail's copies. They cannot be left out, since QEMU binds every name as it starts.
func hollowUnused(root string) error {
	dir := filepath.Join(root, images.LibraryDirectory)
	for _, name := range unusedLibraries {
		found, _ := fs.Glob(os.DirFS(dir), "lib"+name+".so.*")
		for _, file := range found {
			if err := hollow(filepath.Join(dir, file)); err != nil {
				return fmt.Errorf("hollow out %s: %w", file, err)
			}
		}
	}
	return nil
}

// hollow leaves a library its names, but nothing to load, relocate or initialise. It can no longer be called.
func hollow(path string) error {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	library, err := elf.NewFile(file)
	if err != nil {
		return err
	}
	dynamic := library.SectionByType(elf.SHT_DYNAMIC)
	entries := make([]elf.Dyn64, dynamic.Size/dynamic.Entsize)
	if err := binary.Read(dynamic.Open(), library.ByteOrder, entries); err != nil {
		return err
	}
	// This zeroes the entries that it frees, and a zero ends the section.
	_ = slices.DeleteFunc(entries, func(e elf.Dyn64) bool { return !slices.Contains(exportTags, elf.DynTag(e.Tag)) })
	return cmp.Or(binary.Write(io.NewOffsetWriter(file, int64(dynamic.Offset)), library.ByteOrder, entries), file.Close())
}
