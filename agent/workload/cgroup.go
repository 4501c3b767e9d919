package workload

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"ranges/agent/api"
)

const workloadGroup = "/sys/fs/cgroup/workload"

// groups are the workload's cgroups: one for init, and one for each command, so
// that a command can be killed with all its descendants, however they detach.
// All of its methods are called from outside the workload's namespaces.
type groups struct {
	init  *group
	kills atomic.Uint64

	mu    sync.Mutex
	count int
	// Making and removing a cgroup costs more than running a small command, so they are reused.
	idle []*group
	// lingering are groups whose command has ended and left processes behind.
	lingering []*group
}

type group struct {
	path   string
	fd     int
	killed bool
}

func newGroups() (*groups, error) {
	// With cpu on, the agent gets its share however many processes the workload runs.
	// The workload has the controllers too, for the limits of its own services and containers.
	for _, dir := range []string{filepath.Dir(workloadGroup), workloadGroup} {
		if err := errors.Join(os.MkdirAll(dir, 0o755), os.WriteFile(dir+"/cgroup.subtree_control", []byte("+cpu +memory +pids"), 0)); err != nil {
			return nil, err
		}
	}
	g := &groups{}
	var err error
	if g.init, err = newGroup("init"); err != nil {
		return nil, err
	}
	spare, err := g.get()
	g.idle = append(g.idle, spare)
	return g, err
}

func newGroup(name string) (*group, error) {
	path := workloadGroup + "/" + name
	if err := os.Mkdir(path, 0o755); err != nil {
		return nil, err
	}
	fd, err := unix.Open(path, unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	return &group{path: path, fd: fd}, nil
}

func (g *groups) limit(spec *api.Workload) error {
	for file, value := range map[string]int64{"memory.max": spec.GetMemoryBytes(), "pids.max": spec.GetMaxProcesses()} {
		if err := os.WriteFile(workloadGroup+"/"+file, []byte(strconv.FormatInt(value, 10)), 0); err != nil {
			return err
		}
	}
	return nil
}

// outOfMemory reports whether the kernel has killed any of the workload's processes for memory.
func (g *groups) outOfMemory() bool {
	events, err := os.ReadFile(workloadGroup + "/memory.events")
	return err == nil && !bytes.Contains(events, []byte("\noom_kill 0\n"))
}

// signalAll signals every process in init's group and the commands'.
func (g *groups) signalAll(signal unix.Signal) { signalCgroup(workloadGroup, signal) }

// signalCgroup signals every process in a cgroup and its descendants.
func signalCgroup(directory string, signal unix.Signal) {
	procs, _ := os.ReadFile(directory + "/cgroup.procs")
	for field := range strings.FieldsSeq(string(procs)) {
		if pid, err := strconv.Atoi(field); err == nil {
			_ = unix.Kill(pid, signal)
		}
	}
	entries, _ := os.ReadDir(directory)
	for _, entry := range entries {
		if entry.IsDir() {
			signalCgroup(directory+"/"+entry.Name(), signal)
		}
	}
}

func (g *groups) get() (*group, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if n := len(g.idle); n > 0 {
		free := g.idle[n-1]
		g.idle = g.idle[:n-1]
		return free, nil
	}
	g.count++
	return newGroup("command" + strconv.Itoa(g.count))
}

func (g *groups) put(done *group) {
	g.mu.Lock()
	defer g.mu.Unlock()
	// Some kernels kill whatever is later cloned into a group that has been killed.
	if !done.killed && !done.populated() {
		g.idle = append(g.idle, done)
		return
	}
	_ = unix.Close(done.fd)
	// Try the two oldest again, which keeps the list short at a fixed cost.
	g.lingering = append(g.lingering, done)
	for range min(2, len(g.lingering)) {
		oldest := g.lingering[0]
		g.lingering = g.lingering[1:]
		if errors.Is(unix.Rmdir(oldest.path), unix.EBUSY) {
			g.lingering = append(g.lingering, oldest)
		}
	}
}

func (g *group) populated() bool {
	fd, err := unix.Openat(g.fd, "cgroup.events", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return true
	}
	defer unix.Close(fd)
	var events [len("populated 0")]byte
	_, _ = unix.Read(fd, events[:])
	return string(events[:]) != "populated 0"
}

// terminate sends SIGTERM to all in the group and waits, for timeout at most, until they have exited.
func (g *group) terminate(timeout time.Duration) {
	signalCgroup(g.path, unix.SIGTERM)
	signalCgroup(g.path, unix.SIGCONT)
	g.waitUntilEmpty(timeout)
}

// kill kills all in the group and waits, for a second at most, until they have exited.
func (g *group) kill() {
	g.killed = true
	_ = os.WriteFile(g.path+"/cgroup.kill", []byte("1"), 0)
	g.waitUntilEmpty(time.Second)
}

func (g *group) waitUntilEmpty(timeout time.Duration) {
	events, err := unix.Openat(g.fd, "cgroup.events", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	defer unix.Close(events)
	for deadline := time.Now().Add(timeout); time.Now().Before(deadline); {
		_, _ = unix.Pread(events, make([]byte, 1), 0) // polling reports changes since the last read
		if !g.populated() {
			return
		}
		remainingMs := int(max(time.Until(deadline).Milliseconds(), 1))
		_, _ = unix.Poll([]unix.PollFd{{Fd: int32(events), Events: unix.POLLPRI}}, remainingMs)
	}
}
