package store

import (
	"context"
	"errors"
	"os"
	"strconv"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/errdefs"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"ranges/rangectl/api"
)

// Pull tags the image of a target, or else returns the blobs that it lacks.
func (a *Arrival) Pull(ctx context.Context, target ocispec.Descriptor) (wanted []*api.Blob, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.wanted == nil {
		return nil, context.Canceled
	}
	ctx, release, err := a.s.lease(ctx)
	if err != nil {
		return nil, err
	}
	defer release()
	clear(a.wanted)
	var lacking []ocispec.Descriptor
	p, err := readParts(ctx, a, target)
	if absent, ok := errors.AsType[errAbsent](err); ok {
		lacking, err = append(lacking, absent.blob), nil
	} else if err == nil {
		if !p.isDisk() && p.size() > maxUnpacked {
			return nil, errTooLarge
		}
		for _, layer := range p.manifest.Layers {
			if file, err := a.ReaderAt(ctx, layer); err == nil {
				_ = file.Close()
			} else {
				lacking = append(lacking, layer)
			}
		}
	}
	if len(lacking) > 0 {
		return a.want(lacking)
	}
	if err == nil {
		err = a.admit(ctx, a, p)
	}
	if ctx.Err() != nil {
		return nil, err
	}
	// What was refused may have been damaged on the way, and must not be resumed.
	return nil, errors.Join(err, os.RemoveAll(a.dir))
}

func (a *Arrival) want(lacking []ocispec.Descriptor) (wanted []*api.Blob, _ error) {
	var total int64
	for _, blob := range lacking {
		if _, repeated := a.wanted[blob.Digest]; repeated {
			continue
		}
		var offset int64
		if info, err := os.Stat(a.path(blob.Digest)); err == nil && info.Size() < blob.Size {
			offset = info.Size()
		} else if err := os.WriteFile(a.path(blob.Digest), nil, 0o600); err != nil {
			return nil, err
		}
		a.wanted[blob.Digest], total = blob.Size, total+blob.Size-offset
		wanted = append(wanted, &api.Blob{MediaType: blob.MediaType, Digest: blob.Digest.String(), Size: blob.Size, Offset: offset})
	}
	return wanted, Room(a.dir, total)
}

// ownerLabel marks the content that a uid has supplied, and need not supply again.
func ownerLabel(uid uint32) string { return "rangectl/uid-" + strconv.FormatUint(uint64(uid), 10) }

// ReaderAt reads a blob that the uid has supplied, now or earlier. The context must hold a lease.
func (a *Arrival) ReaderAt(ctx context.Context, blob ocispec.Descriptor) (content.ReaderAt, error) {
	if info, err := os.Stat(a.path(blob.Digest)); err == nil && info.Size() == blob.Size {
		file, err := os.Open(a.path(blob.Digest))
		return spooled{file, blob.Size}, err
	}
	info, err := a.s.retain(ctx, blob.Digest)
	if errdefs.IsNotFound(err) || err == nil && info.Labels[ownerLabel(a.uid)] == "" {
		return nil, errAbsent{blob}
	} else if err != nil {
		return nil, err
	}
	return a.s.Client.ContentStore().ReaderAt(ctx, blob)
}

type spooled struct {
	*os.File
	size int64
}

func (s spooled) Size() int64 { return s.size }
