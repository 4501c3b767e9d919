package store

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// section is part of a file that somebody else closes.
type section struct{ *io.SectionReader }

func (section) Close() error { return nil }

func sectionOf(file *os.File) (*io.SectionReader, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	return io.NewSectionReader(file, 0, info.Size()), nil
}

// errAbsent means that a blob has not been supplied.
type errAbsent struct{ blob ocispec.Descriptor }

func (e errAbsent) Error() string { return fmt.Sprintf("its part %s is missing", e.blob.Digest) }

// blobs is content by the digest that it is said to have.
type blobs map[digest.Digest]*io.SectionReader

func (b blobs) ReaderAt(_ context.Context, blob ocispec.Descriptor) (content.ReaderAt, error) {
	if b[blob.Digest] == nil {
		return nil, errAbsent{blob}
	}
	return section{b[blob.Digest]}, nil
}

func (b blobs) addJSON(mediaType string, value any) ocispec.Descriptor {
	encoded, _ := json.Marshal(value) // the OCI types always encode
	blob := ocispec.Descriptor{MediaType: mediaType, Digest: digest.FromBytes(encoded), Size: int64(len(encoded))}
	b[blob.Digest] = io.NewSectionReader(bytes.NewReader(encoded), 0, blob.Size)
	return blob
}

func (b blobs) addManifest(config ocispec.Descriptor, layers ...ocispec.Descriptor) ocispec.Descriptor {
	return b.addJSON(ocispec.MediaTypeImageManifest, ocispec.Manifest{
		SchemaVersion: 2, MediaType: ocispec.MediaTypeImageManifest, Config: config, Layers: layers,
	})
}

// addImage adds the documents of an image of one layer, and returns its manifest.
func (b blobs) addImage(layer ocispec.Descriptor, diff digest.Digest, config ocispec.ImageConfig) ocispec.Descriptor {
	return b.addManifest(b.addJSON(ocispec.MediaTypeImageConfig, ocispec.Image{
		Platform: machine, Config: config, RootFS: ocispec.RootFS{Type: "layers", DiffIDs: []digest.Digest{diff}},
	}), layer)
}
