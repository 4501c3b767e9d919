package workload

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"ranges/agent/api"
	"ranges/agent/operation"
)

// For 200 ms after a command has ended, output is still collected if something
// else holds its pipes: enough for the tee in "exec > >(tee log)". The wait is in
// steps, so that time during which a busy machine did not run the guest counts for little.
const lingerStep, lingerSteps = 20 * time.Millisecond, 10

var buffers = sync.Pool{New: func() any { return new([64 << 10]byte) }}

// streams is the far side of a command: an operation's caller, or the agent itself.
type streams interface {
	io.WriterTo
	HasInput() bool
	RefuseInput()
	Stdout() io.Writer
	Stderr() io.Writer
	Started(operation.Process)
}

// stdio is a command's three streams, from both sides.
type stdio struct {
	theirs [3]int
	// opened are those of theirs to close once the command has them.
	opened []int
	// ours are the other ends of those that are pipes, and otherwise 0. They become files only if they must be waited for.
	ours                  [3]int
	stdin, stdout, stderr *os.File
	terminal              bool
	drained               sync.WaitGroup
}

// newStdio runs on a thread in the workload. The user owns the streams, or could not open /dev/stdout.
func (w *Workload) newStdio(command *api.Command, id *identity, h streams) (s *stdio, err error) {
	null := int(w.null.Fd())
	s = &stdio{theirs: [3]int{null, null, null}}
	switch {
	case command.GetConsole():
		s.theirs[1], s.theirs[2] = unix.Stdout, unix.Stderr
	case command.GetTerminal() != nil:
		err = s.openTerminal(command.GetTerminal())
	default:
		if h.HasInput() {
			err = s.pipe(0)
		}
		err = cmp.Or(err, s.pipe(1), s.pipe(2))
	}
	for _, fd := range s.opened {
		if err == nil && id.uid != 0 {
			err = unix.Fchown(fd, int(id.uid), -1)
		}
	}
	if err != nil {
		s.close()
		return nil, fmt.Errorf("open the command's streams: %w", err)
	}
	return s, nil
}

func (s *stdio) pipe(stream int) error {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return err
	}
	ours, theirs := ends[0], ends[1]
	if stream == 0 {
		ours, theirs = theirs, ours
	}
	s.ours[stream], s.theirs[stream], s.opened = ours, theirs, append(s.opened, theirs)
	return nil
}

// pollable makes a file that ties up no thread while it is waited for.
func pollable(fd int, name string) *os.File {
	_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFL, unix.O_NONBLOCK) // which fails only for a descriptor that is not open
	return os.NewFile(uintptr(fd), name)
}

func (s *stdio) openTerminal(size *api.Size) error {
	const flags = unix.O_RDWR | unix.O_NOCTTY | unix.O_CLOEXEC
	master, err := unix.Open("/dev/ptmx", flags|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	s.terminal, s.stdout = true, os.NewFile(uintptr(master), "terminal")
	s.stdin = s.stdout
	if err := unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0); err != nil {
		return err
	}
	peer, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(master), unix.TIOCGPTPEER, flags)
	if errno != 0 {
		return errno
	}
	s.theirs, s.opened = [3]int{int(peer), int(peer), int(peer)}, []int{int(peer)}
	s.resize(size)
	return nil
}

func (s *stdio) resize(size *api.Size) {
	if s.terminal {
		control(s.stdout, func(fd int) {
			_ = unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: uint16(size.GetRows()), Col: uint16(size.GetColumns())})
		})
	}
}

// control lends out a file's descriptor; its Fd method would make it blocking.
func control(file *os.File, f func(fd int)) {
	if raw, err := file.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { f(int(fd)) })
	}
}

func (s *stdio) closeTheirs() {
	for _, fd := range s.opened {
		_ = unix.Close(fd)
	}
	s.opened = nil
}

// close is for streams that were never connected.
func (s *stdio) close() {
	s.closeTheirs()
	for _, fd := range s.ours {
		if fd != 0 {
			_ = unix.Close(fd)
		}
	}
	_ = s.stdout.Close()
}

// onlyOutput reports whether the streams are the two pipes for output.
func (s *stdio) onlyOutput() bool { return s.ours[0] == 0 && s.ours[1] != 0 }

// complete reports whether those have no writer left.
func (s *stdio) complete() bool {
	n, _ := unix.Poll([]unix.PollFd{{Fd: int32(s.ours[1])}, {Fd: int32(s.ours[2])}}, 0)
	return n == 2
}

// empty delivers output that is complete, in place of connect and finish.
func (s *stdio) empty(h streams) {
	buffer := buffers.Get().(*[64 << 10]byte)
	defer buffers.Put(buffer)
	for i, to := range []io.Writer{h.Stdout(), h.Stderr()} {
		for {
			n, _ := unix.Read(s.ours[1+i], buffer[:])
			if n <= 0 {
				break
			}
			_, _ = to.Write(buffer[:n]) // which fails only if nobody wants it
		}
	}
}

// connect moves the streams of a command that has started.
func (s *stdio) connect(h streams) {
	s.closeTheirs()
	for stream, file := range []**os.File{&s.stdin, &s.stdout, &s.stderr} {
		if s.ours[stream] != 0 {
			*file = pollable(s.ours[stream], strconv.Itoa(stream))
		}
	}
	if s.stdin != nil {
		go func() {
			_, _ = h.WriteTo(s.stdin) // a command need not read its input
			h.RefuseInput()
			if !s.terminal {
				_ = s.stdin.Close()
			}
		}()
	}
	s.collect(s.stdout, h.Stdout())
	s.collect(s.stderr, h.Stderr())
}

func (s *stdio) collect(from *os.File, to io.Writer) {
	if from == nil {
		return
	}
	s.drained.Add(1)
	go func() {
		defer from.Close()
		buffer := buffers.Get().(*[64 << 10]byte)
		defer buffers.Put(buffer)
		_, err := io.CopyBuffer(to, struct{ io.Reader }{from}, buffer[:])
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			s.drained.Done()
			return
		}
		// All that the command wrote is in the pipe by now, though a slow caller may have kept us from it.
		_ = from.SetReadDeadline(time.Time{})
		var waiting int
		control(from, func(fd int) { waiting, _ = unix.IoctlGetInt(fd, unix.TIOCINQ) })
		_, _ = io.CopyN(to, from, int64(waiting))
		s.drained.Done()
		// A daemon holds the other end, and would die of SIGPIPE if we closed ours.
		_, _ = io.Copy(io.Discard, from)
	}()
}

// finish waits for the output of a command that has ended.
func (s *stdio) finish() {
	var done atomic.Bool
	timer := time.AfterFunc(lingerStep, func() {
		for step := 1; step < lingerSteps && !done.Load(); step++ {
			time.Sleep(lingerStep)
		}
		if !done.Load() {
			_ = s.stdout.SetReadDeadline(time.Now())
			_ = s.stderr.SetReadDeadline(time.Now())
		}
	})
	s.drained.Wait()
	done.Store(true)
	timer.Stop()
	if !s.terminal {
		_ = s.stdin.Close()
	}
}
