package dockerfile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"ranges/images"
	"ranges/rangectl/api"
	"ranges/rangectl/client"

	"github.com/distribution/reference"
	"github.com/moby/buildkit/solver/pb"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// basesStore is the name under which the builder asks for bases.
const basesStore = "bases"

// base is one of the engine's images, with a copy in the cache.
type base struct {
	*image
	dir string
}

// bases are the images that a build starts from or copies from.
type bases struct {
	*job
	pull bool

	mu sync.Mutex
	// byRef has them by the references that the steps give.
	byRef map[string]base
}

// resolve finds an image as a guest's would be found, and returns a reference to just that one.
func (b *bases) resolve(ctx context.Context, ref string) (string, *image, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	named, err := reference.ParseNormalizedNamed(ref)
	if err != nil {
		return "", nil, err
	}
	found, err := b.copyOf(ctx, images.ShortName(ref), b.pull)
	if err != nil {
		return "", nil, err
	}
	pinned := named.Name() + "@" + found.descriptor.Digest.String()
	b.byRef[pinned] = found
	return pinned, found.image, nil
}

// find returns the digest of one of the engine's images, having it built or pulled if need be.
func (j *job) find(ctx context.Context, name string, refresh bool) (_ digest.Digest, err error) {
	switch {
	case images.Lookup(name) != nil:
		_, err = client.Follow(ctx, j.client, api.EngineClient.BuildImage, &api.Name{Name: name}, j.progress)
	case refresh:
		err = j.client.RefreshImage(ctx, name, j.progress)
	default:
		err = j.client.PullImage(ctx, name, j.progress)
	}
	if err != nil {
		return "", err
	}
	info, err := j.client.InspectImage(ctx, name)
	if err != nil {
		return "", err
	}
	if info.Disk {
		return "", errors.New("it is a whole disk, which a Dockerfile cannot build on")
	}
	return info.Digest, nil
}

// usedBy returns the bases that a build needs the files of.
func (b *bases) usedBy(steps graph) (used []base, _ error) {
	for ref := range steps.sources(imageScheme) {
		found, ok := b.byRef[ref]
		if !ok {
			return nil, fmt.Errorf("the image %s was never looked up", ref)
		}
		used = append(used, found)
	}
	return used, nil
}

// standIn takes the place of the base that the builder has as its own image, and
// so need not be sent, unpacked or hashed. It has as many layers, all of them empty.
type standIn struct {
	*image
	original *image
}

func (l layout) standIn(ctx context.Context, original *image) (*standIn, error) {
	var layers []ocispec.Descriptor
	var diffIDs []digest.Digest
	for i := range original.layers {
		// What follows the end of an archive is ignored, except by its digest.
		layer, err := l.put(ctx, ocispec.MediaTypeImageLayer, fmt.Append(make([]byte, 1024), original.diffIDs(), i))
		if err != nil {
			return nil, err
		}
		layers, diffIDs = append(layers, layer), append(diffIDs, layer.Digest)
	}
	made, err := l.write(ctx, original.config, layers, diffIDs)
	return &standIn{made, original}, err
}

// serve has the builder ask the client for every base, and for the stand-in, if any, in place of its real one.
func (b *bases) serve(steps graph, s *standIn) graph {
	return steps.withSources(func(source *pb.SourceOp) {
		ref, ok := strings.CutPrefix(source.GetIdentifier(), imageScheme)
		if !ok {
			return
		}
		if name, sum, _ := strings.Cut(ref, "@"); s != nil && sum == s.original.descriptor.Digest.String() {
			ref = name + "@" + s.descriptor.Digest.String()
		}
		source.Identifier, source.Attrs = layoutScheme+ref, map[string]string{pb.AttrOCILayoutStoreID: basesStore}
	})
}

// restore returns a built image with the real layers in place of the stand-in's.
func (l layout) restore(ctx context.Context, built *image, s *standIn) (*image, error) {
	layers, diffIDs := slices.Clone(built.layers), built.diffIDs()
	if len(layers) != len(diffIDs) {
		return nil, fmt.Errorf("the builder returned an image with %d layers and %d digests for them", len(layers), len(diffIDs))
	}
	if s != nil && len(diffIDs) >= len(s.layers) && slices.Equal(diffIDs[:len(s.layers)], s.diffIDs()) {
		copy(layers, s.original.layers)
		copy(diffIDs, s.original.diffIDs())
	}
	return l.write(ctx, built.config, layers, diffIDs)
}
