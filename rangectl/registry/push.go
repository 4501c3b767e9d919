package registry

import (
	"context"
	"errors"
	"io"
	"path"
	"strings"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/errdefs"
	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// Push uploads what produce writes, unless the registry has that blob. A manifest is given the reference's tag.
// produce is called again if the upload has to start over, as it does when a token expires.
func (r *Remote) Push(ctx context.Context, blob ocispec.Descriptor, produce func(io.Writer) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	pusher, err := r.resolver.Pusher(ctx, r.ref.String())
	if err != nil {
		return err
	}
	w, err := pusher.Push(ctx, blob)
	if errdefs.IsAlreadyExists(err) {
		return nil
	} else if err != nil {
		return r.explain(err)
	}
	defer w.Close()
	for range 3 {
		// A failed write says only that the request has ended; the commit says why.
		if err = produce(w); err == nil || errors.Is(err, io.ErrClosedPipe) {
			err = w.Commit(ctx, blob.Size, blob.Digest)
		}
		if !errors.Is(err, content.ErrReset) {
			break
		}
	}
	return r.explain(err)
}

// Name is the last part of the repository's name.
func (r *Remote) Name() string { return path.Base(reference.Path(r.ref)) }

// PushDocument uploads a manifest or a configuration.
func (r *Remote) PushDocument(ctx context.Context, mediaType string, data []byte) (ocispec.Descriptor, error) {
	blob := ocispec.Descriptor{MediaType: mediaType, Digest: digest.FromBytes(data), Size: int64(len(data))}
	return blob, r.Push(ctx, blob, func(to io.Writer) error {
		_, err := to.Write(data)
		return err
	})
}

// NamesHost reports whether a reference says which registry it means.
func NamesHost(name string) bool {
	ref, err := reference.ParseDockerRef(name)
	return err == nil && (reference.Domain(ref) != "docker.io" || strings.HasPrefix(name, "docker.io/"))
}
