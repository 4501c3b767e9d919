package boot

import (
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// portPath is the only port of the first virtio device. Port 0 is kept for a console.
const portPath = "/dev/vport0p1"

type port struct {
	*os.File
	raw syscall.RawConn
}

// OpenPort opens the control channel. Reads wait while no host is connected.
func OpenPort() (io.ReadWriteCloser, error) {
	// The driver adds the port a moment after it loads. That happens once for each template.
	file, err := os.OpenFile(portPath, os.O_RDWR, 0)
	for range 2000 {
		if !errors.Is(err, os.ErrNotExist) && !errors.Is(err, unix.ENXIO) {
			break
		}
		time.Sleep(5 * time.Millisecond)
		file, err = os.OpenFile(portPath, os.O_RDWR, 0)
	}
	if err != nil {
		return nil, fmt.Errorf("open the control port: %w", err)
	}
	raw, err := file.SyscallConn()
	return &port{file, raw}, err
}

func (p *port) Read(buffer []byte) (n int, err error) {
	waitErr := p.raw.Read(func(fd uintptr) bool {
		n, err = unix.Read(int(fd), buffer)
		// The driver gives end-of-file for as long as the host is away.
		return n > 0 || (err != nil && !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EINTR))
	})
	return max(n, 0), errors.Join(waitErr, err)
}
