package engine

import (
	"context"
	"runtime"
	"slices"

	"github.com/containerd/ttrpc"
	"google.golang.org/protobuf/types/known/emptypb"

	agent "ranges/agent/api"
	"ranges/rangectl/plan"
	shim "ranges/shim/api"
)

// rehearses reports whether there is code to translate ahead. A snapshot's programs may be anything that its agent has put there.
func (in *instance) rehearses(from origin) bool {
	return from == fromCheckpoint && in.Accelerator == shim.TCG
}

// rehearse has QEMU translate the code that a guest is likely to run first, for as long as leisure lasts.
// It changes no file and sends nothing to another guest, and a step that fails does no harm.
func (in *instance) rehearse(ctx, leisure context.Context, g *plan.Guest, planted bool) {
	var steps []*agent.Operation
	if len(g.Listeners) > 0 || g.Name == in.Plan.Foothold {
		steps = append(steps, &agent.Operation{Kind: &agent.Operation_Command{Command: &agent.Command{Argv: agent.Bytes([]string{"true"})}}})
	}
	if planted {
		steps = append(steps,
			&agent.Operation{User: "0", Owner: "0", Kind: &agent.Operation_WriteFile{WriteFile: []byte("/")}}, // which exists, and so is refused
			&agent.Operation{User: "0", Kind: &agent.Operation_ReadFile{ReadFile: &agent.ReadFile{Path: []byte("/etc/passwd"), Limit: 1 << 20}}})
	}
	if len(g.Listeners) > 0 {
		steps = append(steps, &agent.Operation{Kind: &agent.Operation_Rehearse{Rehearse: true}})
	}
	for _, step := range steps {
		if leisure.Err() == nil {
			_, _, _ = in.operate(ctx, g.Name, step)
		}
	}
}

// rehearseBehind is for a clone that is handed over with no time to rehearse. A first request passes through its client
// and then its server, and each stops to translate. Servers can do that meanwhile, on the CPUs that the foothold leaves.
func (in *instance) rehearseBehind() {
	servers := slices.DeleteFunc(slices.Clone(in.Plan.Guests), func(g plan.Guest) bool { return len(g.Listeners) == 0 || g.Name == in.Plan.Foothold })
	if len(servers) == 0 {
		return
	}
	ctx := context.Background()
	for _, g := range servers[:min(len(servers), runtime.GOMAXPROCS(0)-1)] {
		go in.rehearse(ctx, ctx, &g, false)
	}
	// The foothold gets only an empty call, since a command would be in the way of the first real one.
	go ask(in, func(c *ttrpc.Client) (*emptypb.Empty, error) { //nolint:errcheck // it is only for speed
		return agent.NewOperationsClient(c).Control(ctx, &agent.ControlRequest{Target: &agent.Target{Guest: in.Plan.Foothold}})
	})
}
