package compose

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/types"

	"ranges/images"
)

// Image is where a service's image comes from.
type Image struct {
	Service, Name string
	// Build is nil for one that is pulled, or Local.
	Build *Build
	// Unnamed means that the file gives what it builds no name, so that Name is made up.
	Unnamed bool
	// Local is never pulled, and Always is pulled even if it is there.
	Local, Always bool
}

// Build has the fields of dockerfile.Build, which this package lies beneath.
type Build struct {
	Context, Dockerfile, Inline, Target, Network string
	Args, Labels, AdditionalContexts             map[string]string
	NoCache, Pull                                bool
	Tag                                          string
}

// image returns the name of a service's image.
func (c *compiler) image(s *types.ServiceConfig) string {
	local := truthy(s.Extensions["x-local"]) || s.PullPolicy == types.PullPolicyNever
	image := Image{Service: s.Name, Name: s.Image, Local: local, Always: s.PullPolicy == types.PullPolicyAlways && !local}
	if b := s.Build; b != nil {
		c.only(pathOf(s, "build"), b, "context dockerfile dockerfile_inline args target network labels additional_contexts no_cache pull platforms "+
			"cache_from cache_to tags provenance sbom")
		c.refuse(!filepath.IsAbs(b.Context), pathOf(s, "build.context"), "a context that is not a local folder")
		c.refuse(len(b.Platforms) > 0 && !slices.Contains(b.Platforms, "linux/amd64"), pathOf(s, "build.platforms"), "platforms other than linux/amd64")
		// With "host" an author asks for the internet, which a build has anyway.
		c.refuse(!slices.Contains([]string{"", "default", "none", "host"}, b.Network), pathOf(s, "build.network"), "the build network "+b.Network)
		image.Build = &Build{
			Context: b.Context, Dockerfile: b.Dockerfile, Inline: b.DockerfileInline, Target: b.Target, Args: map[string]string{},
			Labels: b.Labels, AdditionalContexts: b.AdditionalContexts, NoCache: b.NoCache, Pull: b.Pull,
		}
		if b.Network == "none" {
			image.Build.Network = b.Network
		}
		for name, value := range b.Args {
			if value != nil {
				image.Build.Args[name] = *value
			}
		}
		for _, name := range slices.Sorted(maps.Keys(b.AdditionalContexts)) {
			c.refuse(strings.HasPrefix(b.AdditionalContexts[name], types.ServicePrefix), pathOf(s, "build.additional_contexts"), "another service as a context")
		}
		image.Unnamed = s.Image == ""
		image.Name = cmp.Or(s.Image, c.tag(s.Name, image.Build))
		image.Build.Tag = image.Name
	}
	c.Images = append(c.Images, image)
	return image.Name
}

// tag names something that is made for the project. It is the same for the same recipe, whatever the files hold by then.
func (c *compiler) tag(name string, recipe any) string {
	return "compose.local/" + strings.TrimRight(fit(c.Plan.Name+"-"+name, 80, "-"), "-") + ":" + images.Key(recipe)[:12]
}
