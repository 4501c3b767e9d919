// Package provision owns the client's side of a build: reading a range's recipes
// and activities, and running them, as the user, against a range that the engine
// has started for that. The engine keeps the disks, and says which are missing.
package provision

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"

	"ranges/images"
	"ranges/rangectl/api"
	"ranges/rangectl/client"
	"ranges/rangectl/plan"
)

// Build is a plan's recipes and activities, as they were when they were loaded.
type Build struct {
	plan   *plan.Plan
	guests map[string]*steps
}

type steps struct {
	recipes    []*recipe
	activities []*activity
}

// Load reads what a plan names from the folder of its definition, and gives each
// guest the digest of its share. It returns nil for a plan that needs no build.
func Load(p *plan.Plan, dir string) (*Build, error) {
	b := &Build{plan: p, guests: map[string]*steps{}}
	library := library{dir: dir, read: map[string]*definition{}}
	var errs []error
	for i := range p.Guests {
		g := &p.Guests[i]
		if !g.Provisioned() {
			continue
		}
		s, parts := &steps{}, []any{g.Defense}
		for _, step := range g.Recipes {
			r, err := library.recipe(step)
			if err != nil {
				errs = append(errs, fmt.Errorf("guest %s: recipe %s: %w", g.Name, step.Name, err))
				continue
			}
			s.recipes, parts = append(s.recipes, r), append(parts, step.Name, r.digest, r.variables)
		}
		for _, planned := range g.Activities {
			a, err := loadActivity(dir, planned)
			if err != nil {
				errs = append(errs, fmt.Errorf("guest %s: activity %s: %w", g.Name, planned.Script, err))
				continue
			}
			s.activities, parts = append(s.activities, a), append(parts, planned, a.script)
		}
		b.guests[g.Name], g.Content = s, images.Key(parts...)
	}
	if err := errors.Join(errs...); err != nil || len(b.guests) == 0 {
		return nil, err
	}
	return b, nil
}

// Run provisions whichever guests of the request's plan the engine has no disk for.
func (b *Build) Run(ctx context.Context, req *api.UpRequest, progress func(string)) error {
	if b == nil {
		return nil
	}
	// With a lease of its own, the range goes when this does, however that happens.
	c, err := client.Dial(ctx, rand.Text())
	if err != nil {
		return err
	}
	defer c.Close()
	req = proto.CloneOf(req)
	req.Provision, req.Lease, req.Labels, req.TtlMs = true, c.Lease(), nil, 0
	req.Name = b.plan.Name + "-build-" + strings.ToLower(rand.Text()[:6])
	r, err := c.Up(ctx, req, progress)
	if err != nil || r == nil {
		return err
	}
	defer c.Down(context.WithoutCancel(ctx), []string{r.GetName()}, true)
	w, err := newWorkshop(b.plan, r.GetName())
	if err != nil {
		return err
	}
	defer w.close()
	for _, role := range []plan.Role{plan.Host, plan.Router, plan.Attacker} {
		for _, name := range r.GetPending() {
			if g := b.plan.Guest(name); g.Role == role {
				if err := b.guests[name].run(ctx, c, w, g, progress); err != nil {
					return fmt.Errorf("guest %s: %w", name, err)
				}
			}
		}
	}
	_, err = client.Follow(ctx, c, api.EngineClient.Commit, &api.CommitRequest{Range: r.GetName(), Contacts: w.contacts()}, progress)
	return err
}

func (s *steps) run(ctx context.Context, c *client.Client, w *workshop, g *plan.Guest, progress func(string)) error {
	for _, r := range s.recipes {
		progress(fmt.Sprintf("%s: running the recipe %s", g.Name, r.name))
		if err := w.run(ctx, g, r); err != nil {
			return err
		}
		if now, _ := digestFolder(r.dir); now != r.digest {
			progress(fmt.Sprintf("the folder of the recipe %s changed while it ran, so the next build will run it again; a recipe should write to $TMPDIR", r.name))
		}
	}
	for i, a := range s.activities {
		progress(fmt.Sprintf("%s: installing the activity %s", g.Name, a.Script))
		if err := a.install(ctx, Guest{c, w.rangeName, g.Name}, i); err != nil {
			return fmt.Errorf("activity-not-verified: %s: %w", a.Script, err)
		}
	}
	return nil
}
