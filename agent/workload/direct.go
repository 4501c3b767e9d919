package workload

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"ranges/agent/api"
)

// largeFile is the size from which a file goes around the page cache.
const largeFile = 8 << 20

// directFile has the disk move whole chunks of a large file. Filling the page cache takes
// an emulated CPU five times as long, and takes memory that the machine never gets back.
type directFile struct {
	*os.File
	written     int
	on, refused bool
}

func (d *directFile) set(on bool) {
	if on = on && !d.refused; on == d.on {
		return
	}
	control(d.File, func(fd int) {
		_, err := unix.FcntlInt(uintptr(fd), unix.F_SETFL, map[bool]int{true: unix.O_DIRECT, false: unix.O_NONBLOCK}[on])
		d.on, d.refused = on && err == nil, err != nil || d.refused
	})
}

// move reads or writes a block. Not every filesystem does so directly, and none does at every offset.
func (d *directFile) move(block []byte, transfer func([]byte) (int, error)) (int, error) {
	d.set(true)
	n, err := transfer(block)
	if d.on && n == 0 && errors.Is(err, unix.EINVAL) {
		d.refused = true
		d.set(false)
		return transfer(block)
	}
	return n, err
}

func (d *directFile) Write(block []byte) (int, error) {
	if d.written += len(block); d.written > largeFile && len(block) == api.Chunk {
		if info, err := d.Stat(); err == nil && info.Mode().IsRegular() { // to a pipe the flag means packets
			return d.move(block, d.File.Write)
		}
	}
	d.set(false)
	return d.File.Write(block)
}
