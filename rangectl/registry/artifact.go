package registry

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"

	"github.com/containerd/containerd/v2/core/images"
	"github.com/klauspost/compress/zstd"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// ErrOtherKind means that a reference does not name the kind of artifact that was asked for.
var ErrOtherKind = errors.New("it is another kind of artifact")

// Artifact returns what [Remote.Resolve] has found, and its configuration, which must be of the given media type.
func (r *Remote) Artifact(ctx context.Context, target ocispec.Descriptor, kind string) (artifact ocispec.Manifest, config []byte, _ error) {
	if images.IsManifestType(target.MediaType) {
		encoded, err := r.FetchDocument(ctx, target)
		if err := cmp.Or(err, json.Unmarshal(encoded, &artifact)); err != nil {
			return artifact, nil, err
		}
	}
	if artifact.Config.MediaType != kind {
		return artifact, nil, ErrOtherKind
	}
	config, err := r.FetchDocument(ctx, artifact.Config)
	return artifact, config, err
}

// Compress returns a writer of a layer.
func Compress(to io.Writer, concurrency int) (*zstd.Encoder, error) {
	// Zero frames, since a registry may refuse a blob of no bytes.
	return zstd.NewWriter(to, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(concurrency), zstd.WithZeroFrames(true))
}

// ReadLayer gives read the content of such a layer, and fails unless that was all of it and matches its digest.
// The compressed bytes are also written to moved.
func (r *Remote) ReadLayer(ctx context.Context, layer ocispec.Descriptor, moved io.Writer, read func(io.Reader) error) error {
	compressed, w := io.Pipe()
	defer compressed.Close()
	fetched := make(chan error, 1)
	go func() {
		err := r.FetchChecked(ctx, layer, io.MultiWriter(w, moved))
		fetched <- err
		w.CloseWithError(err)
	}()
	content, err := zstd.NewReader(compressed, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(128<<20))
	if err != nil {
		return err
	}
	defer content.Close()
	if err := read(content); err != nil {
		return err
	}
	_ = compressed.Close()
	return <-fetched // a broken connection can look like the end of the content
}
