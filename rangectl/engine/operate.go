package engine

import (
	"context"

	"github.com/containerd/ttrpc"

	agent "ranges/agent/api"
	"ranges/agent/api/session"
	shim "ranges/shim/api"
)

// operate carries out an operation of the engine's own, and returns the end of its output.
func (in *instance) operate(ctx context.Context, guest string, op *agent.Operation) (string, *agent.Result, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	out := &session.Tail{Limit: 1 << 20}
	result, err := ask(in, func(c *ttrpc.Client) (*agent.Result, error) {
		target := &agent.Target{Guest: guest}
		state, err := shim.NewGuestsClient(c).State(ctx, target)
		if err != nil {
			return nil, err
		}
		target.Session = state.GetSession()
		s := session.New(agent.NewOperationsClient(c), target)
		defer s.Flush()
		return s.Run(ctx, session.Request{Operation: op, Stdout: out, Batch: true})
	})
	return string(out.Bytes()), result, err
}

// networkTable returns one of the files of a guest's /proc/net. The agent has no /proc/self to find it by.
func (in *instance) networkTable(ctx context.Context, guest, name string) (string, error) {
	file := &agent.ReadFile{Path: []byte("/proc/1/net/" + name), Limit: 1 << 20}
	text, result, err := in.operate(ctx, guest, &agent.Operation{User: "0", Kind: &agent.Operation_ReadFile{ReadFile: file}})
	if failure := result.GetFailure(); failure != nil {
		return "", failure
	}
	return text, err
}
