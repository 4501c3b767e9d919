package store

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/containerd/containerd/v2/core/content"
	ctrimages "github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/errdefs"
	"github.com/containerd/platforms"
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/identity"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"ranges/images"
	"ranges/rangectl/api"
)

const (
	// diskMediaType is that of the only layer of an image that is a whole disk.
	diskMediaType = "application/vnd.rangectl.disk.v1+zstd"

	maxLayers = 200
	// maxDocuments is how many may lead to an image, with its configuration.
	maxDocuments = 8
)

var (
	machine  = ocispec.Platform{OS: "linux", Architecture: "amd64"}
	platform = platforms.Only(machine)
)

// parts is all that an image consists of on this platform.
type parts struct {
	// documents lead from the image's target to its configuration.
	documents []ocispec.Descriptor
	manifest  ocispec.Manifest
	config    ocispec.Image
}

func (p *parts) all() []ocispec.Descriptor { return slices.Concat(p.documents, p.manifest.Layers) }

func (p *parts) size() (bytes int64) {
	for _, blob := range p.all() {
		bytes += blob.Size
	}
	return bytes
}

func (p *parts) isDisk() bool {
	return len(p.manifest.Layers) == 1 && p.manifest.Layers[0].MediaType == diskMediaType
}

func (p *parts) chain() digest.Digest { return identity.ChainID(slices.Clone(p.config.RootFS.DiffIDs)) }

// entry is where the cache keeps the image as a guest sees it.
func (p *parts) entry() (kind, key string) {
	if p.isDisk() {
		return images.DiskImages, p.chain().Encoded()
	}
	return images.Filesystems, p.chain().Encoded()
}

func checkBlob(blob ocispec.Descriptor, limit int64) error {
	if blob.Digest.Validate() != nil || blob.Digest.Algorithm() != digest.SHA256 {
		return fmt.Errorf("%.80q is not a SHA-256 digest", blob.Digest)
	}
	if blob.Size < 0 || blob.Size > limit {
		return fmt.Errorf("its part %s has %d bytes; the limit is %d", blob.Digest, blob.Size, limit)
	}
	return nil
}

// errDamaged means that a blob does not match its digest.
type errDamaged struct{ digest digest.Digest }

func (e errDamaged) Error() string {
	return fmt.Sprintf("its part %s does not match its digest", e.digest)
}

// documentReader checks and notes each document that is read through it.
type documentReader struct {
	from content.Provider
	read []ocispec.Descriptor
}

func (r *documentReader) ReaderAt(ctx context.Context, blob ocispec.Descriptor) (content.ReaderAt, error) {
	data, err := r.document(ctx, blob)
	return section{io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))}, err
}

func (r *documentReader) document(ctx context.Context, blob ocispec.Descriptor) ([]byte, error) {
	if err := checkBlob(blob, api.MaxDocument); err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(r.read, func(d ocispec.Descriptor) bool { return d.Digest == blob.Digest }) {
		if r.read = append(r.read, blob); len(r.read) > maxDocuments {
			return nil, errors.New("its indexes are nested too deeply")
		}
	}
	file, err := r.from.ReaderAt(ctx, blob)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(content.NewReader(file), blob.Size+1))
	if err == nil && (int64(len(data)) != blob.Size || digest.FromBytes(data) != blob.Digest) {
		err = errDamaged{blob.Digest}
	}
	return data, err
}

// readParts chooses a manifest with containerd's own code, so what is checked is what containerd will unpack.
func readParts(ctx context.Context, from content.Provider, target ocispec.Descriptor) (_ *parts, err error) {
	if !ctrimages.IsManifestType(target.MediaType) && !ctrimages.IsIndexType(target.MediaType) {
		return nil, fmt.Errorf("it is a %.100q, not an OCI or Docker image", target.MediaType)
	}
	p, reader := &parts{}, &documentReader{from: from}
	if p.manifest, err = ctrimages.Manifest(ctx, reader, target, platform); err != nil {
		if _, absent := errors.AsType[errAbsent](err); !absent && errdefs.IsNotFound(err) && ctrimages.IsIndexType(target.MediaType) {
			return nil, fmt.Errorf("it has nothing for %s: %w", platforms.Format(machine), err)
		}
		return nil, err
	}
	if !ctrimages.IsConfigType(p.manifest.Config.MediaType) {
		return nil, fmt.Errorf("it is a %.100q, not an image", p.manifest.Config.MediaType)
	}
	config, err := reader.document(ctx, p.manifest.Config)
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(config, &p.config); err != nil {
		return nil, fmt.Errorf("read its configuration: %w", err)
	}
	p.documents = reader.read
	return p, p.check()
}

func (p *parts) check() error {
	layers, diffs := p.manifest.Layers, p.config.RootFS.DiffIDs
	switch {
	case p.config.Architecture != "" && !platform.Match(ocispec.Platform{OS: p.config.OS, Architecture: p.config.Architecture}):
		return fmt.Errorf("it is for %.40q, and guests are %s", p.config.OS+"/"+p.config.Architecture, platforms.Format(machine))
	case len(layers) == 0 || len(layers) > maxLayers:
		return fmt.Errorf("it has %d layers, and must have from 1 to %d", len(layers), maxLayers)
	case len(layers) != len(diffs):
		return fmt.Errorf("its manifest has %d layers and its configuration %d", len(layers), len(diffs))
	}
	for i, layer := range layers {
		if err := errors.Join(checkBlob(layer, images.MaxDiskBytes), checkBlob(ocispec.Descriptor{Digest: diffs[i]}, 0)); err != nil {
			return err
		}
		if !p.isDisk() && !ctrimages.IsLayerType(layer.MediaType) || strings.Contains(layer.MediaType, "+encrypted") {
			return fmt.Errorf("it has a layer of the type %.100q", layer.MediaType)
		}
	}
	return nil
}
