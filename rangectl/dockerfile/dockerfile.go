// Package dockerfile owns the way from a Dockerfile to a tagged image.
//
// All of it runs as the user. BuildKit's frontend turns the Dockerfile into
// steps here; if the cache lacks their result, BuildKit's solver runs them in a
// builder, which is an ordinary range. The engine sees only images and that range.
package dockerfile

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"

	buildkit "github.com/moby/buildkit/client"
	"github.com/moby/buildkit/exporter/containerimage/exptypes"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	agent "ranges/agent/api"
	"ranges/images"
	"ranges/rangectl/api"
	"ranges/rangectl/client"
	"ranges/rangectl/plan"
)

// Build is one image to make, in the terms of Compose's build key.
type Build struct {
	// Context is the folder that COPY reads.
	Context string
	// Dockerfile is a path, absolute or relative to Context. Empty means "Dockerfile".
	Dockerfile string
	// Inline, if not empty, is the Dockerfile's text.
	Inline string
	// Target is the stage to build. Empty means the last.
	Target string
	// Network is "none" to keep RUN steps offline.
	Network string

	Args, Labels, AdditionalContexts map[string]string
	// NoCache runs every step anew, and Pull fetches bases anew.
	NoCache, Pull bool
	// Tag is the name that the image gets.
	Tag string
}

// job is what all parts of a build work with.
type job struct {
	client   *client.Client
	cache    images.Cache
	progress func(string)
}

// Run builds the image, unless it is cached, and tags it for the caller.
func (b Build) Run(ctx context.Context, c *client.Client, progress func(string)) (err error) {
	if !plan.ImageName.Allows(b.Tag) {
		return api.Refusef("%q cannot name an image", b.Tag)
	}
	j := &job{client: c, progress: progress}
	if j.cache, err = images.DefaultCache(); err != nil {
		return err
	}
	if b.Context, err = filepath.Abs(b.Context); err != nil {
		return err
	}
	if err := j.run(ctx, b); err != nil {
		return cmp.Or(context.Cause(ctx), api.Refusef("build %s: %s", b.title(), agent.Message(err)))
	}
	return nil
}

func (b Build) title() string {
	if b.Inline != "" {
		return "the inline Dockerfile of " + b.Tag
	}
	return b.path()
}

func (j *job) run(ctx context.Context, b Build) error {
	bases := &bases{job: j, pull: b.Pull, byRef: map[string]base{}}
	r, err := b.translate(ctx, bases)
	if err != nil {
		return err
	}
	if b.NoCache {
		images.Discard(j.entry(r.key()))
	}
	if j.cache.Building(r.key()) {
		j.progress("waiting for another build of " + b.title())
	}
	dir, made, err := j.get(ctx, r.key(), func(l layout, made *record) error {
		j.cache.TrimBuilds(maxCache)
		j.progress("building " + b.title())
		made.Traits = r.traits()
		s := &solve{recipe: *r, layout: l}
		if !b.NoCache {
			s.earlier = j.borrowSimilar(l, made.Traits)
		}
		return j.build(ctx, s, bases, made)
	})
	if err != nil {
		return err
	}
	return j.tag(ctx, dir, made, b.Tag)
}

// build makes the image in the layout, and notes it in the record.
func (j *job) build(ctx context.Context, s *solve, bases *bases, made *record) error {
	used, err := bases.usedBy(s.steps)
	if err != nil {
		return err
	}
	largest := &image{}
	for _, base := range used {
		if err := s.layout.borrow(base.dir); err != nil {
			return err
		}
		if base.size() > largest.size() {
			largest = base.image
		}
	}
	var built *image
	if s.steps.changeFiles() {
		built, err = j.buildOn(ctx, largest, s, bases, made)
	} else {
		built, err = s.layout.write(ctx, s.metadata[exptypes.ExporterImageConfigKey], largest.layers, largest.diffIDs())
	}
	if err == nil {
		made.Image = &built.descriptor
	}
	return err
}

// buildOn runs the steps in a builder that has one of their bases, or an empty image, as its own.
func (j *job) buildOn(ctx context.Context, largest *image, s *solve, bases *bases, made *record) (_ *image, err error) {
	var substitute *standIn
	var args []string
	if len(largest.layers) > 0 {
		if substitute, err = s.layout.standIn(ctx, largest); err != nil {
			return nil, err
		}
		args = []string{substitute.layers[0].Digest.String()}
	}
	guestImage, err := j.builderImage(ctx, s.layout, largest)
	if err != nil {
		return nil, err
	}
	online := s.steps.online()
	s.steps = bases.serve(s.steps, substitute)
	var exported ocispec.Descriptor
	if err := j.withBuilder(ctx, guestImage, online, args, func(ctx context.Context, daemon *buildkit.Client) (err error) {
		exported, err = s.run(ctx, daemon, j.progress, made)
		return err
	}); err != nil {
		return nil, err
	}
	built, err := s.layout.read(ctx, exported)
	if err != nil {
		return nil, fmt.Errorf("read the image that was built: %w", err)
	}
	return s.layout.restore(ctx, built, substitute)
}

// tag gives the engine an image from the cache, unless the name already stands for it.
func (j *job) tag(ctx context.Context, dir string, made *record, name string) error {
	if current, err := j.client.InspectImage(ctx, name); err == nil && current.Digest == made.Image.Digest {
		return nil
	}
	l, err := openLayout(dir)
	if err != nil {
		return err
	}
	return l.send(ctx, j.client, *made.Image, name, j.progress)
}

// Machine makes sure of the ready-made machine's image, and returns its name.
func Machine(ctx context.Context, c *client.Client, progress func(string)) (image string, err error) {
	_, err = client.Follow(ctx, c, api.EngineClient.BuildImage, &api.Name{Name: images.Machine}, progress)
	return images.Machine, err
}
