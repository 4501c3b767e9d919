// Package daemon owns the engine's containerd: a private one that it starts,
// adopts after a restart and keeps running, or one that somebody else runs.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/pelletier/go-toml/v2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"ranges/images"
	"ranges/rangectl/settings"
	shim "ranges/shim/api"
)

const startTimeout = time.Minute

// Daemon is a connection to containerd.
type Daemon struct {
	*containerd.Client
	Address, Namespace string
	// ShimPath, for a private daemon, is this installation's shim. A daemon that an
	// older installation started would find that one's, which gives guests other devices.
	ShimPath string

	folders settings.Folders
	cache   string
	// These are nil unless the daemon is private.
	unwatch context.CancelFunc
	watched chan struct{}
}

// Open connects to the containerd at an address or, with none, to the private one.
func Open(ctx context.Context, folders settings.Folders, cache, address string) (_ *Daemon, err error) {
	// Engines that share a daemon must not see each other's containers.
	d := &Daemon{Address: address, Namespace: "rangectl-" + filepath.Base(folders.Run), folders: folders, cache: cache}
	if address == "" {
		d.Address, d.Namespace = filepath.Join(folders.Run, "containerd.sock"), "rangectl"
		if d.ShimPath, err = images.Sibling(shim.Program); err != nil {
			return nil, err
		}
		peer, err := d.ensure(ctx)
		if err != nil {
			return nil, err
		}
		ctx, d.unwatch = context.WithCancel(context.WithoutCancel(ctx))
		d.watched = make(chan struct{})
		go d.watch(ctx, peer)
	} else if conn, err := net.Dial("unix", address); err == nil {
		_ = conn.Close()
	} else {
		return nil, fmt.Errorf("reach containerd: %w", err)
	}
	// Calls wait out a restart.
	prompt := backoff.Config{BaseDelay: 20 * time.Millisecond, Multiplier: 1.5, MaxDelay: 500 * time.Millisecond}
	d.Client, err = containerd.New(d.Address, containerd.WithDefaultNamespace(d.Namespace),
		containerd.WithExtraDialOpts([]grpc.DialOption{
			grpc.WithConnectParams(grpc.ConnectParams{Backoff: prompt, MinConnectTimeout: 10 * time.Second}),
			grpc.WithDefaultCallOptions(grpc.WaitForReady(true)),
		}))
	return d, err
}

func (d *Daemon) watch(ctx context.Context, peer *Peer) {
	defer close(d.watched)
	for peer.Wait(ctx) {
		peer.Close()
		slog.Warn("containerd has exited; starting it again")
		var err error
		for peer, err = d.ensure(ctx); err != nil; peer, err = d.ensure(ctx) {
			slog.Error("start containerd", "error", err)
			select {
			case <-time.After(time.Second):
			case <-ctx.Done():
				return
			}
		}
	}
	peer.Close()
}

// Release disconnects. With stop, it also ends a private daemon.
func (d *Daemon) Release(stop bool) error {
	_ = d.Close()
	if d.unwatch == nil {
		return nil
	}
	d.unwatch()
	<-d.watched
	peer, err := PeerAt(d.Address)
	if err != nil {
		return nil // it has gone already
	}
	defer peer.Close()
	if !stop {
		return nil
	}
	peer.Signal(syscall.SIGTERM)
	return peer.End(10 * time.Second)
}

// ensure returns the private daemon, starting it if it is not running.
func (d *Daemon) ensure(ctx context.Context) (*Peer, error) {
	if peer, err := PeerAt(d.Address); err == nil {
		return peer, nil
	}
	logPath := filepath.Join(d.folders.State, "containerd.log")
	if err := d.start(ctx, logPath); err != nil {
		return nil, fmt.Errorf("start containerd: %w; its log is %s", err, logPath)
	}
	return PeerAt(d.Address)
}

func (d *Daemon) start(ctx context.Context, logPath string) error {
	program, err := images.Sibling("containerd")
	if err != nil {
		return err
	}
	config, err := toml.Marshal(d.config())
	if err != nil {
		return err
	}
	configPath, notifyPath := filepath.Join(d.folders.Run, "containerd.toml"), filepath.Join(d.folders.Run, "notify.sock")
	if err := os.WriteFile(configPath, config, 0o600); err != nil {
		return err
	}
	// containerd clears away what a reboot has left of tasks, but only in the namespaces that it finds here.
	if err := os.MkdirAll(filepath.Join(d.folders.Run, "containerd", "io.containerd.runtime.v2.task", d.Namespace), 0o700); err != nil {
		return err
	}
	log, err := settings.OpenLog(logPath)
	if err != nil {
		return err
	}
	defer log.Close()
	_ = os.Remove(notifyPath)
	notify, err := net.ListenPacket("unixgram", notifyPath)
	if err != nil {
		return err
	}
	defer os.Remove(notifyPath)
	defer notify.Close()

	cmd := exec.Command(program, "--config", configPath)
	cmd.Dir, cmd.Stdout, cmd.Stderr = "/", log, log
	// containerd finds the shim beside itself, and passes its environment on to it.
	cmd.Env = append(os.Environ(), "NOTIFY_SOCKET="+notifyPath, images.CacheVariable+"="+d.cache,
		"PATH="+filepath.Dir(program)+":"+os.Getenv("PATH"))
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // it outlives the engine while there are ranges
	if err := cmd.Start(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, startTimeout, errors.New("it did not become ready"))
	defer cancel()
	ctx, exited := context.WithCancelCause(ctx)
	go func() { exited(fmt.Errorf("it exited: %w", cmd.Wait())) }()
	context.AfterFunc(ctx, func() { _ = notify.Close() })
	if _, _, err := notify.ReadFrom(make([]byte, 256)); err != nil {
		_ = cmd.Process.Kill()
		return context.Cause(ctx)
	}
	return nil
}

func (d *Daemon) config() map[string]any {
	type table = map[string]any
	return table{
		"version": 4, "imports": []string{},
		"root": filepath.Join(d.folders.State, "containerd"), "state": filepath.Join(d.folders.Run, "containerd"),
		"debug": table{"level": "error"},
		// These would reach outside the engine's folders, or wake for nothing.
		"disabled_plugins": []string{
			"io.containerd.internal.v1.opt", "io.containerd.nri.v1.nri", "io.containerd.monitor.container.v1.restart",
			"io.containerd.snapshotter.v1.erofs", "io.containerd.differ.v1.erofs", "io.containerd.snapshotter.v1.blockfile",
		},
		"plugins": table{
			"io.containerd.server.v1.grpc":  table{"address": d.Address},
			"io.containerd.server.v1.ttrpc": table{"address": d.Address + ".ttrpc"},
			"io.containerd.shim.v1.manager": table{"socket_dir": filepath.Join(d.folders.Run, "s")},
		},
	}
}
