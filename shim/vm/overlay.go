package vm

import (
	"encoding/binary"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"ranges/images"
)

// The layout of a qcow2 as qemu-img makes it by default.
const (
	clusterSize  = 64 << 10
	tableEntries = clusterSize / 8
	offsetMask   = 0x00ff_ffff_ffff_fe00
	readsAsZero  = 1 << 0
	compressed   = 1 << 62
)

var errOverlay = errors.New("the guest's disk is not as QEMU should have left it")

// applyOverlay writes the clusters of a qcow2 to the raw disk that it lies over. QEMU
// wrote it and may have been taken over, so this follows no reference out of the
// file, as qemu-img would, and writes nothing beyond the raw disk's end.
func applyOverlay(to, overlay *os.File) error {
	info, err := to.Stat()
	if err != nil {
		return err
	}
	return overlayRuns(overlay, info.Size(), func(at, from, length int64) error {
		if from == 0 {
			return unix.Fallocate(int(to.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, at, length)
		}
		return images.CopyRange(to, at, overlay, from, length)
	})
}

// overlayRuns calls each for the stretches of a disk that a qcow2 holds, with their place in it, or 0 for zeros.
func overlayRuns(overlay io.ReaderAt, size int64, each func(at, from, length int64) error) error {
	var header struct {
		Magic, Version  uint32
		_               [12]byte
		ClusterBits     uint32
		Size            int64
		_, DirectoryLen uint32
		Directory       int64
	}
	tables := (size + tableEntries*clusterSize - 1) / (tableEntries * clusterSize)
	directory, table := make([]uint64, tables), make([]uint64, tableEntries)
	read := func(offset int64, into any) bool {
		return offset >= 0 && binary.Read(io.NewSectionReader(overlay, offset, 1<<30), binary.BigEndian, into) == nil
	}
	if !read(0, &header) || header.Magic != 0x514649fb || header.ClusterBits != 16 || header.Size != size || size%clusterSize != 0 ||
		int64(header.DirectoryLen) < tables || !read(header.Directory, directory) {
		return errOverlay
	}
	for i, entry := range directory {
		if entry&offsetMask == 0 {
			continue
		}
		if !read(int64(entry&offsetMask), table) {
			return errOverlay
		}
		start := int64(i) * tableEntries * clusterSize
		if err := tableRuns(table[:min(tableEntries, (size-start)/clusterSize)], start, each); err != nil {
			return err
		}
	}
	return nil
}

func tableRuns(table []uint64, start int64, each func(at, from, length int64) error) error {
	for first, count := 0, 0; first < len(table); first += count {
		entry := table[first]
		// Clusters that follow each other in the file too go together.
		for count = 1; first+count < len(table) && entry != 0 && table[first+count] == entry+uint64(count)*clusterSize; {
			count++
		}
		from := int64(entry & offsetMask)
		switch {
		case entry&compressed != 0:
			return errOverlay
		case entry&readsAsZero != 0:
			from = 0
		case from == 0:
			continue
		}
		if err := each(start+int64(first)*clusterSize, from, int64(count)*clusterSize); err != nil {
			return err
		}
	}
	return nil
}
