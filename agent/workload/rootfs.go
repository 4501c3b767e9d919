package workload

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"ranges/agent/api"
	"ranges/agent/bind"
	"ranges/agent/boot"
)

var mountFlags = map[string]uintptr{
	"ro": unix.MS_RDONLY, "nosuid": unix.MS_NOSUID, "nodev": unix.MS_NODEV, "noexec": unix.MS_NOEXEC,
	"noatime": unix.MS_NOATIME, "nodiratime": unix.MS_NODIRATIME, "relatime": unix.MS_RELATIME,
	"strictatime": unix.MS_STRICTATIME, "sync": unix.MS_SYNCHRONOUS,
	"rw": 0, "suid": 0, "dev": 0, "exec": 0, "defaults": 0, "private": 0, "rprivate": 0,
}

// buildRoot gives the workload's mount namespace its root. The spec's mounts
// are made after the switch, so that links in the image cannot lead them astray.
func buildRoot(spec *api.Workload, binds map[*api.Mount]*os.File, attach func() error) error {
	// These two cannot be mounted afresh from here: only the stub could mount this /proc.
	carried := map[string]int{}
	for kind, path := range map[string]string{"proc": "/proc", "modules": boot.ModulesPath} {
		fd, err := unix.OpenTree(unix.AT_FDCWD, path, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
		if err != nil {
			return fmt.Errorf("clone %s: %w", path, err)
		}
		defer unix.Close(fd)
		carried[kind] = fd
	}
	if err := switchRoot(); err != nil {
		return err
	}
	for _, m := range spec.GetMounts() {
		var err error
		if tree := binds[m]; tree != nil {
			err = bind.Attach(tree, m)
		} else {
			err = mount(m, carried)
		}
		if err != nil {
			return err
		}
	}
	if err := personalise(spec.GetSetup()); err != nil {
		return err
	}
	if err := attach(); err != nil {
		return err
	}
	return restrict(spec)
}

func switchRoot() error {
	if err := boot.MountDisks(); err != nil {
		return err
	}
	if err := errors.Join(os.MkdirAll("/disk/upper", 0o755), os.MkdirAll("/disk/work", 0o700)); err != nil {
		return err
	}
	// Without redirect_dir, renaming one of the image's folders fails.
	const layers = "lowerdir=/image,upperdir=/disk/upper,workdir=/disk/work,redirect_dir=on"
	if err := boot.Mount("overlay", "/root", "overlay", 0, layers); err != nil {
		return err
	}
	// An initramfs cannot be pivoted away from, only covered.
	if err := errors.Join(unix.Chdir("/root"), unix.Mount(".", "/", "", unix.MS_MOVE, ""), unix.Chroot(".")); err != nil {
		return fmt.Errorf("switch root: %w", err)
	}
	return nil
}

func mount(m *api.Mount, carried map[string]int) error {
	kind, path := m.GetType(), m.GetDestination()
	if fd, ok := carried[kind]; ok {
		if err := os.MkdirAll(path, 0o755); err != nil {
			return err
		}
		if err := unix.MoveMount(fd, "", unix.AT_FDCWD, path, unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_SYMLINKS); err != nil {
			return fmt.Errorf("mount %s on %s: %w", kind, path, err)
		}
		return nil
	}
	var flags uintptr
	var data []string
	for _, option := range m.GetOptions() {
		if flag, ok := mountFlags[option]; ok {
			flags |= flag
		} else {
			data = append(data, option)
		}
	}
	if kind == "cgroup" {
		kind = "cgroup2"
	}
	if err := boot.Mount(kind, path, kind, flags, strings.Join(data, ",")); err != nil {
		return err
	}
	if path == "/dev" {
		return populateDev()
	}
	return nil
}

// populateDev adds what the OCI specification promises and a devtmpfs lacks.
func populateDev() error {
	var errs []error
	for name, number := range map[string][2]uint32{
		"null": {1, 3}, "zero": {1, 5}, "full": {1, 7}, "random": {1, 8}, "urandom": {1, 9}, "tty": {5, 0}, "ptmx": {5, 2},
		// Opening either of these loads its module.
		"net/tun": {10, 200}, "fuse": {10, 229},
	} {
		path := "/dev/" + name
		errs = append(errs, os.MkdirAll(filepath.Dir(path), 0o755),
			unix.Mknod(path, unix.S_IFCHR, int(unix.Mkdev(number[0], number[1]))), os.Chmod(path, 0o666))
	}
	for name, target := range map[string]string{"fd": "", "stdin": "/0", "stdout": "/1", "stderr": "/2"} {
		errs = append(errs, os.Symlink("/proc/self/fd"+target, "/dev/"+name))
	}
	for _, err := range errs {
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return fmt.Errorf("populate /dev: %w", err)
		}
	}
	return nil
}

func personalise(setup *api.Setup) error {
	for _, file := range setup.GetFiles() {
		path := file.GetPath()
		_ = os.Remove(path) // it may be a link to nowhere, as /etc/resolv.conf often is
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, file.GetContent(), 0o644)); err != nil {
			return err
		}
	}
	if name := setup.GetAccount(); name != "" {
		if err := addAccount(name); err != nil {
			return fmt.Errorf("add the account %s: %w", name, err)
		}
	}
	return nil
}

func restrict(spec *api.Workload) error {
	for _, path := range spec.GetReadonlyPaths() {
		err := unix.Mount(path, path, "", unix.MS_BIND|unix.MS_REC, "")
		if err == nil {
			err = makeReadonly(path)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("make %s read-only: %w", path, err)
		}
	}
	for _, path := range spec.GetMaskedPaths() {
		err := unix.Mount(os.DevNull, path, "", unix.MS_BIND, "")
		if errors.Is(err, unix.ENOTDIR) {
			err = unix.Mount("tmpfs", path, "tmpfs", unix.MS_RDONLY, "")
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("mask %s: %w", path, err)
		}
	}
	if spec.GetReadonlyRoot() {
		return makeReadonly("/")
	}
	return nil
}

func makeReadonly(path string) error {
	return unix.MountSetattr(unix.AT_FDCWD, path, 0, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
}
