package store

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/klauspost/compress/zstd"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"ranges/images"
	"ranges/rangectl/api"
)

// addDisk makes an image of a disk, compressed into a spare file, since containerd would not keep its holes.
func (b blobs) addDisk(ctx context.Context, disk *io.SectionReader, spare *os.File) (none ocispec.Descriptor, _ error) {
	packed, unpacked := digest.SHA256.Digester(), digest.SHA256.Digester()
	w, err := zstd.NewWriter(io.MultiWriter(spare, packed.Hash()), zstd.WithEncoderLevel(zstd.SpeedFastest))
	if err != nil {
		return none, err
	}
	_, err = w.ReadFrom(io.TeeReader(whileAlive(ctx, io.NewSectionReader(disk, 0, disk.Size())), unpacked.Hash()))
	if err := cmp.Or(err, w.Close()); err != nil {
		return none, err
	}
	if b[packed.Digest()], err = sectionOf(spare); err != nil {
		return none, err
	}
	layer := ocispec.Descriptor{MediaType: diskMediaType, Digest: packed.Digest(), Size: b[packed.Digest()].Size()}
	return b.addImage(layer, unpacked.Digest(), ocispec.ImageConfig{}), nil
}

// expand puts a disk image's file in the cache, and describes it.
func (s *Store) expand(ctx context.Context, cache images.Cache, name string, p *parts, image *Image) error {
	const fileName = "disk"
	kind, key := p.entry()
	dir, err := cache.Get(ctx, kind, key, func(dir string) error {
		cache.Say("unpacking the disk %s", name)
		file, err := os.Create(filepath.Join(dir, fileName))
		if err != nil {
			return err
		}
		diff, err := readLayer(ctx, s.Client.ContentStore(), p.manifest.Layers[0], func(r io.Reader) error {
			out := bufio.NewWriterSize(&images.Sparse{File: file}, api.ChunkSize)
			_, err := out.ReadFrom(readerFunc(func(p []byte) (int, error) {
				if err := Room(dir, int64(len(p))); err != nil {
					return 0, err
				}
				return r.Read(p)
			}))
			return cmp.Or(err, out.Flush())
		})
		if err == nil && diff != p.chain() {
			err = errDamaged{p.manifest.Layers[0].Digest}
		}
		return errors.Join(err, file.Close())
	})
	if err != nil {
		return err
	}
	image.Disk = filepath.Join(dir, fileName)
	file, err := os.Open(image.Disk)
	if err != nil {
		return err
	}
	defer file.Close()
	whole, err := sectionOf(file)
	if err != nil {
		return err
	}
	head, err := images.Head(whole)
	if err != nil {
		return err
	}
	image.Format, image.VirtualSize, err = images.ReadDisk(head, whole.Size())
	return err
}
