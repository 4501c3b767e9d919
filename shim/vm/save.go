package vm

import (
	agent "ranges/agent/api"
	"ranges/images"

	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/containerd/ttrpc"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/types/known/emptypb"

	"ranges/shim/api"
)

// freezeTimeout allows an emulated guest to write out all its memory.
const freezeTimeout = 5 * time.Minute

// Save writes running VMs into empty folders, as they all were at one moment,
// and returns how long they were paused for. Each file is what the VM started
// from plus what it has changed, and only the changes are copied during the pause.
func Save(ctx context.Context, folders map[*VM]string, req *api.SaveRequest) (paused time.Duration, err error) {
	var all []*saving
	for v, dir := range folders {
		if err := v.Err(); err != nil {
			return 0, err
		} else if v.paused.Load() {
			return 0, errors.New("a guest that is paused cannot be saved")
		} else if v.WaitingForDisk() {
			return 0, errors.New("a guest is paused because the host's disk is full")
		}
		all = append(all, &saving{VM: v, dir: dir, req: req})
	}
	each := func(step func(*saving, context.Context) error) error {
		var group errgroup.Group
		for _, s := range all {
			group.Go(func() error { return step(s, ctx) })
		}
		return group.Wait()
	}
	began := time.Now()
	defer func() {
		// Whatever went wrong, and whoever has stopped waiting, the guests must not stay still.
		paused, ctx = time.Since(began), context.WithoutCancel(ctx)
		err = cmp.Or(err, each((*saving).finish))
	}()
	if err := each((*saving).prepare); err != nil {
		return 0, err
	}
	if req.GetFreeze() {
		if err := each((*saving).freeze); err != nil {
			return 0, err
		}
	}
	// All are paused before any is saved, so that they agree on what has been said between them.
	began = time.Now()
	if err := each((*saving).Pause); err != nil {
		return 0, err
	}
	return 0, each((*saving).write)
}

// saving is one VM on its way into a folder.
type saving struct {
	*VM
	dir          string
	req          *api.SaveRequest
	files        files
	disk, memory *os.File
}

func (s *saving) copyOf(from *os.File, name string) *os.File {
	return s.files.copyOf(fdPath(from), filepath.Join(s.dir, name))
}

func (s *saving) prepare(ctx context.Context) error {
	if s.disk = s.copyOf(s.machine.base, api.DiskFile); s.req.GetMemory() {
		s.memory = s.copyOf(s.machine.memory, api.MemoryFile)
	}
	if s.files.err != nil || !s.req.GetFreeze() {
		return s.files.err
	}
	return s.flush(ctx, false) // so that no guest is frozen while another is still catching up
}

func (s *saving) freeze(ctx context.Context) error { return s.flush(ctx, true) }

func (s *saving) flush(ctx context.Context, freeze bool) error {
	ctx, cancel := context.WithTimeout(ctx, freezeTimeout)
	defer cancel()
	if _, err := call(ctx, s.VM, func(c *ttrpc.Client) (*emptypb.Empty, error) {
		return agent.NewAgentClient(c).Flush(ctx, &agent.FlushRequest{Freeze: freeze})
	}); err != nil {
		return fmt.Errorf("write out the disk of %s: %w", filepath.Base(s.dir), err)
	}
	return nil
}

func (s *saving) write(ctx context.Context) error {
	var group errgroup.Group
	group.Go(func() error { return applyOverlay(s.disk, s.machine.disk) })
	if s.req.GetMemory() {
		group.Go(func() error { return applyPrivatePages(s.memory, s.Pid(), s.machine.memory) })
		group.Go(func() error { return s.writeState(context.WithoutCancel(ctx)) })
	}
	return group.Wait()
}

// maxState is many times the state of a VM with every CPU and NIC that it can have.
const maxState = 64 << 20

// writeState goes through a spare file, so that QEMU never holds one that others will start from.
func (s *saving) writeState(ctx context.Context) error {
	fd, err := unix.MemfdCreate(api.StateFile, unix.MFD_CLOEXEC)
	if err != nil {
		return os.NewSyscallError("memfd_create", err)
	}
	spare := s.files.keep(os.NewFile(uintptr(fd), api.StateFile), nil)
	theirs, state := s.files.open(fdPath(spare), os.O_WRONLY), s.files.create(filepath.Join(s.dir, api.StateFile))
	if s.files.err != nil {
		return s.files.err
	}
	if err := s.monitor.saveDevices(ctx, theirs); err != nil {
		return err
	}
	return errors.Join(images.CopyRange(state, 0, spare, 0, maxState), os.WriteFile(filepath.Join(s.dir, api.ConsoleFile), s.Console(), 0o600))
}

func (s *saving) finish(ctx context.Context) error {
	s.files.close()
	if !s.req.GetResume() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, BootTimeout)
	defer cancel()
	return s.Resume(ctx)
}

// Disks returns paths by which root can read the VM's image and kernel modules for as long as it runs.
func (v *VM) Disks() (image, modules string) {
	path := func(file *os.File) string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), file.Fd()) }
	return path(v.machine.image), path(v.machine.modules)
}
