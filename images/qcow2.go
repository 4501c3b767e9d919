package images

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

// The formats of a disk image, by QEMU's names.
const (
	Qcow2 = "qcow2"
	Raw   = "raw"
)

// MaxDiskBytes is the largest disk that can be an image.
const MaxDiskBytes = 1 << 40

// DiskHead is how much of the start of a disk [ReadDisk] needs: a qcow2 header fills at most its largest cluster.
const DiskHead = 2 << 20

var qcow2Magic = []byte("QFI\xfb")

// foreignDisks are the formats that would boot as nonsense if they were taken for raw.
var foreignDisks = []struct {
	format string
	offset int
	magic  string
}{
	{"vmdk", 0, "KDMV"}, {"vmdk", 0, "# Disk DescriptorFile"}, {"vhdx", 0, "vhdxfile"}, {"vpc", 0, "conectix"},
	{"vdi", 64, "\x7f\x10\xda\xbe"}, {"qed", 0, "QED\x00"},
}

func hasAt(head []byte, offset int, magic string) bool {
	return len(head) > offset && bytes.HasPrefix(head[offset:], []byte(magic))
}

func foreignFormat(head []byte) string {
	for _, f := range foreignDisks {
		if hasAt(head, f.offset, f.magic) {
			return f.format
		}
	}
	return ""
}

// LooksLikeDisk reports whether a file starts as a disk image or with a boot sector.
func LooksLikeDisk(head []byte) bool {
	return bytes.HasPrefix(head, qcow2Magic) || foreignFormat(head) != "" || hasAt(head, 510, "\x55\xaa")
}

// Head returns the start of a file, for [ReadDisk].
func Head(file io.Reader) ([]byte, error) { return io.ReadAll(io.LimitReader(file, DiskHead)) }

// ReadDisk returns the format of a disk and the size that a guest sees, given
// its start and the size of its file. It refuses a disk that is not complete in
// itself, and does so without QEMU, which would open whatever the disk names.
func ReadDisk(head []byte, fileSize int64) (format string, size int64, err error) {
	if foreign := foreignFormat(head); foreign != "" {
		return "", 0, fmt.Errorf("the disk is in the format %s; convert it with: qemu-img convert -f %[1]s -O qcow2 DISK NEW.qcow2", foreign)
	}
	format, virtual := Raw, uint64(fileSize)
	if bytes.HasPrefix(head, qcow2Magic) {
		format = Qcow2
		if virtual, err = readQcow2(head); err != nil {
			return "", 0, fmt.Errorf("the qcow2 disk %w", err)
		}
	}
	if virtual == 0 || virtual > MaxDiskBytes {
		return "", 0, fmt.Errorf("the disk holds %d bytes; it must hold from 1 byte to %d GiB", virtual, MaxDiskBytes>>30)
	}
	return format, int64(virtual), nil
}

type qcow2Header struct {
	Magic, Version           uint32
	BackingOffset            uint64
	BackingSize, ClusterBits uint32
	Size                     uint64
	Encryption               uint32
	_                        [36]byte
	// These are in version 3 only.
	Incompatible uint64
	_            [20]byte
	Length       uint32
}

func readQcow2(head []byte) (size uint64, _ error) {
	const (
		version2Length = 72
		// Bits of Incompatible.
		corrupt, external, known = 1 << 1, 1 << 2, 1<<5 - 1
		// The header extension that names a data file.
		dataFile = 0x44415441
		flatten  = "; make one that stands alone with: qemu-img convert -O qcow2 DISK NEW.qcow2"
	)
	damaged := errors.New("has a damaged header")
	var h qcow2Header
	if _, err := binary.Decode(head, binary.BigEndian, &h); err != nil {
		return 0, damaged
	}
	if h.Version == 2 {
		h.Incompatible, h.Length = 0, version2Length
	}
	switch {
	case h.Version != 2 && h.Version != 3:
		return 0, fmt.Errorf("is of version %d, not 2 or 3", h.Version)
	case h.BackingOffset != 0 || h.BackingSize != 0:
		return 0, errors.New("names a backing file" + flatten)
	case h.Incompatible&external != 0:
		return 0, errors.New("names a data file" + flatten)
	case h.Encryption != 0:
		return 0, errors.New("is encrypted")
	case h.Incompatible&corrupt != 0:
		return 0, errors.New("is marked as corrupt; repair it with: qemu-img check -r all DISK")
	case h.Incompatible&^known != 0:
		return 0, errors.New("has features that rangectl does not know" + flatten)
	case h.ClusterBits < 9 || h.ClusterBits > 21 || h.Length < version2Length:
		return 0, damaged
	}
	cluster := head[:min(len(head), 1<<h.ClusterBits)]
	for at := int64(h.Length); at+8 <= int64(len(cluster)); {
		switch binary.BigEndian.Uint32(cluster[at:]) {
		case 0:
			return h.Size, nil
		case dataFile:
			return 0, errors.New("names a data file" + flatten)
		}
		at += 8 + (int64(binary.BigEndian.Uint32(cluster[at+4:]))+7)&^7
	}
	return 0, damaged
}
