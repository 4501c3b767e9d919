package store

import (
	"archive/tar"
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"sync/atomic"

	"github.com/containerd/containerd/v2/core/content"
	ctrimages "github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/pkg/archive/compression"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/errgroup"

	"ranges/images"
	"ranges/rangectl/api"
)

// The most that the layers of an image may unpack to, together.
const (
	maxUnpacked = 128 << 30
	maxFiles    = 4_000_000
)

var errTooLarge = fmt.Errorf("it unpacks to more than the limit of %d GiB", maxUnpacked>>30)

// tally is what the layers of one image have come to so far.
type tally struct {
	// stream is the size of their archives, and bytes that of the files in them, which may be sparse.
	stream, bytes, files atomic.Int64
}

// vet reads every layer of an image, and returns the size of the files in them.
// Unpacking would not do instead: it skips the layers whose diff ids containerd has seen before.
func vet(ctx context.Context, from content.Provider, p *parts) (unpacked int64, _ error) {
	var total tally
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(runtime.NumCPU())
	for i, layer := range p.manifest.Layers {
		group.Go(func() error {
			diff, err := readLayer(ctx, from, layer, func(r io.Reader) error {
				if p.isDisk() {
					return vetDisk(r)
				}
				return total.vetArchive(r)
			})
			if err == nil && diff != p.config.RootFS.DiffIDs[i] {
				return fmt.Errorf("its layer %s is not the one that its configuration names", layer.Digest)
			}
			return err
		})
	}
	err := group.Wait()
	return total.bytes.Load(), err
}

// readLayer checks a layer's digest, has read take all of it decompressed, and returns the digest of that.
func readLayer(ctx context.Context, from content.Provider, layer ocispec.Descriptor, read func(io.Reader) error) (digest.Digest, error) {
	file, err := from.ReaderAt(ctx, layer)
	if err != nil {
		return "", err
	}
	defer file.Close()
	packed, unpacked := digest.SHA256.Digester(), digest.SHA256.Digester()
	raw := io.TeeReader(bufio.NewReaderSize(whileAlive(ctx, content.NewReader(file)), api.ChunkSize), packed.Hash())
	if method, _ := ctrimages.DiffCompression(ctx, layer.MediaType); method == "" && layer.MediaType != diskMediaType {
		err, unpacked = read(raw), packed
	} else if stream, openErr := compression.DecompressStream(raw); openErr == nil {
		err = errors.Join(read(io.TeeReader(whileAlive(ctx, stream), unpacked.Hash())), stream.Close())
	} else {
		err = openErr
	}
	// Damage comes first, since it is the cause of whatever else went wrong.
	if _, err := io.Copy(io.Discard, raw); err != nil {
		return "", err
	}
	if file.Size() != layer.Size || packed.Digest() != layer.Digest {
		return "", errDamaged{layer.Digest}
	}
	return unpacked.Digest(), err
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func whileAlive(ctx context.Context, r io.Reader) io.Reader {
	return readerFunc(func(p []byte) (int, error) {
		if ctx.Err() != nil {
			return 0, context.Cause(ctx)
		}
		return r.Read(p)
	})
}

func (t *tally) vetArchive(r io.Reader) error {
	counted := readerFunc(func(p []byte) (int, error) {
		n, err := r.Read(p)
		if t.stream.Add(int64(n)) > maxUnpacked {
			return 0, errTooLarge
		}
		return n, err
	})
	for archive := tar.NewReader(counted); ; {
		header, err := archive.Next()
		switch {
		case errors.Is(err, io.EOF):
			_, err = io.Copy(io.Discard, counted)
			return err
		case err != nil:
			return fmt.Errorf("read a layer: %w", err)
		case header.Size > maxUnpacked || t.bytes.Add(max(header.Size, 0)) > maxUnpacked:
			return errTooLarge
		case t.files.Add(1) > maxFiles:
			return fmt.Errorf("it has more than the limit of %d files", maxFiles)
		case header.Typeflag == tar.TypeGNUSparse:
			return fmt.Errorf("%.200q is stored as a GNU sparse file; make the archive without --sparse", header.Name)
		}
	}
}

func vetDisk(r io.Reader) error {
	head, err := images.Head(r)
	if err != nil {
		return err
	}
	if _, _, err := images.ReadDisk(head, int64(len(head))); err != nil {
		return err
	}
	rest, err := io.Copy(io.Discard, io.LimitReader(r, images.MaxDiskBytes))
	if rest+int64(len(head)) > images.MaxDiskBytes {
		return fmt.Errorf("the disk is larger than the limit of %d GiB", images.MaxDiskBytes>>30)
	}
	return err
}
