// Package bind owns the guest's side of bind mounts: a FUSE filesystem whose
// server is on the machine. Call [Relay], then [Open] outside the workload, then [Attach] inside it.
package bind

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"ranges/agent/api"
	"ranges/agent/boot"
)

const folder = "/binds"

var relaying atomic.Bool

// Relay mounts the filesystem, and then passes on its requests and their replies until either side ends.
func Relay(mounted func(), requests io.Writer, replies io.Reader) error {
	if err := boot.Modprobe("fuse"); err != nil {
		return err
	}
	// Not through os.File, which would have the poller ask the filesystem about itself.
	fd, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("open /dev/fuse", err)
	}
	defer unix.Close(fd)
	options := fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0,allow_other,default_permissions,max_read=%d", fd, api.MaxTransfer)
	if err := boot.Mount("machine", folder, "fuse", unix.MS_NODEV, options); err != nil {
		return err
	}
	runtime.GOMAXPROCS(runtime.NumCPU() + 1)
	relaying.Store(true)
	mounted()
	ended := make(chan error, 2)
	go func() {
		for buffer := make([]byte, api.MaxFUSEMessage); ; {
			n, err := unix.Read(fd, buffer)
			if err == nil {
				_, err = requests.Write(buffer[:n])
			}
			if err != nil && !errors.Is(err, unix.EINTR) && !errors.Is(err, unix.ENOENT) { // the caller gave up
				ended <- err
				return
			}
		}
	}()
	go func() {
		ended <- api.SplitFUSE(replies, func(reply []byte) error {
			_, _ = unix.Write(fd, reply) // it fails for a caller that has given up
			return nil
		})
	}()
	err = <-ended
	_ = unix.Unmount(folder, unix.MNT_FORCE|unix.MNT_DETACH) // fails every request, which would otherwise wait for ever
	return err
}

// KeepRunning keeps the runtime from stopping the relay until done is called. A thread
// that is starting a program cannot be stopped, and may be waiting for a file of the machine's.
func KeepRunning() (done func()) {
	if !relaying.Load() {
		return func() {}
	}
	limit := debug.SetMemoryLimit(math.MaxInt64)
	percent := debug.SetGCPercent(-1)
	return func() {
		debug.SetGCPercent(percent)
		debug.SetMemoryLimit(limit)
	}
}

// Open returns a mount, which is not yet anywhere, for each bind mount.
func Open(mounts []*api.Mount) (map[*api.Mount]*os.File, error) {
	trees := map[*api.Mount]*os.File{}
	for i, m := range mounts {
		if m.GetType() != "bind" {
			continue
		}
		fd, err := unix.OpenTree(unix.AT_FDCWD, fmt.Sprint(folder, "/", i), unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
		if err != nil {
			return nil, fmt.Errorf("reach the source of %s: %w", m.GetDestination(), err)
		}
		trees[m] = os.NewFile(uintptr(fd), m.GetDestination())
	}
	return trees, nil
}

// Attach puts a mount in its place, making that if need be.
func Attach(tree *os.File, m *api.Mount) error {
	defer tree.Close()
	path := m.GetDestination()
	info, err := tree.Stat()
	if err != nil {
		return err
	}
	if info.IsDir() {
		err = os.MkdirAll(path, 0o755)
	} else if _, missing := os.Stat(path); missing != nil {
		err = errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, nil, 0o644))
	}
	var attributes unix.MountAttr
	for _, option := range m.GetOptions() {
		attributes.Attr_set |= map[string]uint64{
			"ro": unix.MOUNT_ATTR_RDONLY, "rro": unix.MOUNT_ATTR_RDONLY, "nosuid": unix.MOUNT_ATTR_NOSUID, "noexec": unix.MOUNT_ATTR_NOEXEC,
		}[option]
	}
	if err = cmp.Or(err, unix.MountSetattr(int(tree.Fd()), "", unix.AT_EMPTY_PATH, &attributes),
		unix.MoveMount(int(tree.Fd()), "", unix.AT_FDCWD, path, unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_SYMLINKS)); err != nil {
		return fmt.Errorf("bind %s: %w", path, err)
	}
	return nil
}
