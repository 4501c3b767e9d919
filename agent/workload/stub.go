package workload

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"ranges/agent/api"
)

// StubName is the name under which the agent runs as the stub.
const StubName = "range-stub"

// stubSocket is the stub's end of its socket to the agent.
const stubSocket = 3

// stub is PID 1 of the workload until there is an init for it to become. Only a
// process in a PID namespace can mount its /proc, and starting one at boot puts
// the cost into the template.
type stub struct {
	pid, pidfd int
	socket     *os.File
	process    *process // once it has become init
}

func startStub(g *group) (*stub, error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	s := &stub{socket: os.NewFile(uintptr(ends[0]), "stub")}
	s.pid, err = syscall.ForkExec("/init", []string{StubName}, &syscall.ProcAttr{
		Files: []uintptr{0, 1, 2, uintptr(ends[1])},
		Sys: &syscall.SysProcAttr{
			Setsid: true, Cloneflags: unix.CLONE_NEWPID | unix.CLONE_NEWNS,
			// Not cloned: that would root it at the agent's cgroup instead of the new one.
			Unshareflags: unix.CLONE_NEWCGROUP,
			UseCgroupFD:  true, CgroupFD: g.fd, PidFD: &s.pidfd,
		},
	})
	_ = unix.Close(ends[1])
	if err == nil {
		_, err = s.socket.Read(make([]byte, 1))
	}
	if err != nil {
		return nil, fmt.Errorf("start the stub: %w", err)
	}
	return s, nil
}

// ending reports whether init has begun to exit, which it does by leaving its namespaces.
func (s *stub) ending() bool {
	_, err := os.Readlink("/proc/" + strconv.Itoa(s.pid) + "/ns/mnt")
	return err != nil
}

// become runs on a thread in the workload, and hands the stub that thread's root.
func (s *stub) become(spec *api.Workload, p *program, files *stdio) error {
	launch, err := proto.Marshal(&Launch{
		Workload: confinement(spec), Path: []byte(p.path), Argv: api.Bytes(p.argv), Env: api.Bytes(p.env), Directory: []byte(p.directory),
		Uid: p.id.uid, Gid: p.id.gid, Groups: p.id.groups, Terminal: files.terminal,
	})
	if err != nil {
		return err
	}
	root, err := unix.Open("/", unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(root)
	defer s.socket.Close()
	fd := int(s.socket.Fd())
	if err := unix.Sendmsg(fd, []byte{0}, unix.UnixRights(append(files.theirs[:], root)...), nil, 0); err != nil {
		return err
	}
	if _, err := s.socket.Write(launch); err != nil {
		return err
	}
	if err := unix.Shutdown(fd, unix.SHUT_WR); err != nil {
		return err
	}
	// A successful exec closes the socket with nothing said.
	var errno uint32
	if err := binary.Read(s.socket, binary.NativeEndian, &errno); !errors.Is(err, io.EOF) {
		return errors.Join(err, syscall.Errno(errno))
	}
	return nil
}

// confinement is the part of a spec that the stub has a use for. Decoding the rest would cost it time.
func confinement(spec *api.Workload) *api.Workload {
	part := &api.Workload{Capabilities: spec.GetCapabilities(), NoNewPrivileges: spec.GetNoNewPrivileges(), Rlimits: spec.GetRlimits()}
	if c := spec.GetSetup().GetContainer(); c != nil {
		part.Setup = &api.Setup{Container: &api.Container{Init: c.GetInit(), Seccomp: c.GetSeccomp()}}
	}
	return part
}

// Stub is the main function of the stub. It returns only if it fails.
func Stub() error {
	unix.CloseOnExec(stubSocket)
	socket := os.NewFile(stubSocket, "agent")
	if err := errors.Join(
		unix.Unmount("/proc", unix.MNT_DETACH), unix.Unmount("/sys", unix.MNT_DETACH),
		unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""),
	); err != nil {
		return fmt.Errorf("mount the workload's /proc: %w", err)
	}
	api.Warm()
	if _, err := socket.Write([]byte{0}); err != nil {
		return err
	}
	err := launch(socket)
	errno, ok := errors.AsType[syscall.Errno](err)
	if !ok {
		errno = unix.EINVAL
	}
	return errors.Join(err, binary.Write(socket, binary.NativeEndian, uint32(errno)))
}

func launch(socket *os.File) error {
	rights := make([]byte, unix.CmsgSpace(4*4))
	if _, _, _, _, err := unix.Recvmsg(stubSocket, make([]byte, 1), rights, unix.MSG_CMSG_CLOEXEC); err != nil {
		return err
	}
	messages, err := unix.ParseSocketControlMessage(rights)
	if err != nil {
		return err
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	if err != nil {
		return err
	}
	encoded, err := io.ReadAll(socket)
	if err != nil {
		return err
	}
	var l Launch
	if err := errors.Join(proto.Unmarshal(encoded, &l), unix.Fchdir(fds[3]), unix.Chroot("."), confine(l.GetWorkload())); err != nil {
		return err
	}
	for stream := range 3 {
		if err := unix.Dup2(fds[stream], stream); err != nil {
			return err
		}
	}
	if l.GetTerminal() {
		if err := unix.IoctlSetInt(0, unix.TIOCSCTTY, 0); err != nil {
			return err
		}
	}
	return withRlimits(l.GetWorkload().GetRlimits(), func() error {
		entered := enterEarly(l.GetWorkload(), string(l.GetDirectory()))
		if err := become(&identity{uid: l.GetUid(), gid: l.GetGid(), groups: l.GetGroups()}, l.GetUid()); err != nil {
			return err
		}
		if err := unix.Chdir(string(l.GetDirectory())); err != nil && !entered {
			return err
		}
		if string(l.GetPath()) == api.IdleInit {
			return execReaper(nobody, []string{api.IdleInit}, nil)
		}
		if l.GetWorkload().GetSetup().GetContainer().GetInit() {
			return execUnderReaper(&l)
		}
		return syscall.Exec(string(l.GetPath()), api.Strings(l.GetArgv()), api.Strings(l.GetEnv()))
	})
}
