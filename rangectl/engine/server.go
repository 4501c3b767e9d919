package engine

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"time"

	"github.com/containerd/ttrpc"

	agent "ranges/agent/api"
	"ranges/rangectl/api"
	"ranges/rangectl/engine/daemon"
)

func (e *Engine) accept(ctx context.Context, l net.Listener) {
	for {
		conn, err := l.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			slog.Error("accept a client", "error", err)
			time.Sleep(100 * time.Millisecond) // out of descriptors, most likely
			continue
		}
		go e.serve(ctx, conn)
	}
}

func (e *Engine) serve(ctx context.Context, conn net.Conn) {
	defer conn.Close()
	who, err := daemon.Credentials(conn)
	if err != nil {
		return
	}
	done, ok := e.occupy()
	if !ok {
		return
	}
	defer done()
	// A range that is starting carries on through a shutdown, and is removed by the next engine.
	api.Serve(context.WithoutCancel(ctx), conn, func(connected context.Context, server *ttrpc.Server) {
		c := &caller{e: e, uid: who.Uid, connected: connected}
		api.RegisterEngineService(server, c)
		api.RegisterImageStoreService(server, &imageCaller{e: e, uid: who.Uid, connected: connected})
		api.RegisterSnapshotTransferService(server, &transferCaller{e: e, uid: who.Uid, connected: connected})
		api.RegisterProberService(server, &prober{caller: c})
		agent.RegisterOperationsService(server, c)
	})
}
