package task

import (
	"os"
	"strings"
	"syscall"

	"ranges/agent/api/session"
)

// stdio is where containerd's client wants a process's streams. Each may be empty.
type stdio struct{ stdin, stdout, stderr string }

type fifos struct {
	stdin, stdout, stderr *os.File
	// keeper holds stdin open until CloseIO, so that a client may detach and come back.
	keeper *os.File
}

func (s stdio) open() (*fifos, error) {
	f := &fifos{}
	// Opened for reading too, an output needs no reader to open and never breaks.
	for _, stream := range []struct {
		file  **os.File
		path  string
		flags int
	}{
		{&f.stdin, s.stdin, os.O_RDONLY | syscall.O_NONBLOCK}, {&f.keeper, s.stdin, os.O_WRONLY},
		{&f.stdout, s.stdout, os.O_RDWR}, {&f.stderr, s.stderr, os.O_RDWR},
	} {
		var err error
		if scheme, _, ok := strings.Cut(stream.path, "://"); ok {
			err = unsupported("logging to a " + scheme + " URI")
		} else if stream.path != "" {
			*stream.file, err = os.OpenFile(stream.path, stream.flags, 0)
		}
		if err != nil {
			f.close()
			return nil, err
		}
	}
	return f, nil
}

func (f *fifos) attach(req *session.Request) {
	if f.stdin != nil {
		req.Stdin = f.stdin
	}
	if f.stdout != nil {
		req.Stdout = f.stdout
	}
	if f.stderr != nil {
		req.Stderr = f.stderr
	}
}

func (f *fifos) closeInput() { _ = f.keeper.Close() }

func (f *fifos) close() {
	for _, file := range []*os.File{f.stdin, f.keeper, f.stdout, f.stderr} {
		_ = file.Close()
	}
}
