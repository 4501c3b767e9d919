package store

import (
	"archive/tar"
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io"
	"path"

	"github.com/containerd/containerd/v2/core/content"
	ctrimages "github.com/containerd/containerd/v2/core/images"
	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"ranges/images"
	"ranges/rangectl/api"
)

// Export writes an image as an OCI archive that "docker load" reads too. containerd's
// exporter would follow all of an index, to manifests that only another uid has supplied.
func (s *Store) Export(ctx context.Context, cache images.Cache, uid uint32, name string, to io.Writer) error {
	record, p, err := s.read(ctx, cache, uid, name)
	if err != nil {
		return err
	}
	pathOf := func(blob ocispec.Descriptor) string {
		return path.Join(ocispec.ImageBlobsDir, blob.Digest.Algorithm().String(), blob.Digest.Encoded())
	}
	target := ocispec.Descriptor{MediaType: record.Target.MediaType, Digest: record.Target.Digest, Size: record.Target.Size}
	saved := savedImage{Config: pathOf(p.manifest.Config)}
	for _, layer := range p.manifest.Layers {
		saved.Layers = append(saved.Layers, pathOf(layer))
	}
	ref, _ := reference.ParseDockerRef(name)
	if tagged, ok := ref.(reference.Tagged); ok {
		target.Annotations = map[string]string{ctrimages.AnnotationImageName: ref.String(), ocispec.AnnotationRefName: tagged.Tag()}
		saved.RepoTags = []string{reference.FamiliarString(ref)}
	}
	archive := tar.NewWriter(to)
	for _, document := range []struct {
		name  string
		value any
	}{
		{ocispec.ImageLayoutFile, ocispec.ImageLayout{Version: ocispec.ImageLayoutVersion}},
		{ocispec.ImageIndexFile, ocispec.Index{SchemaVersion: 2, MediaType: ocispec.MediaTypeImageIndex, Manifests: []ocispec.Descriptor{target}}},
		{dockerManifestFile, []savedImage{saved}},
	} {
		encoded, err := json.Marshal(document.value)
		if err := errors.Join(err, archive.WriteHeader(&tar.Header{Name: document.name, Mode: 0o644, Size: int64(len(encoded))})); err != nil {
			return err
		}
		if _, err := archive.Write(encoded); err != nil {
			return err
		}
	}
	written := map[digest.Digest]bool{}
	for _, blob := range p.all() {
		if written[blob.Digest] {
			continue
		}
		written[blob.Digest] = true
		if err := archive.WriteHeader(&tar.Header{Name: pathOf(blob), Mode: 0o644, Size: blob.Size}); err != nil {
			return err
		}
		file, err := s.Client.ContentStore().ReaderAt(ctx, blob)
		if err != nil {
			return err
		}
		_, err = io.Copy(archive, bufio.NewReaderSize(content.NewReader(file), api.ChunkSize))
		if err := errors.Join(err, file.Close()); err != nil {
			return err
		}
	}
	return archive.Close()
}
