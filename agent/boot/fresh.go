package boot

import (
	"fmt"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// SetClock sets the time of day, which stands still while a guest is saved or paused.
func SetClock(unixNanos int64) error {
	now := unix.NsecToTimespec(unixNanos)
	if err := unix.ClockSettime(unix.CLOCK_REALTIME, &now); err != nil {
		return fmt.Errorf("set the clock: %w", err)
	}
	return nil
}

// generator stays open, which spares a clone the code that opens and closes files.
var generator = sync.OnceValues(func() (int, error) { return unix.Open("/dev/urandom", unix.O_WRONLY|unix.O_CLOEXEC, 0) })

// Reseed makes the kernel's random numbers differ from those of every other clone, at once.
func Reseed(entropy []byte) error {
	fd, err := generator()
	if err != nil {
		return fmt.Errorf("open /dev/urandom: %w", err)
	}
	var pool struct { // struct rand_pool_info
		bits, size int32
		data       [64]byte
	}
	pool.size = int32(copy(pool.data[:], entropy))
	pool.bits = 8 * pool.size
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), unix.RNDADDENTROPY, uintptr(unsafe.Pointer(&pool))); errno != 0 {
		return fmt.Errorf("add entropy: %w", errno)
	}
	// Otherwise the generator would draw on the pool only within a minute.
	if err := unix.IoctlSetInt(fd, unix.RNDRESEEDCRNG, 0); err != nil {
		return fmt.Errorf("reseed: %w", err)
	}
	return nil
}
