package engine

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"time"

	"ranges/images"
	"ranges/rangectl/api"
	"ranges/rangectl/engine/mirror"
	"ranges/rangectl/engine/network"
	"ranges/rangectl/engine/snapshot"
	"ranges/rangectl/engine/store"
	"ranges/rangectl/plan"
	"ranges/rangectl/settings"
	shim "ranges/shim/api"
)

// defaultReadyTimeout is how long guests have to start their services.
const defaultReadyTimeout = 180 * time.Second

// blueprint is a plan with everything that it refers to at hand.
type blueprint struct {
	plan         *plan.Plan
	host         *shim.Host
	uplink       *network.Uplink
	library      library
	mirror       mirror.Mirror
	images       map[string]*store.Image
	cache        images.Cache
	readyTimeout time.Duration
	owner        uint32
	trace        *trace
	// snapshot, if not nil, is where the plan and the images are from.
	snapshot *snapshot.Snapshot
	// disks are the saved guests that some guests boot with the disks of.
	disks map[string]string
}

// review checks a request, cheapest first. The blueprint then has its plan, and the names of its images.
func (e *Engine) review(ctx context.Context, uid uint32, req *api.UpRequest, progress func(string)) (*blueprint, error) {
	b := &blueprint{
		plan: &plan.Plan{}, library: e.store, mirror: e.Mirror, images: map[string]*store.Image{},
		cache: e.cache(progress), owner: uid, trace: &trace{last: time.Now()},
	}
	if err := e.readPlan(ctx, b, req); err != nil {
		return nil, err
	}
	// Guests that boot together share the CPUs.
	crowd := 1 + (len(b.plan.Guests)-1)/(4*runtime.NumCPU())
	b.readyTimeout = cmp.Or(time.Duration(req.GetReadyTimeoutMs())*time.Millisecond, time.Duration(crowd)*defaultReadyTimeout)
	// The later checks assume a valid plan.
	if err := realisable(b.plan); err != nil {
		return nil, api.Refusef("%v", err)
	}
	if err := e.Fence.Admits(b.plan); err != nil {
		return nil, api.Refusef("%v", err)
	}
	if err := e.queue.Fits(sizeOf(b.plan)); err != nil {
		return nil, api.Refusef("%v", err)
	}
	var err error
	if b.uplink, err = e.uplink(uid, req.GetUplink(), b.plan); err != nil {
		return nil, api.Refusef("%v", err)
	}
	if name := req.GetName(); name != "" && !plan.Name.Allows(name) {
		return nil, api.Refusef("%q cannot name a range: use %s", name, plan.Name.Rule)
	}
	for _, g := range b.plan.Guests {
		for _, name := range g.Images() {
			if _, checked := b.images[name]; !checked {
				if err := b.library.Check(ctx, uid, name); err != nil {
					return nil, fmt.Errorf("guest %s: %w", g.Name, err)
				}
				b.images[name] = nil
			}
		}
	}
	return b, nil
}

func (e *Engine) readPlan(ctx context.Context, b *blueprint, req *api.UpRequest) error {
	if len(req.GetCargo()) > 0 {
		if err := e.unload(ctx, b, req); err != nil || b.snapshot != nil {
			return err
		}
	}
	if name := req.GetSnapshot(); name != "" {
		s, err := e.snapshots.Open(b.owner, name)
		if err == nil {
			b.useSnapshot(s)
		}
		return err
	}
	if err := json.Unmarshal(req.GetPlan(), b.plan); err != nil {
		return api.Refusef("read the plan: %v", err)
	}
	return nil
}

// draft reviews a request, and then gets what it needs. Nothing of the range is made yet.
func (e *Engine) draft(request context.Context, uid uint32, req *api.UpRequest, progress func(string)) (*blueprint, error) {
	ctx, cancel := context.WithTimeout(request, 2*time.Hour)
	defer cancel()
	b, err := e.review(ctx, uid, req, progress)
	if err != nil {
		return nil, err
	}
	if b.host, err = e.host(ctx, b.cache, uid, req.GetAccelerator()); err != nil {
		return nil, err
	}
	if b.snapshot != nil {
		return b, nil
	}
	for name := range b.images {
		if b.images[name], err = b.library.Resolve(ctx, b.cache, uid, name); err != nil {
			return nil, err
		}
		e.store.Hold(request, b.images[name].Digest)
		// A container ends with its command, as it does under Docker.
		if !slices.ContainsFunc(b.plan.Guests, func(g plan.Guest) bool { return g.Image == name && g.Container != nil }) {
			b.images[name].Config = store.AsMachine(b.images[name].Config)
		}
	}
	return b, b.checkAppliances()
}

// realisable refuses a plan that is malformed or asks for what cannot be done.
func realisable(p *plan.Plan) error {
	var errs []error
	for _, refusal := range p.Refusals {
		errs = append(errs, errors.New(refusal.String()))
	}
	for _, g := range p.Guests {
		if len(g.Interfaces) > shim.MaxNICs || g.CPUs > shim.MaxCPUs {
			errs = append(errs, fmt.Errorf("guest %q: a guest can have at most %d interfaces and %d CPUs", g.Name, shim.MaxNICs, shim.MaxCPUs))
		}
		if spelt := aclSize(g.ACL); spelt > maxRouterRules {
			errs = append(errs, fmt.Errorf("guest %q: its ACL comes to %d rules, one for each source, destination and service; the limit is %d", g.Name, spelt, maxRouterRules))
		}
	}
	if err := cmp.Or(errors.Join(errs...), p.Check()); err != nil {
		return err
	}
	return network.Realisable(p)
}

// uplink returns the way out for a plan, or nil if it needs none.
func (e *Engine) uplink(uid uint32, asked string, p *plan.Plan) (*network.Uplink, error) {
	i := slices.IndexFunc(p.Segments, func(s plan.Segment) bool { return s.Mode != plan.Isolated })
	if i < 0 {
		return nil, nil
	}
	config, err := settings.LoadConfig()
	if err != nil {
		return nil, err
	}
	name := cmp.Or(e.Uplink, config.Uplink)
	if uid == 0 {
		name = cmp.Or(asked, name)
	}
	if name == "" || (asked != "" && asked != name) {
		return nil, fmt.Errorf(`the network %s is %s, and the engine has not been given that way out. Root can allow the built-in NAT with %s=%s, or keep it with "rangectl setup --uplink %[4]s"`,
			p.Segments[i].Name, p.Segments[i].Mode, settings.UplinkVariable, network.BuiltIn)
	}
	return network.FindUplink(name, p, uid == 0)
}
