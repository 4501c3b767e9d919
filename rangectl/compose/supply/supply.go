// Package supply owns getting the engine what a compose project's plan refers to: its images, and the content of its bind mounts.
package supply

import (
	"context"
	"errors"
	"fmt"
	"slices"

	agent "ranges/agent/api"
	"ranges/rangectl/api"
	"ranges/rangectl/client"
	"ranges/rangectl/compose"
	"ranges/rangectl/dockerfile"
	"ranges/rangectl/plan"
)

// Supplier supplies one engine. It is not for concurrent use.
type Supplier struct {
	Client *client.Client
	// Prebuilt only makes sure that images which would be built are there.
	Prebuilt bool

	done map[string]bool
}

// Supply builds, copies and checks whatever it has not before. Images that are merely missing are left for Up to pull.
func (s *Supplier) Supply(ctx context.Context, p *compose.Project, progress func(string)) error {
	var refused []error
	for _, refusal := range p.Plan.Refusals {
		refused = append(refused, errors.New(refusal.String()))
	}
	if len(refused) > 0 {
		return api.Refusef("%v", errors.Join(refused...))
	}
	// One service may run what another builds.
	for _, built := range []bool{true, false} {
		for _, image := range p.Images {
			// The user may have put another in its place.
			if (image.Build != nil) != built || !slices.ContainsFunc(p.Plan.Guests, func(g plan.Guest) bool { return g.Image == image.Name }) {
				continue
			}
			if err := s.once(image.Name, func() error { return s.image(ctx, image, progress) }); err != nil {
				return fmt.Errorf("service %s: %w", image.Service, err)
			}
		}
	}
	for _, c := range p.Copies {
		if err := s.once(c.Image, func() error { return send(ctx, s.Client, c) }); err != nil {
			return err
		}
	}
	return nil
}

func (s *Supplier) once(name string, f func() error) error {
	if s.done == nil {
		s.done = map[string]bool{}
	}
	if s.done[name] {
		return nil
	}
	err := f()
	s.done[name] = err == nil
	return err
}

func (s *Supplier) image(ctx context.Context, image compose.Image, progress func(string)) error {
	why := "it is marked as local"
	switch {
	case image.Build != nil && !s.Prebuilt:
		return dockerfile.Build(*image.Build).Run(ctx, s.Client, progress)
	case image.Unnamed:
		return api.Refusef("images are to be prebuilt, but it has no image key to find its own by")
	case image.Build != nil:
		why = "images are to be prebuilt"
	case image.Always:
		return s.Client.RefreshImage(ctx, image.Name, progress)
	case !image.Local:
		return nil
	}
	_, err := s.Client.InspectImage(ctx, image.Name)
	if client.IsMissingImage(err) {
		return api.Refusef("there is no image %s, and %s. Bring it from Docker with: docker save %[1]s | rangectl images import - %[1]s", agent.Printable(image.Name), why)
	}
	return err
}
