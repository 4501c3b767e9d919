// Package engine owns ranges: it admits them, starts them from checkpoints,
// records them, and removes them when asked to or when their lease lapses.
//
// Guests run in shims, not in the engine, so ranges outlive it. An engine that
// starts takes over the ranges that were ready and removes the rest.
package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	tasks "github.com/containerd/containerd/api/services/tasks/v1"
	"github.com/containerd/containerd/v2/core/mount"

	"ranges/images"
	"ranges/rangectl/engine/admission"
	"ranges/rangectl/engine/daemon"
	"ranges/rangectl/engine/mirror"
	"ranges/rangectl/engine/network"
	"ranges/rangectl/engine/snapshot"
	"ranges/rangectl/engine/store"
	"ranges/rangectl/settings"
	shim "ranges/shim/api"
)

// Config is how an engine runs.
type Config struct {
	Folders settings.Folders
	Cache   images.Cache
	// Containerd is the address of an existing daemon. Empty means a private one.
	Containerd string
	// Accelerator is used unless root asks for another. Empty means the machine's setting.
	Accelerator string
	// Uplink is likewise the CNI network that ranges leave through.
	Uplink string
	// Socket, if not empty, is a second socket, which members of Group may use.
	Socket string
	Group  int
	// Idle, if not 0, is how long the engine stays with nothing to hold.
	Idle time.Duration
	// Eager probes the machine while containerd starts, for an engine that is sure to be asked for a range.
	Eager bool
	// Mirror, on a cluster, is where its engines keep what they make for each other.
	Mirror mirror.Mirror
	Fence  network.Fence
	// Ready is called once clients can connect.
	Ready func()
}

// Engine is the state that all clients share.
type Engine struct {
	Config
	daemon    *daemon.Daemon
	store     *store.Store
	snapshots *snapshot.Store
	queue     *admission.Queue
	leases    leases
	// templateBytes is what the templates in the cache are trimmed to.
	templateBytes int64
	// diskFullTimeout is how long a guest stays paused for a full disk of the host.
	diskFullTimeout time.Duration
	// probing admits one probe at a time.
	probing chan struct{}
	hosts   sync.Map // of an accelerator to its *shim.Host

	mu     sync.Mutex
	ranges map[string]*instance // by name
	spares []*spare             // the oldest first
	// busy counts the connections, and the work that outlives them.
	busy     int
	activity chan struct{}
}

// Serve runs an engine until ctx ends or it has been idle for long enough.
func Serve(ctx context.Context, c Config) error {
	capacity, err := admission.Measure()
	if err != nil {
		return err
	}
	templateGB, err := settings.Number(settings.TemplatesVariable, 20.0, 0)
	if err != nil {
		return err
	}
	diskFullSeconds, err := settings.Number(settings.DiskFullVariable, int(shim.DefaultDiskFullTimeout.Seconds()), 1)
	if err != nil {
		return err
	}
	unlock, err := claim(ctx, c.Folders)
	if err != nil {
		return err
	}
	defer unlock()
	e := &Engine{Config: c, queue: admission.New(capacity), probing: make(chan struct{}, 1), ranges: map[string]*instance{}, activity: make(chan struct{}, 1)}
	e.leases.lapse, e.templateBytes = e.lapse, int64(templateGB*(1<<30))
	e.diskFullTimeout = time.Duration(diskFullSeconds) * time.Second
	if c.Cache.Trim(e.templateBytes); c.Eager {
		go e.host(ctx, c.Cache, 0, "") //nolint:errcheck // the request will try again, and be told
	}
	if e.snapshots, err = snapshot.NewStore(filepath.Join(c.Folders.State, "snapshots")); err != nil {
		return err
	}
	if e.daemon, err = daemon.Open(ctx, c.Folders, c.Cache.Dir, c.Containerd); err != nil {
		return err
	}
	e.store = &store.Store{Client: e.daemon.Client, Dir: c.Folders.Run, State: c.Folders.State}
	err = e.run(ctx)
	empty := e.holdsNothing(context.WithoutCancel(ctx))
	if err = errors.Join(err, e.daemon.Release(empty)); err == nil && empty {
		err = os.RemoveAll(c.Folders.Run)
	}
	return err
}

// claim makes this the only engine of its folders, waiting a little for one that is on its way out.
func claim(ctx context.Context, folders settings.Folders) (unlock func(), err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, 20*time.Second, fmt.Errorf("another engine is using %s", folders.State))
	defer cancel()
	if peer, err := daemon.PeerAt(folders.Socket()); err == nil {
		peer.Close()
		return nil, fmt.Errorf("an engine is already running for %s", folders.State)
	}
	if unlock, err = images.Lock(ctx, filepath.Join(folders.State, "engine.lock")); err != nil {
		return nil, err
	}
	// Images are mounted here while they are packed. An engine that was killed may have left one.
	if err := errors.Join(folders.MakeRun(), mount.SetTempMountLocation(filepath.Join(folders.Run, "mounts"))); err != nil {
		unlock()
		return nil, err
	}
	_, _ = mount.CleanupTempMounts(0)
	return unlock, nil
}

func (e *Engine) run(ctx context.Context) error {
	if err := e.recover(ctx); err != nil {
		return err
	}
	sockets := map[string]int{e.Folders.Socket(): 0}
	if e.Socket != "" {
		sockets[e.Socket] = e.Group
	}
	var listeners []net.Listener
	defer func() {
		for _, l := range listeners {
			_ = l.Close()
		}
	}()
	for path, group := range sockets {
		l, err := listen(path, group)
		if err != nil {
			return err
		}
		listeners = append(listeners, l)
		go e.accept(ctx, l)
	}
	slog.Info("serving", "state", e.Folders.State, "capacity", e.queue.Capacity())
	e.Ready()
	for {
		var idle <-chan time.Time
		if e.Idle > 0 {
			idle = time.After(e.Idle)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-e.activity:
		case <-idle:
			if e.holdsNothing(ctx) && e.retire() {
				return nil
			}
		}
	}
}

// listen opens a socket that root and one group may use.
func listen(path string, group int) (net.Listener, error) {
	if conn, err := net.Dial("unix", path); err == nil {
		_ = conn.Close()
		return nil, fmt.Errorf("another engine is listening on %s", path)
	}
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() == os.ModeSocket {
		_ = os.Remove(path)
	}
	// The socket has its mode before it has its name, so there is no moment at which others could connect.
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) (err error) {
		return errors.Join(raw.Control(func(fd uintptr) { err = syscall.Fchmod(int(fd), 0o600) }), err)
	}}
	l, err := config.Listen(context.Background(), "unix", path)
	if err != nil {
		return nil, err
	}
	if group != 0 {
		if err := errors.Join(os.Chown(path, 0, group), os.Chmod(path, 0o660)); err != nil {
			return nil, errors.Join(err, l.Close())
		}
	}
	return l, nil
}

// occupy keeps the engine from retiring until done is called. It fails if that has begun.
func (e *Engine) occupy() (done func(), ok bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.busy < 0 {
		return nil, false
	}
	e.busy++
	return func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.busy--
		e.stir()
	}, true
}

// stir starts the idle time anew.
func (e *Engine) stir() {
	select {
	case e.activity <- struct{}{}:
	default:
	}
}

func (e *Engine) retire() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.busy == 0 && len(e.ranges) == 0 {
		e.busy = -1
	}
	return e.busy < 0
}

// holdsNothing reports whether there is neither a range nor a task that ctr started.
func (e *Engine) holdsNothing(ctx context.Context) bool {
	if len(e.all()) > 0 {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	running, err := e.daemon.TaskService().List(ctx, &tasks.ListTasksRequest{})
	return err == nil && len(running.GetTasks()) == 0
}

// cache returns the cache, reporting to one client.
func (e *Engine) cache(progress func(string)) images.Cache {
	return images.Cache{Dir: e.Cache.Dir, Progress: progress}
}
