package images

import (
	"errors"
	"io"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// Extents calls each for every stretch of a file that is not a hole, and returns the file's size.
func Extents(file *os.File, each func(offset, length int64) error) (int64, error) {
	// Opened anew, since seeking would move whoever else has the file.
	own, err := os.Open("/proc/self/fd/" + strconv.Itoa(int(file.Fd())))
	if err != nil {
		return 0, err
	}
	defer own.Close()
	size, err := own.Seek(0, io.SeekEnd)
	for start, end := int64(0), int64(0); err == nil; {
		if start, err = own.Seek(end, unix.SEEK_DATA); errors.Is(err, unix.ENXIO) {
			return size, nil
		} else if err != nil {
			break
		}
		if end, err = own.Seek(start, unix.SEEK_HOLE); err == nil {
			err = each(start, end-start)
		}
	}
	return 0, err
}

// CopySparse fills an empty file with another's content, keeping its holes.
func CopySparse(to, from *os.File) error {
	size, err := Extents(from, func(offset, length int64) error { return CopyRange(to, offset, from, offset, length) })
	if err != nil {
		return err
	}
	return to.Truncate(size)
}

// CopyRange copies part of a file, or as much of that part as there is. A filesystem that can shares the blocks.
func CopyRange(to *os.File, toOffset int64, from *os.File, offset, length int64) error {
	for length > 0 {
		n, err := unix.CopyFileRange(int(from.Fd()), &offset, int(to.Fd()), &toOffset, int(min(length, 1<<30)), 0)
		if errors.Is(err, unix.EXDEV) { // between two filesystems
			_, err = io.CopyBuffer(io.NewOffsetWriter(to, toOffset), io.NewSectionReader(from, offset, length), make([]byte, min(length, 1<<20)))
			return err
		}
		if err != nil || n == 0 {
			return os.NewSyscallError("copy to "+to.Name(), err)
		}
		length -= int64(n)
	}
	return nil
}
