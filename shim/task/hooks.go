package task

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"time"

	"github.com/containerd/log"
	"github.com/opencontainers/runtime-spec/specs-go"

	agent "ranges/agent/api"
	"ranges/agent/api/session"
)

// hooks are the programs that a spec wants run on the machine.
type hooks struct {
	specs.Hooks
	state specs.State
}

func hooksOf(spec *specs.Spec, id, bundle string) hooks {
	return hooks{*cmp.Or(spec.Hooks, &specs.Hooks{}), specs.State{Version: specs.Version, ID: id, Bundle: bundle, Annotations: spec.Annotations}}
}

func (h hooks) atCreation() []specs.Hook {
	return slices.Concat(h.Prestart, h.CreateRuntime) //nolint:staticcheck // Prestart is deprecated, and still used
}

// run stops at the first that fails.
func (h hooks) run(ctx context.Context, list []specs.Hook, status specs.ContainerState, pid int) error {
	h.state.Status, h.state.Pid = status, pid
	for _, hook := range list {
		state, err := json.Marshal(h.state)
		if err != nil {
			return err
		}
		limited, cancel := ctx, context.CancelFunc(func() {})
		if hook.Timeout != nil {
			limited, cancel = context.WithTimeout(ctx, time.Duration(*hook.Timeout)*time.Second)
		}
		cmd, output := exec.CommandContext(limited, hook.Path), &session.Tail{Limit: 8 << 10}
		if len(hook.Args) > 0 {
			cmd.Args = hook.Args
		}
		cmd.Env, cmd.Dir, cmd.WaitDelay = append([]string{}, hook.Env...), h.state.Bundle, time.Second
		cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(state), output, output
		err = cmd.Run()
		if cancel(); err != nil && !errors.Is(err, exec.ErrWaitDelay) {
			return fmt.Errorf("run the hook %s: %w%s", hook.Path, err, agent.Excerpt("it said", output.Bytes()))
		}
	}
	return nil
}

// stopped runs every poststop hook, whatever becomes of the others.
func (h hooks) stopped(ctx context.Context) {
	for _, hook := range h.Poststop {
		if err := h.run(context.WithoutCancel(ctx), []specs.Hook{hook}, specs.StateStopped, 0); err != nil {
			log.G(ctx).WithError(err).Warn("after a task")
		}
	}
}
