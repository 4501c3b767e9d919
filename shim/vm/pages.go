package vm

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

const pageSize = 4096

// mapping is part of a file in a process's memory.
type mapping struct{ start, end, offset int64 }

// privateMappings returns where a process has mapped the whole of a file, in order.
func privateMappings(pid int, mapped *os.File) (found []mapping, _ error) {
	var stat unix.Stat_t
	maps, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid))
	if err = cmp.Or(err, unix.Fstat(int(mapped.Fd()), &stat)); err != nil {
		return nil, err
	}
	var covered int64
	for line := range strings.Lines(string(maps)) {
		var m mapping
		var access, device string
		var inode uint64
		_, err := fmt.Sscanf(line, "%x-%x %s %x %s %d", &m.start, &m.end, &access, &m.offset, &device, &inode)
		// Devices are not compared, since some filesystems give two for a file.
		if err == nil && inode == stat.Ino && access == "rw-p" && m.offset == covered && covered+m.end-m.start <= stat.Size {
			found, covered = append(found, m), covered+m.end-m.start
		}
	}
	if covered != stat.Size {
		return nil, errors.New("QEMU does not have the guest's memory where it should")
	}
	return found, nil
}

// applyPrivatePages writes to a file the pages that a process has changed in its private mapping of another.
func applyPrivatePages(to *os.File, pid int, mapped *os.File) error {
	pagemap, err := os.Open(fmt.Sprintf("/proc/%d/pagemap", pid))
	if err != nil {
		return err
	}
	defer pagemap.Close()
	mappings, err := privateMappings(pid, mapped)
	for _, m := range mappings {
		if err == nil {
			err = copyPrivate(io.NewOffsetWriter(to, m.offset), pid, pagemap, m.start, m.end)
		}
	}
	if err != nil {
		return fmt.Errorf("copy the guest's memory: %w", err)
	}
	return nil
}

func copyPrivate(to io.WriterAt, pid int, pagemap *os.File, start, end int64) error {
	const batch, entrySize = 512, 8
	const present, swapped, ofFile = 1 << 63, 1 << 62, 1 << 61
	entries, buffer := make([]byte, batch*entrySize), make([]byte, batch*pageSize)
	private := func(page int64) bool {
		entry := binary.NativeEndian.Uint64(entries[page*entrySize:])
		return entry&(present|swapped) != 0 && entry&ofFile == 0
	}
	for at := start; at < end; at += batch * pageSize {
		pages := min(batch, (end-at)/pageSize)
		if _, err := pagemap.ReadAt(entries[:pages*entrySize], at/pageSize*entrySize); err != nil {
			return err
		}
		for first, next := int64(0), int64(0); first < pages; first = next + 1 {
			for next = first; next < pages && private(next); {
				next++
			}
			run, address := buffer[:(next-first)*pageSize], at+first*pageSize
			if len(run) == 0 {
				continue
			}
			n, err := unix.ProcessVMReadv(pid, []unix.Iovec{{Base: &run[0], Len: uint64(len(run))}}, []unix.RemoteIovec{{Base: uintptr(address), Len: len(run)}}, 0)
			if n != len(run) {
				return cmp.Or(err, io.ErrUnexpectedEOF)
			}
			if _, err := to.WriteAt(run, address-start); err != nil {
				return err
			}
		}
	}
	return nil
}
