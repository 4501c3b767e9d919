package store

import (
	"context"
	"errors"
	"maps"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/core/leases"
	"github.com/containerd/errdefs"
	"github.com/opencontainers/go-digest"
)

func (s *Store) addToLease(ctx context.Context, kind string, resource digest.Digest) error {
	id, _ := leases.FromContext(ctx)
	return s.Client.LeasesService().AddResource(ctx, leases.Lease{ID: id}, leases.Resource{ID: resource.String(), Type: kind})
}

// retain adds a blob to the context's lease, and returns what containerd then has of it.
func (s *Store) retain(ctx context.Context, blob digest.Digest) (content.Info, error) {
	if err := s.addToLease(ctx, "content", blob); err != nil {
		return content.Info{}, err
	}
	return s.Client.ContentStore().Info(ctx, blob)
}

// save puts the parts of an image into containerd, with labels. The context must hold a lease.
func (s *Store) save(ctx context.Context, from content.Provider, p *parts, labels map[string]string) error {
	store := s.Client.ContentStore()
	for i, blob := range p.all() {
		_, err := s.retain(ctx, blob.Digest)
		if errdefs.IsNotFound(err) {
			var file content.ReaderAt
			if file, err = from.ReaderAt(ctx, blob); err == nil {
				err = errors.Join(content.WriteBlob(ctx, store, blob.Digest.String(), content.NewReader(file), blob), file.Close())
			}
		}
		if err != nil {
			return err
		}
		info := content.Info{Digest: blob.Digest, Labels: map[string]string{}}
		maps.Copy(info.Labels, labels)
		if i == 0 {
			// These keep containerd from collecting the other parts.
			for _, part := range p.all()[1:] {
				info.Labels["containerd.io/gc.ref.content."+part.Digest.Encoded()] = part.Digest.String()
			}
		}
		var fields []string
		for key := range info.Labels {
			fields = append(fields, "labels."+key)
		}
		if len(fields) > 0 {
			if _, err := store.Update(ctx, info, fields...); err != nil {
				return err
			}
		}
	}
	return nil
}
