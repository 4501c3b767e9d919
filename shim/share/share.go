// Package share owns the machine's side of bind mounts. A guest's FUSE requests
// are served by a process that has only those files for its root, no network, and
// of root's powers only those over files, so neither a link nor ".." leads anywhere else.
package share

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	agent "ranges/agent/api"
)

// Command is the argument that makes the shim's program the server.
const Command = "share"

// Source is a file or folder of the machine's.
type Source struct {
	Path                string
	ReadOnly, Recursive bool
}

// Server is a running server.
type Server struct {
	// Replies gives one reply at each read.
	Replies  io.Reader
	Requests io.WriteCloser
}

// Start serves sources, each under its number. The server ends once Requests is closed.
func Start(sources map[int]Source, confine func(pid int) error) (*Server, error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	_ = unix.SetNonblock(ends[0], true)
	ours, theirs := os.NewFile(uintptr(ends[0]), "requests"), os.NewFile(uintptr(ends[1]), "replies")
	defer theirs.Close()
	cmd := exec.Command("/proc/self/exe", Command)
	cmd.ExtraFiles, cmd.Env = []*os.File{theirs}, []string{"GOMAXPROCS=2"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: unix.CLONE_NEWNS, Cloneflags: unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWIPC}
	input, inputErr := cmd.StdinPipe()
	output, err := cmd.StdoutPipe()
	if err := errors.Join(inputErr, err); err != nil {
		return nil, errors.Join(err, ours.Close())
	}
	if err := cmd.Start(); err != nil {
		return nil, errors.Join(err, ours.Close())
	}
	requests, writer := io.Pipe()
	go func() {
		_ = requests.CloseWithError(agent.SplitFUSE(requests, func(request []byte) error {
			_, err := ours.Write(request)
			return err
		}))
		_, _, _ = cmd.Process.Kill(), cmd.Wait(), ours.Close()
	}()
	err = confine(cmd.Process.Pid)
	if err == nil {
		err = json.NewEncoder(input).Encode(sources)
	}
	if err == nil {
		if complaint, _ := io.ReadAll(output); len(complaint) > 0 {
			err = errors.New(string(complaint))
		}
	}
	if err != nil {
		return nil, errors.Join(err, writer.Close())
	}
	return &Server{ours, writer}, nil
}

// Main is the server's main function.
func Main() {
	var sources map[int]Source
	err := json.NewDecoder(os.Stdin).Decode(&sources)
	if err == nil {
		err = enter(sources)
	}
	if err == nil {
		err = renounce()
	}
	if err != nil {
		fmt.Print(err)
		os.Exit(1)
	}
	_ = os.Stdout.Close()
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // until the shim has gone
		os.Exit(0)
	}()
	syscall.Umask(0) // the guest has applied its own
	root, err := fs.NewLoopbackRoot("/")
	if err != nil {
		os.Exit(1)
	}
	options := &fs.Options{NullPermissions: true, MaxWrite: agent.MaxTransfer, DisableSplice: true}
	if server, err := fuse.NewServer(fs.NewNodeFS(root, options), "/dev/fd/3", &options.MountOptions); err == nil {
		server.Serve()
	}
}

// enter makes the root a folder that has the sources and nothing else.
func enter(sources map[int]Source) error {
	const root = "/sys" // any folder will do, in a namespace of our own
	trees := map[int]int{}
	for number, s := range sources {
		flags, attributes := uint(unix.OPEN_TREE_CLONE), unix.MountAttr{Attr_set: unix.MOUNT_ATTR_NODEV | unix.MOUNT_ATTR_NOEXEC}
		if s.Recursive {
			flags |= unix.AT_RECURSIVE
		}
		if s.ReadOnly {
			attributes.Attr_set |= unix.MOUNT_ATTR_RDONLY
		}
		fd, err := unix.OpenTree(unix.AT_FDCWD, s.Path, flags)
		if err == nil {
			trees[number], err = fd, unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &attributes)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", s.Path, err)
		}
	}
	if err := unix.Mount("tmpfs", root, "tmpfs", 0, "mode=755"); err != nil {
		return err
	}
	for number, fd := range trees {
		if err := attachTree(fd, filepath.Join(root, strconv.Itoa(number))); err != nil {
			return err
		}
	}
	if err := unix.Mount("", root, "", unix.MS_REMOUNT|unix.MS_RDONLY, ""); err != nil {
		return err
	}
	if err := os.Chdir(root); err != nil {
		return err
	}
	return unix.Chroot(".")
}

// attachTree creates mountPoint, mounts the detached tree fd on it, and closes fd.
func attachTree(fd int, mountPoint string) error {
	defer unix.Close(fd)
	var stat unix.Stat_t
	err := unix.Fstat(fd, &stat)
	if err != nil {
		return err
	}
	if stat.Mode&unix.S_IFMT == unix.S_IFDIR {
		err = os.Mkdir(mountPoint, 0o755)
	} else {
		err = os.WriteFile(mountPoint, nil, 0o644)
	}
	if err != nil {
		return err
	}
	return unix.MoveMount(fd, "", unix.AT_FDCWD, mountPoint, unix.MOVE_MOUNT_F_EMPTY_PATH)
}

func renounce() error {
	const kept = 1<<unix.CAP_CHOWN | 1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_FOWNER | 1<<unix.CAP_FSETID | 1<<unix.CAP_SETFCAP
	header, sets := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{{Effective: kept, Permitted: kept}}
	_, _, errno := syscall.AllThreadsSyscall6(unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0, 0)
	if errno == 0 {
		_, _, errno = syscall.AllThreadsSyscall(unix.SYS_CAPSET, uintptr(unsafe.Pointer(&header)), uintptr(unsafe.Pointer(&sets[0])), 0)
	}
	if errno != 0 {
		return fmt.Errorf("give up capabilities: %w", errno)
	}
	return nil
}
