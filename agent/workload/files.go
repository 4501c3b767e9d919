package workload

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"ranges/agent/api"
	"ranges/agent/api/tree"
	"ranges/agent/operation"
)

func (w *Workload) runFile(ctx context.Context, op *api.Operation, h *operation.Handle) error {
	return w.threads.do(func() error {
		id, directory, err := w.situate(op, w.defaults)
		if err != nil {
			return err
		}
		h.Started(nil)
		if err := w.threads.as(id, func() error {
			switch kind := op.GetKind().(type) {
			case *api.Operation_ReadFile:
				return readFile(ctx, within(directory, string(kind.ReadFile.GetPath())), kind.ReadFile.GetLimit(), h)
			case *api.Operation_WriteFile:
				if op.GetOwner() != "" {
					return w.plantFile(within(directory, string(kind.WriteFile)), op, h)
				}
				return writeFile(ctx, within(directory, string(kind.WriteFile)), op.Mode, h)
			case *api.Operation_Pack:
				out := bufio.NewWriterSize(h.Stdout(), 64<<10)
				return errors.Join(tree.Pack(out, within(directory, string(kind.Pack))), out.Flush())
			case *api.Operation_Unpack:
				return tree.Unpack(h, within(directory, string(kind.Unpack)), "")
			}
			return errors.New("there is no such operation")
		}); err != nil {
			return fail(api.Failure_FILE, err)
		}
		return nil
	})
}

// open never waits, as it would for a pipe with nobody at the other end. The file closes when ctx ends.
func open(ctx context.Context, path string, flags int) (*os.File, fs.FileInfo, error) {
	file, err := os.OpenFile(path, flags|unix.O_NONBLOCK|unix.O_NOCTTY, 0o666)
	if err != nil {
		return nil, nil, err
	}
	context.AfterFunc(ctx, func() { _ = file.Close() })
	info, err := file.Stat()
	return file, info, err
}

func readFile(ctx context.Context, path string, limit int64, h *operation.Handle) error {
	file, info, err := open(ctx, path, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer file.Close()
	tooLarge := fail(api.Failure_LIMIT, unix.EFBIG)
	switch {
	case info.IsDir():
		return &fs.PathError{Op: "read", Path: path, Err: unix.EISDIR}
	case !info.Mode().IsRegular():
		return fmt.Errorf("%s is not a regular file: %w", path, unix.EINVAL)
	case info.Size() > limit:
		return tooLarge
	}
	direct := directFile{File: file}
	for left := info.Size(); left >= largeFile || direct.on && left >= api.Chunk; left -= api.Chunk {
		block := make([]byte, api.Chunk)
		n, err := direct.move(block, file.Read)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if err := h.Send(block[:n]); err != nil {
			return err
		}
		limit -= int64(n)
	}
	direct.set(false)
	// The size says nothing of a file that is growing or is in /proc.
	buffer := buffers.Get().(*[64 << 10]byte)
	defer buffers.Put(buffer)
	if n, err := io.CopyBuffer(h.Stdout(), io.LimitReader(file, limit), buffer[:]); err != nil || n < limit {
		return err
	}
	if n, _ := file.Read(buffer[:1]); n > 0 {
		return tooLarge
	}
	return nil
}

// writeFile writes through an existing file, which keeps its owner, mode and links.
func writeFile(ctx context.Context, path string, mode *uint32, from io.WriterTo) error {
	const flags = os.O_WRONLY | os.O_CREATE | os.O_TRUNC
	file, _, err := open(ctx, path, flags)
	if errors.Is(err, fs.ErrNotExist) {
		parent, _ := filepath.Split(path)
		if err = os.MkdirAll(parent, 0o777); err == nil {
			file, _, err = open(ctx, path, flags)
		}
	}
	if err != nil {
		return err
	}
	if mode != nil {
		err = errors.Join(file.Chown(unix.Geteuid(), unix.Getegid()), unix.Chmod(path, *mode&0o777))
	}
	if err == nil {
		_, err = from.WriteTo(&directFile{File: file})
	}
	if err == nil && mode != nil {
		err = unix.Chmod(path, *mode) // a write may clear setuid and setgid
	}
	return errors.Join(err, file.Close())
}

// plantFile makes a file that nobody else can have opened before it has its owner and mode.
func (w *Workload) plantFile(path string, op *api.Operation, from io.WriterTo) error {
	owner, err := w.accounts.lookup(op.GetOwner())
	if err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err = from.WriteTo(file); err != nil {
		return err
	}
	return errors.Join(file.Chmod(fs.FileMode(op.GetMode()).Perm()), file.Chown(int(owner.uid), int(owner.gid)))
}
