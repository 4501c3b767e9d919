package task

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"

	agent "ranges/agent/api"
	"ranges/agent/api/session"
	"ranges/shim/share"
	"ranges/shim/vm"
)

func isBind(m specs.Mount) bool {
	return m.Type == "bind" || slices.Contains(m.Options, "bind") || slices.Contains(m.Options, "rbind")
}

// addBind takes on the bind mount at a position, or says what about it cannot be done.
func (g *guestSpec) addBind(position int, m specs.Mount, bundle string) (refused []string) {
	has := func(options ...string) bool {
		return slices.ContainsFunc(m.Options, func(o string) bool { return slices.Contains(options, o) })
	}
	source := share.Source{Path: m.Source, ReadOnly: has("ro", "rro"), Recursive: has("rbind")}
	if !filepath.IsAbs(source.Path) {
		source.Path = filepath.Join(bundle, source.Path)
	}
	g.binds[position] = source
	info, err := os.Stat(source.Path)
	return asked(
		feature{"a socket, pipe or device bound at " + m.Destination, err == nil && !info.IsDir() && !info.Mode().IsRegular()},
		feature{"mount propagation at " + m.Destination, has("shared", "rshared", "slave", "rslave")},
		feature{"id mappings at " + m.Destination, len(m.UIDMappings)+len(m.GIDMappings) > 0},
	)
}

// serveBinds gives a guest the files of its bind mounts, for as long as it runs.
func (t *task) serveBinds(ctx context.Context, v *vm.VM) error {
	if len(t.guest.binds) == 0 {
		return nil
	}
	server, err := share.Start(t.guest.binds, t.cgroup.Add)
	if err != nil {
		return err
	}
	call, err := session.New(v, &agent.Target{Session: v.Session()}).Start(ctx, session.Request{
		Operation: &agent.Operation{Kind: &agent.Operation_Binds{Binds: true}}, Stdin: server.Replies, Stdout: server.Requests, Retry: persistent,
	})
	if err != nil {
		return errors.Join(err, server.Requests.Close())
	}
	go func() {
		_, _ = call.Wait(context.WithoutCancel(ctx))
		_ = server.Requests.Close()
	}()
	return nil
}
