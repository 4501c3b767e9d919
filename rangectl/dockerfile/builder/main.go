// Command range-builder is BuildKit as it runs in a builder guest. It serves one
// client on its standard input and output, and has only the parts of buildkitd
// that this needs: no registries, no frontends and no remote caches.
//
// Its argument, if any, is the digest of the layer that stands in for the guest's own image.
package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"

	"github.com/containerd/containerd/v2/core/snapshots"
	"github.com/containerd/containerd/v2/defaults"
	"github.com/containerd/containerd/v2/plugins/snapshots/overlay"
	"github.com/containerd/log"
	"github.com/moby/buildkit/cache/remotecache"
	localcache "github.com/moby/buildkit/cache/remotecache/local"
	"github.com/moby/buildkit/control"
	"github.com/moby/buildkit/executor/oci"
	"github.com/moby/buildkit/session"
	"github.com/moby/buildkit/solver"
	"github.com/moby/buildkit/solver/bboltcachestorage"
	"github.com/moby/buildkit/util/db/boltutil"
	"github.com/moby/buildkit/util/grpcerrors"
	"github.com/moby/buildkit/util/network/netproviders"
	"github.com/moby/buildkit/worker"
	"github.com/moby/buildkit/worker/base"
	"github.com/moby/buildkit/worker/runc"
	"github.com/opencontainers/go-digest"
	fscopy "github.com/tonistiigi/fsutil/copy"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
)

func main() {
	if err := serve(context.Background(), os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func serve(ctx context.Context, standIn []string) error {
	if err := enterTools(); err != nil {
		return err
	}
	_ = log.SetLevel("error")
	// Files get just the modes that they are made with.
	unix.Umask(0)
	fscopy.UmaskIsZero = true
	w, err := newWorker(ctx, standIn)
	if err != nil {
		return fmt.Errorf("start BuildKit's worker: %w", err)
	}
	controller, err := newController(ctx, w)
	if err != nil {
		return fmt.Errorf("start BuildKit: %w", err)
	}
	server := grpc.NewServer(
		grpc.UnaryInterceptor(grpcerrors.UnaryServerInterceptor), grpc.StreamInterceptor(grpcerrors.StreamServerInterceptor),
		grpc.MaxRecvMsgSize(defaults.DefaultMaxRecvMsgSize),
	)
	controller.Register(server)
	listener := make(oneConnection, 1)
	listener <- stdio()
	return server.Serve(listener)
}

func newWorker(ctx context.Context, standIn []string) (*base.Worker, error) {
	overlays := runc.SnapshotterFactory{Name: "overlayfs", New: func(root string) (snapshots.Snapshotter, error) {
		return overlay.NewSnapshotter(root, overlay.AsynchronousRemove)
	}}
	// The host of the steps is this guest, so its network is all theirs.
	opt, err := runc.NewWorkerOpt(stateDir, overlays, false, oci.ProcessSandbox, nil, nil, netproviders.Opt{Mode: "host"},
		nil, "runc", "", false, nil, "", "", nil)
	if err != nil {
		return nil, err
	}
	for _, layer := range standIn {
		if err := adoptImage(ctx, opt, digest.Digest(layer)); err != nil {
			return nil, err
		}
	}
	return base.NewWorker(ctx, opt)
}

func newController(ctx context.Context, w *base.Worker) (*control.Controller, error) {
	workers := &worker.Controller{}
	if err := workers.Add(w); err != nil {
		return nil, err
	}
	sessions, err := session.NewManager()
	if err != nil {
		return nil, err
	}
	keys, err := bboltcachestorage.NewStore(filepath.Join(stateDir, "cache.db"))
	if err != nil {
		return nil, err
	}
	history, err := boltutil.Open(filepath.Join(stateDir, "history.db"), 0o600, nil)
	if err != nil {
		return nil, err
	}
	return control.NewController(control.Opt{
		SessionManager: sessions, WorkerController: workers, HistoryDB: history, CacheStore: keys,
		CacheManager:              solver.NewCacheManager(ctx, "local", keys, worker.NewCacheResultStorage(workers)),
		ResolveCacheExporterFuncs: map[string]remotecache.ResolveCacheExporterFunc{"local": localcache.ResolveCacheExporterFunc(sessions)},
		ResolveCacheImporterFuncs: map[string]remotecache.ResolveCacheImporterFunc{"local": localcache.ResolveCacheImporterFunc(sessions)},
		LeaseManager:              w.LeaseManager(), ContentStore: w.ContentStore(), GarbageCollect: w.GarbageCollect,
	})
}

// oneConnection is a listener that accepts what it was given, and then waits for the guest's end.
type oneConnection chan net.Conn

func (l oneConnection) Accept() (net.Conn, error) { return <-l, nil }
func (oneConnection) Close() error                { return nil }
func (oneConnection) Addr() net.Addr              { return &net.UnixAddr{} }

// streams is a connection over standard input and output. The rest of its methods are those of an unused pipe.
type streams struct{ net.Conn }

func stdio() net.Conn {
	unused, _ := net.Pipe()
	return streams{unused}
}

func (streams) Read(p []byte) (int, error)  { return os.Stdin.Read(p) }
func (streams) Write(p []byte) (int, error) { return os.Stdout.Write(p) }
