package engine

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"ranges/images"
	"ranges/rangectl/api"
	"ranges/rangectl/engine/mirror"
	"ranges/rangectl/plan"
	shim "ranges/shim/api"
)

// Provisioned disks are cached by circle: guests that had to do with each other
// while recipes ran are kept, and built again, together. Most circles are of one.

// guestKey covers all that a guest's own provisioning depends on. Recipes are
// their user's word, so no other user gets what they made.
func (b *blueprint) guestKey(g *plan.Guest) string {
	return images.Key(b.owner, b.plan.Name, g.Name, g.Hostname, g.DiskGB, g.Interfaces, g.Content, b.images[g.Image].Digest,
		g.Name == b.plan.Foothold, draw(b.plan.Draws, usual))
}

// circleKey is empty if one of the guests is no longer in the plan.
func (b *blueprint) circleKey(names []string) string {
	var keys []string
	for _, name := range slices.Sorted(slices.Values(names)) {
		g := b.plan.Guest(name)
		if g == nil {
			return ""
		}
		keys = append(keys, b.guestKey(g))
	}
	return images.Key(keys)
}

// hintPath is a file that lists the circle that a guest was last in. It only says where to look.
func (b *blueprint) hintPath(g *plan.Guest) string {
	return filepath.Join(b.cache.Dir, images.Provisioned, b.guestKey(g)+".circle")
}

// findProvisioned fills in the disks that the cache has, and returns the guests that still need one.
func (b *blueprint) findProvisioned() (pending []string) {
	b.disks = map[string]string{}
	for i := range b.plan.Guests {
		g := &b.plan.Guests[i]
		if !g.Provisioned() || b.disks[g.Name] != "" {
			continue
		}
		hint, _ := os.ReadFile(b.hintPath(g))
		circle := strings.Fields(string(hint))
		key := b.circleKey(circle)
		dir := filepath.Join(b.cache.Dir, images.Provisioned, key)
		if key == "" || !slices.Contains(circle, g.Name) || slices.ContainsFunc(circle, func(name string) bool { return b.disks[name] != "" }) || !images.Use(dir) {
			pending = append(pending, g.Name)
			continue
		}
		for _, name := range circle {
			b.disks[name] = filepath.Join(dir, name)
		}
	}
	return slices.DeleteFunc(pending, func(name string) bool { return b.disks[name] != "" })
}

func (b *blueprint) requireProvisioned() error {
	if pending := b.findProvisioned(); len(pending) > 0 {
		return api.Refusef("the recipes of %s have not been run, or what they made has left the cache; run: rangectl build", strings.Join(pending, ", "))
	}
	return nil
}

// diskIdentity changes whenever a guest is provisioned anew.
func (b *blueprint) diskIdentity(g *plan.Guest) any {
	dir := b.disks[g.Name]
	if dir == "" {
		return nil
	}
	entry := filepath.Dir(dir)
	return []any{filepath.Base(entry), images.ReadPublicationTime(entry, filepath.Join(g.Name, shim.DiskFile))}
}

// keepCircle publishes the disks of some guests, which have been saved in a folder.
func (b *blueprint) keepCircle(ctx context.Context, saved string, circle []string) error {
	key := b.circleKey(circle)
	images.Discard(filepath.Join(b.cache.Dir, images.Provisioned, key))
	return b.getCircle(ctx, circle, func(dir string) (err error) {
		var tags []string
		for _, name := range circle {
			err, tags = errors.Join(err, os.Rename(filepath.Join(saved, name), filepath.Join(dir, name))), append(tags, b.circleTag(name))
		}
		if err != nil {
			return err
		}
		return b.mirror.Push(ctx, dir, key, tags...)
	})
}

func (b *blueprint) getCircle(ctx context.Context, circle []string, build func(dir string) error) error {
	_, err := b.cache.Get(ctx, images.Provisioned, b.circleKey(circle), build)
	for _, name := range circle {
		if err == nil {
			err = os.WriteFile(b.hintPath(b.plan.Guest(name)), []byte(strings.Join(circle, "\n")), 0o600)
		}
	}
	return err
}

// circleTag is to the mirror what a hint is to the cache.
func (b *blueprint) circleTag(guest string) string {
	return mirror.Tag(images.Provisioned, b.guestKey(b.plan.Guest(guest)))
}

// fetchProvisioned brings the cache the disks that it lacks and the mirror has.
func (b *blueprint) fetchProvisioned(ctx context.Context) error {
	if b.mirror == "" || b.snapshot != nil {
		return nil
	}
	for _, name := range b.findProvisioned() {
		found, err := b.mirror.Find(ctx, b.circleTag(name))
		if found != nil && found.Key != "" && found.Key == b.circleKey(found.Folders()) {
			err = b.getCircle(ctx, found.Folders(), func(dir string) error {
				b.cache.Say("fetching the provisioned disk of %s to this node", name)
				return found.Unpack(ctx, dir)
			})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// forgetProvisioned makes the next build run a guest's recipes again.
func (b *blueprint) forgetProvisioned(ctx context.Context, guest string) error {
	images.Discard(filepath.Dir(b.disks[guest]))
	return b.mirror.Withdraw(ctx, b.circleTag(guest))
}

// circles are sets of guests, each known by one of its members.
type circles map[string]string

func (c circles) of(name string) string {
	for c[name] != "" {
		name = c[name]
	}
	return name
}

func (c circles) join(one, other string) {
	if one, other = c.of(one), c.of(other); one != other {
		c[one] = other
	}
}
