package store

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	ctrimages "github.com/containerd/containerd/v2/core/images"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"ranges/images"
)

// definitionLabel holds the key of the definition that a catalog image was built from.
const definitionLabel = "rangectl/definition"

// catalogImage returns the image of a definition, building and importing it if containerd lacks it.
func (s *Store) catalogImage(ctx context.Context, cache images.Cache, d *images.Definition) (ctrimages.Image, error) {
	current := func() (ctrimages.Image, bool) {
		image, err := s.Client.ImageService().Get(ctx, d.Name)
		return image, err == nil && image.Labels[definitionLabel] == d.Key()
	}
	if image, ok := current(); ok {
		return image, nil
	}
	unlock, err := images.Lock(ctx, filepath.Join(s.Dir, "image-"+d.Name+".lock"))
	if err != nil {
		return ctrimages.Image{}, err
	}
	defer unlock()
	if image, ok := current(); ok {
		return image, nil
	}
	layer, err := cache.Build(ctx, d)
	if err != nil {
		return ctrimages.Image{}, err
	}
	cache.Say("importing the image %s", d.Name)
	archive, err := os.Open(layer.Path)
	if err != nil {
		return ctrimages.Image{}, err
	}
	defer archive.Close()
	whole, err := sectionOf(archive)
	if err != nil {
		return ctrimages.Image{}, err
	}
	made := blobs{layer.Digest: whole}
	blob := ocispec.Descriptor{MediaType: ocispec.MediaTypeImageLayer, Digest: layer.Digest, Size: whole.Size()}
	record := ctrimages.Image{
		Name: d.Name, Labels: map[string]string{definitionLabel: d.Key()},
		Target: made.addImage(blob, layer.Digest, ocispec.ImageConfig{Cmd: d.Command}),
	}
	ctx, release, err := s.lease(ctx)
	if err != nil {
		return record, err
	}
	defer release()
	p, err := readParts(ctx, made, record.Target)
	if err == nil {
		err = s.save(ctx, made, p, nil)
	}
	if err != nil {
		return record, fmt.Errorf("import the image %s: %w", d.Name, err)
	}
	return s.put(ctx, record)
}
