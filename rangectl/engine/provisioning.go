package engine

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"ranges/images"
	"ranges/rangectl/api"
	"ranges/rangectl/plan"
	shim "ranges/shim/api"
)

// provisioning is what the engine knows of a range that a client is running recipes in.
// Only the disks come out of it, so nothing of its way out reaches a sample.
type provisioning struct {
	// wanted is the range as it was defined.
	wanted  blueprint
	pending []string
	unlock  func()
}

// end lets the next build of the same range begin.
func (p *provisioning) end() {
	if p != nil {
		p.unlock()
	}
}

// beginProvisioning waits for any other build of the range, and turns the blueprint
// into that of a range to run recipes in. It returns nil if there are none left to run.
func (e *Engine) beginProvisioning(ctx context.Context, b *blueprint, uplink string) (*provisioning, error) {
	if len(b.findProvisioned()) == 0 {
		return nil, nil
	}
	dir := filepath.Join(b.cache.Dir, images.Provisioned)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	waiting := time.AfterFunc(time.Second, func() { b.cache.Say("waiting for another build of %s", b.plan.Name) })
	unlock, err := images.Lock(ctx, filepath.Join(dir, images.Key(b.owner, b.plan.Name)+".build"))
	if waiting.Stop(); err != nil {
		return nil, err
	}
	p := &provisioning{pending: b.findProvisioned(), unlock: sync.OnceFunc(unlock)}
	if p.wanted = *b; len(p.pending) > 0 {
		b.cache.Trim(e.templateBytes)
		b.cache.Say("booting %s, to provision %s", b.plan.Name, strings.Join(p.pending, ", "))
		if err = e.openUp(b, p.pending, uplink); err == nil {
			return p, nil
		}
	}
	unlock()
	return nil, err
}

func (c *caller) Commit(ctx context.Context, req *api.CommitRequest, stream api.Engine_CommitServer) error {
	return c.report(stream, func(progress func(string)) (*api.Event, error) {
		in, err := c.e.find(c.uid, req.GetRange())
		if err != nil {
			return nil, err
		}
		if in.provisioning == nil || in.state() != api.Running {
			return nil, api.Refusef("the range %s is not being provisioned; if the engine has restarted, build again", in.Name)
		}
		progress("saving the provisioned disks")
		return nil, errors.Join(in.commit(ctx, req.GetContacts()), c.e.remove(ctx, in))
	})
}

func (in *instance) commit(ctx context.Context, contacts []*api.Contact) error {
	b := &in.provisioning.wanted
	together, err := in.acquaintances(ctx, b)
	if err != nil {
		return err
	}
	for _, contact := range contacts {
		if b.plan.Guest(contact.GetFrom()) != nil && b.plan.Guest(contact.GetTo()) != nil {
			together.join(contact.GetFrom(), contact.GetTo())
		}
	}
	changed := map[string][]string{}
	for _, name := range in.provisioning.pending {
		changed[together.of(name)] = nil
	}
	var guests []plan.Guest
	for _, g := range b.plan.Guests {
		if members, ok := changed[together.of(g.Name)]; ok && g.Opaque == nil {
			changed[together.of(g.Name)], guests = append(members, g.Name), append(guests, g)
		}
	}
	// Beside the entries that it is to be moved into. Trimming the cache removes one that a crash has left.
	dir, err := os.MkdirTemp(filepath.Join(b.cache.Dir, images.Provisioned), "saving")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	_, err = in.save(ctx, dir, guests, &shim.SaveRequest{Freeze: true})
	for _, circle := range changed {
		if err == nil {
			err = b.keepCircle(ctx, dir, circle)
		}
	}
	return err
}

// acquaintances joins guests that were in a circle before, and those that have exchanged
// packets. A neighbour stays in a guest's ARP table, and a router's shows who lay beyond it.
func (in *instance) acquaintances(ctx context.Context, b *blueprint) (circles, error) {
	together, first, owners := circles{}, map[string]string{}, map[string]string{}
	for _, g := range b.plan.Guests {
		if dir := b.disks[g.Name]; dir != "" {
			first[filepath.Dir(dir)] = cmp.Or(first[filepath.Dir(dir)], g.Name)
			together.join(g.Name, first[filepath.Dir(dir)])
		}
		for _, nic := range g.Interfaces {
			owners[nic.MAC] = g.Name
		}
	}
	var mu sync.Mutex
	return together, eachGuest(b.plan, func(_ int, g *plan.Guest) error {
		if g.Opaque != nil {
			return nil
		}
		table, err := in.networkTable(ctx, g.Name, "arp")
		mu.Lock()
		defer mu.Unlock()
		for field := range strings.FieldsSeq(table) {
			if other := owners[field]; other != "" {
				together.join(g.Name, other)
			}
		}
		return err
	})
}
