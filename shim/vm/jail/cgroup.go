package jail

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const cgroupRoot = "/sys/fs/cgroup"

var controllers = []string{"cpu", "memory", "pids"}

// Limits bound a jailed program.
type Limits struct {
	CPUs, MemoryMB, Threads int
}

// Cgroup is where a cgroup is or will be. Store it before calling Create, and
// whoever finds it can call Remove.
type Cgroup struct {
	// Unified is true for cgroup v2.
	Unified bool `json:"unified"`
	// Dirs has the folder for each controller; they are all the same on v2.
	Dirs map[string]string `json:"dirs"`
}

// PlaceCgroup finds a place beneath the caller's own cgroup. On v2, where a
// cgroup with processes cannot limit its children, the place is beside it.
func PlaceCgroup(name string) (*Cgroup, error) {
	var root unix.Statfs_t
	if err := unix.Statfs(cgroupRoot, &root); err != nil {
		return nil, fmt.Errorf("find cgroups: %w", err)
	}
	own, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	c := &Cgroup{Unified: root.Type == unix.CGROUP2_SUPER_MAGIC, Dirs: map[string]string{}}
	for line := range strings.Lines(string(own)) {
		_, line, _ = strings.Cut(strings.TrimSpace(line), ":")
		names, path, _ := strings.Cut(line, ":")
		for _, controller := range controllers {
			if c.Unified && names == "" {
				c.Dirs[controller] = filepath.Join(cgroupRoot, filepath.Dir(path), name)
			} else if !c.Unified && slices.Contains(strings.Split(names, ","), controller) {
				c.Dirs[controller] = filepath.Join(cgroupRoot, controller, path, name)
			}
		}
	}
	if len(c.Dirs) < len(controllers) {
		return nil, fmt.Errorf("the kernel must have the cgroup controllers %s", strings.Join(controllers, ", "))
	}
	return c, nil
}

type setting struct {
	controller, file string
	value            int
}

func (l Limits) settings(unified bool) []setting {
	const period = 100_000 // microseconds, the kernel's default
	cpu, memory := "cpu.cfs_quota_us", "memory.limit_in_bytes"
	if unified {
		cpu, memory = "cpu.max", "memory.max"
	}
	return []setting{{"cpu", cpu, l.CPUs * period}, {"memory", memory, l.MemoryMB << 20}, {"pids", "pids.max", l.Threads}}
}

// Create makes the cgroup.
func (c *Cgroup) Create(l Limits) error {
	if c.Unified {
		if err := enableControllers(filepath.Dir(c.Dirs["cpu"])); err != nil {
			return err
		}
	}
	for _, s := range l.settings(c.Unified) {
		dir, file := c.Dirs[s.controller], s.file
		if err := os.Mkdir(dir, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
			return fmt.Errorf("make a cgroup: %w", err)
		}
		err := write(filepath.Join(dir, file), strconv.Itoa(s.value))
		// v1 refuses a quota above an ancestor's, which is then the tighter limit anyway.
		if err != nil && (file != "cpu.cfs_quota_us" || !errors.Is(err, unix.EINVAL)) {
			return fmt.Errorf("limit a cgroup: %w", err)
		}
	}
	return nil
}

// enter arranges for the calling thread's next child to be born in the cgroup.
// Moving a process there afterwards takes a global lock, and tens of milliseconds.
func (c *Cgroup) enter(child *syscall.SysProcAttr) (leave func(), err error) {
	if c.Unified {
		fd, err := unix.Open(c.Dirs["cpu"], unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if err != nil {
			return nil, fmt.Errorf("open the cgroup: %w", err)
		}
		child.UseCgroupFD, child.CgroupFD = true, fd
		return func() { _ = unix.Close(fd) }, nil
	}
	// On v1 a thread can move by itself, without that lock.
	leave = func() {
		for _, dir := range c.Dirs {
			_ = write(filepath.Join(filepath.Dir(dir), "tasks"), "0")
		}
	}
	for _, dir := range c.Dirs {
		if err := write(filepath.Join(dir, "tasks"), "0"); err != nil {
			leave()
			return nil, fmt.Errorf("enter the cgroup: %w", err)
		}
	}
	return leave, nil
}

// Add moves a process into the cgroup.
func (c *Cgroup) Add(pid int) (err error) {
	for _, dir := range c.Dirs {
		err = cmp.Or(err, write(filepath.Join(dir, "cgroup.procs"), strconv.Itoa(pid)))
	}
	return err
}

// Defer gives the cgroup only the CPU time that those beside it leave, or ends that. Before Linux 5.15 it does nothing.
func (c *Cgroup) Defer(deferred bool) error {
	err := write(filepath.Join(c.Dirs["cpu"], "cpu.idle"), map[bool]string{false: "0", true: "1"}[deferred])
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// ReachedMemoryLimit reports whether the cgroup ran out of memory under its own limit, rather than an ancestor's or
// the host's. cgroup v1 has no such counter, so there it reports whether usage has ever reached the limit.
func (c *Cgroup) ReachedMemoryLimit() bool {
	if c.Unified {
		events, err := os.ReadFile(filepath.Join(c.Dirs["memory"], "memory.events"))
		return err == nil && !bytes.Contains(events, []byte("\noom 0\n"))
	}
	count, err := os.ReadFile(filepath.Join(c.Dirs["memory"], "memory.failcnt"))
	return err == nil && string(count) != "0\n"
}

// OutOfMemory reports whether the kernel's OOM killer has killed a process of the cgroup.
func (c *Cgroup) OutOfMemory() bool {
	file := "memory.oom_control"
	if c.Unified {
		file = "memory.events"
	}
	events, err := os.ReadFile(filepath.Join(c.Dirs["memory"], file))
	return err == nil && !bytes.Contains(events, []byte("\noom_kill 0\n"))
}

// Remove kills whatever is in the cgroup and removes it. It succeeds if there is none.
func (c *Cgroup) Remove() error {
	for _, dir := range c.Dirs {
		err := unix.Rmdir(dir)
		// v1 has no event for a cgroup that has emptied.
		for pause := time.Millisecond; errors.Is(err, unix.EBUSY) && pause < 4*time.Second; pause *= 2 {
			killAll(dir)
			time.Sleep(pause)
			err = unix.Rmdir(dir)
		}
		if err != nil && !errors.Is(err, unix.ENOENT) {
			return fmt.Errorf("remove the cgroup %s: %w", dir, err)
		}
	}
	return nil
}

// killAll pins each process before checking that it is still a member, so a reused pid is never signalled.
func killAll(dir string) {
	members := func() []string {
		procs, _ := os.ReadFile(filepath.Join(dir, "cgroup.procs"))
		return strings.Fields(string(procs))
	}
	for _, member := range members() {
		pid, _ := strconv.Atoi(member)
		if process, err := os.FindProcess(pid); err == nil && pid > 0 {
			if slices.Contains(members(), member) {
				_ = process.Kill()
			}
			_ = process.Release()
		}
	}
}

func write(path, value string) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteString(value)
	return errors.Join(err, file.Close())
}
