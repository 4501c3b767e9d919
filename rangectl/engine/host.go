package engine

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"strings"

	"ranges/images"
	"ranges/rangectl/api"
	"ranges/rangectl/hostprobe"
	"ranges/rangectl/settings"
	shim "ranges/shim/api"
)

// probed is a host, and the result of describeProbeInputs when it was probed.
type probed struct {
	host   *shim.Host
	inputs string
}

// accelerator decides what a caller's guests run on.
func (e *Engine) accelerator(uid uint32, asked string) (string, error) {
	config, err := settings.LoadConfig()
	if err != nil {
		return "", err
	}
	own := strings.ToLower(cmp.Or(e.Accelerator, config.Accelerator, shim.KVM))
	asked = strings.ToLower(cmp.Or(asked, own))
	// Emulation puts the whole machine at risk, which is for root to accept.
	if uid != 0 && asked != own && asked != shim.KVM {
		return "", api.Refusef(`%s is %q, but this engine uses %s; root can change that with "rangectl setup --accel %s"`,
			shim.AcceleratorVariable, asked, own, shim.TCG)
	}
	return asked, nil
}

// host returns what guests are run with, having the shim prepare and prove it if need be.
func (e *Engine) host(ctx context.Context, cache images.Cache, uid uint32, asked string) (*shim.Host, error) {
	accelerator, err := e.accelerator(uid, asked)
	if err != nil {
		return nil, err
	}
	known := func() *shim.Host {
		value, _ := e.hosts.Load(accelerator)
		p, ok := value.(probed)
		if ok && p.inputs == describeProbeInputs(cache) && images.Use(filepath.Dir(p.host.GetRoot())) && images.Use(filepath.Dir(p.host.GetModules())) {
			return p.host
		}
		return nil
	}
	if host := known(); host != nil {
		return host, nil
	}
	select {
	case e.probing <- struct{}{}:
		defer func() { <-e.probing }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if host := known(); host != nil {
		return host, nil
	}
	p := probed{inputs: describeProbeInputs(cache)}
	if p.host, err = hostprobe.Run(ctx, cache, accelerator); err != nil {
		return nil, err
	}
	e.hosts.Store(accelerator, p)
	return p.host, nil
}

// describeProbeInputs changes when the shim, the agent, QEMU or the guest kernel is replaced under a running engine.
func describeProbeInputs(cache images.Cache) string {
	var state strings.Builder
	state.WriteString(cache.SelectedKernelKey())
	shimPath, _ := images.Sibling(shim.Program)
	agentPath, _ := images.Sibling("range-agent")
	qemuPath, _ := images.QEMU.Path()
	for _, path := range []string{shimPath, agentPath, qemuPath} {
		if info, err := os.Stat(path); err == nil {
			state.WriteString(info.ModTime().String())
		}
	}
	return state.String()
}
