package vm

import (
	"crypto/rand"
	"errors"
	"net"
	"os"
	"strconv"

	"ranges/images"

	"golang.org/x/sys/unix"
)

// files opens several things and keeps the first error, which saves checking each.
type files struct {
	opened, sockets []*os.File
	err             error
}

func (f *files) keep(file *os.File, err error) *os.File {
	if err != nil && f.err == nil {
		f.err = err
	}
	f.opened = append(f.opened, file)
	return file
}

func (f *files) open(path string, flags int) *os.File { return f.keep(os.OpenFile(path, flags, 0o600)) }

// stream returns a socket that a file comes through, since newer QEMUs do not take a migration from a file's descriptor.
func (f *files) stream(path string) *os.File {
	content, err := os.ReadFile(path)
	if f.keep(nil, err); err != nil {
		return nil
	}
	ours, theirs := f.socketPair()
	if theirs != nil {
		go func() {
			_, _ = ours.Write(content)
			_ = ours.Close()
		}()
	}
	return theirs
}

// closeSockets gives up our copies of the child's sockets, so that they close when it exits.
func (f *files) closeSockets() {
	for _, file := range f.sockets {
		_ = file.Close()
	}
}

func (f *files) close() {
	for _, file := range f.opened {
		_ = file.Close()
	}
}

func (f *files) socket(fd int, err error) *os.File {
	if err != nil {
		return f.keep(nil, os.NewSyscallError("socket", err))
	}
	file := f.keep(os.NewFile(uintptr(fd), "socket"), nil)
	f.sockets = append(f.sockets, file)
	return file
}

// socketPair returns our end, which is the caller's to close, and the child's.
func (f *files) socketPair() (*net.UnixConn, *os.File) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	ours, theirs := f.socket(ends[0], err), f.socket(ends[1], err)
	if err != nil {
		return nil, nil
	}
	conn, err := net.FileConn(ours)
	if f.keep(nil, err); err != nil {
		return nil, nil
	}
	return conn.(*net.UnixConn), theirs
}

// listen returns a listening socket that has no name, and the only handle by
// which it can be reached, which is the caller's to close.
func (f *files) listen(dir string) (address, listener *os.File) {
	folder := f.open(dir, unix.O_PATH)
	listener = f.socket(unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0))
	if f.err != nil {
		return nil, nil
	}
	// Through the descriptor, since a socket's path has to be short.
	path := fdPath(folder) + "/" + rand.Text()
	fd := int(listener.Fd())
	err := errors.Join(unix.Fchmod(fd, 0o600), unix.Bind(fd, &unix.SockaddrUnix{Name: path}), unix.Listen(fd, 4))
	if err == nil {
		address, err = os.OpenFile(path, unix.O_PATH, 0)
	}
	_ = os.Remove(path)
	f.keep(nil, err)
	return address, listener
}

func fdPath(file *os.File) string { return "/proc/self/fd/" + strconv.Itoa(int(file.Fd())) }

// copyOf returns a new, writable copy of a file, with its holes kept. Given a
// folder for a path, the copy has no name, and so cannot be left behind.
func (f *files) copyOf(source, path string) *os.File {
	from, to := f.open(source, os.O_RDONLY), f.create(path)
	if f.err == nil {
		f.keep(nil, images.CopySparse(to, from))
	}
	return to
}

func (f *files) create(path string) *os.File {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return f.open(path, os.O_RDWR|unix.O_TMPFILE)
	}
	return f.open(path, os.O_RDWR|os.O_CREATE|os.O_EXCL)
}
