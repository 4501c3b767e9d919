package dockerfile

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/containerd/containerd/v2/core/content"
	ctrimages "github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/core/images/archive"
	"github.com/containerd/containerd/v2/plugins/content/local"
	"github.com/containerd/platforms"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"ranges/rangectl/client"
)

var (
	platform = ocispec.Platform{OS: "linux", Architecture: "amd64"}
	amd64    = platforms.Only(platform)
)

// layout is a folder of blobs, named by their digests as in an OCI layout.
type layout struct {
	content.Store
	dir string
}

func openLayout(dir string) (layout, error) {
	store, err := local.NewStore(dir)
	return layout{store, dir}, errors.Join(err, os.MkdirAll(blobsIn(dir), 0o755))
}

func blobsIn(dir string) string {
	return filepath.Join(dir, ocispec.ImageBlobsDir, digest.Canonical.String())
}

// image is one that a layout holds.
type image struct {
	descriptor ocispec.Descriptor
	layers     []ocispec.Descriptor
	config     []byte
}

func (l layout) read(ctx context.Context, descriptor ocispec.Descriptor) (*image, error) {
	manifest, err := ctrimages.Manifest(ctx, l, descriptor, amd64)
	if err != nil {
		return nil, err
	}
	config, err := content.ReadBlob(ctx, l, manifest.Config)
	return &image{descriptor, manifest.Layers, config}, err
}

// write stores an image of these layers. Its configuration is kept as it is, but for the layers' own digests.
func (l layout) write(ctx context.Context, config []byte, layers []ocispec.Descriptor, diffIDs []digest.Digest) (_ *image, err error) {
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(config, &fields); err != nil {
		return nil, fmt.Errorf("read an image's configuration: %w", err)
	}
	fields["rootfs"] = encode(ocispec.RootFS{Type: "layers", DiffIDs: diffIDs})
	made := &image{layers: layers, config: encode(fields)}
	manifest := ocispec.Manifest{SchemaVersion: 2, MediaType: ocispec.MediaTypeImageManifest, Layers: layers}
	if manifest.Config, err = l.put(ctx, ocispec.MediaTypeImageConfig, made.config); err != nil {
		return nil, err
	}
	made.descriptor, err = l.put(ctx, manifest.MediaType, encode(manifest))
	return made, err
}

func encode(value any) []byte {
	encoded, _ := json.Marshal(value) // these are plain values
	return encoded
}

func (i *image) diffIDs() []digest.Digest {
	var config ocispec.Image
	_ = json.Unmarshal(i.config, &config) // one without layers fails where they are needed
	return config.RootFS.DiffIDs
}

func (i *image) size() (bytes int64) {
	for _, layer := range i.layers {
		bytes += layer.Size
	}
	return bytes
}

func (l layout) put(ctx context.Context, mediaType string, data []byte) (ocispec.Descriptor, error) {
	blob := ocispec.Descriptor{MediaType: mediaType, Digest: digest.FromBytes(data), Size: int64(len(data))}
	return blob, content.WriteBlob(ctx, l, blob.Digest.String(), bytes.NewReader(data), blob)
}

// borrow gives the layout every blob of another, without copying them.
func (l layout) borrow(dir string) error {
	blobs, err := os.ReadDir(blobsIn(dir))
	for _, blob := range blobs {
		if err := os.Link(filepath.Join(blobsIn(dir), blob.Name()), filepath.Join(blobsIn(l.dir), blob.Name())); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return err
}

// keepOnly removes the blobs that none of the roots leads to.
func (l layout) keepOnly(ctx context.Context, roots ...ocispec.Descriptor) error {
	wanted := map[digest.Digest]bool{}
	if err := ctrimages.Walk(ctx, ctrimages.Handlers(ctrimages.HandlerFunc(func(_ context.Context, blob ocispec.Descriptor) ([]ocispec.Descriptor, error) {
		wanted[blob.Digest] = true
		return nil, nil
	}), ctrimages.ChildrenHandler(l)), roots...); err != nil {
		return err
	}
	return l.Walk(ctx, func(blob content.Info) error {
		if wanted[blob.Digest] {
			return nil
		}
		return l.Delete(ctx, blob.Digest)
	})
}

// fetch copies one of the engine's images into the layout, under a manifest that lists no other platform.
func (l layout) fetch(ctx context.Context, c *client.Client, name string) (*image, error) {
	from, to := io.Pipe()
	defer from.Close()
	go func() { to.CloseWithError(c.ExportImage(ctx, name, to)) }()
	index, err := archive.ImportIndex(ctx, l, from)
	if err != nil {
		return nil, err
	}
	found, err := l.read(ctx, index)
	if err != nil {
		return nil, err
	}
	return l.write(ctx, found.config, found.layers, found.diffIDs())
}

// send gives the engine one of the layout's images, under a name.
func (l layout) send(ctx context.Context, c *client.Client, image ocispec.Descriptor, name string, progress func(string)) error {
	from, to := io.Pipe()
	defer from.Close()
	go func() {
		to.CloseWithError(archive.Export(ctx, l, to, archive.WithManifest(image), archive.WithAllPlatforms(), archive.WithSkipDockerManifest()))
	}()
	return c.ImportImage(ctx, name, from, progress)
}
