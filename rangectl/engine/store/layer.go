package store

import (
	"context"
	"encoding/json"
	"fmt"
	"io"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"ranges/images"
	"ranges/rangectl/api"
	"ranges/rangectl/plan"
)

// Health returns an image's health check, which Docker adds to an OCI configuration.
func (s *Store) Health(ctx context.Context, uid uint32, name string) (plan.Health, error) {
	var image struct {
		Config struct{ Healthcheck plan.Health }
	}
	_, p, err := s.read(ctx, images.Cache{}, uid, name)
	if err != nil {
		return plan.Health{}, err
	}
	encoded, err := content.ReadBlob(ctx, s.Client.ContentStore(), p.manifest.Config)
	if err == nil {
		err = json.Unmarshal(encoded, &image)
	}
	if err != nil {
		return plan.Health{}, fmt.Errorf("read the image %s: %w", name, err)
	}
	return image.Config.Healthcheck, nil
}

// Layer returns the digest of an image that is one plain archive, and holds the image while ctx lasts.
func (s *Store) Layer(ctx context.Context, uid uint32, name string) (digest.Digest, error) {
	record, p, err := s.read(ctx, images.Cache{}, uid, name)
	if _, missing := api.Missing(err); missing {
		// As a plain refusal, since no registry should be asked for it.
		return "", api.Refusef("%s, the copy of a bind mount, has been removed; start again to copy it anew", name)
	} else if err != nil {
		return "", err
	}
	s.Hold(ctx, record.Target.Digest)
	if layers := p.manifest.Layers; len(layers) != 1 || layers[0].MediaType != ocispec.MediaTypeImageLayer {
		return "", api.Refusef("the image %s is not the content of a volume", name)
	}
	return p.manifest.Layers[0].Digest, nil
}

// OpenLayer opens an archive that Layer has named.
func (s *Store) OpenLayer(ctx context.Context, _ images.Cache, layer digest.Digest) (io.ReadCloser, error) {
	blob, err := s.Client.ContentStore().ReaderAt(ctx, ocispec.Descriptor{Digest: layer})
	if err != nil {
		return nil, err
	}
	return struct {
		io.Reader
		io.Closer
	}{content.NewReader(blob), blob}, nil
}
