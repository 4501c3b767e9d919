package assets

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/klauspost/compress/zstd"

	"ranges/images"
)

// maxExtractedBytes is over ten times the size of the whole catalog.
const maxExtractedBytes = 64 << 30

// Import adds the entries of an assets file to the cache, and adopts its kernel as [Store.UpdateKernel] does.
// It publishes nothing until all of input has matched its checksum.
func (s Store) Import(ctx context.Context, input io.Reader) (images.KernelUpdate, error) {
	if err := os.MkdirAll(s.Cache.Dir, 0o700); err != nil {
		return images.KernelUpdate{}, err
	}
	staging := filepath.Join(s.Cache.Dir, "import")
	unlock, err := images.Lock(ctx, staging+".lock")
	if err != nil {
		return images.KernelUpdate{}, err
	}
	defer unlock()
	if err := os.RemoveAll(staging); err != nil { // left by an import that was killed
		return images.KernelUpdate{}, err
	}
	defer os.RemoveAll(staging)
	s.Cache.Say("extracting the assets")
	contents, err := extractArchive(ctx, input, staging)
	if err != nil {
		return images.KernelUpdate{}, fmt.Errorf("read the assets file: %w", err)
	}
	moveFrom := func(name string) func(string) error {
		return func(directory string) error {
			// os.Rename does not replace a directory, even an empty one.
			if err := os.Remove(directory); err != nil {
				return err
			}
			return os.Rename(filepath.Join(staging, name), directory)
		}
	}
	for kind, keys := range map[string][]string{images.Kernels: contents.Tools, images.CatalogLayers: contents.Images} {
		for _, key := range keys {
			if _, err := s.Cache.Get(ctx, kind, key, moveFrom(key)); err != nil {
				return images.KernelUpdate{}, err
			}
		}
	}
	return s.adoptKernel(ctx, moveFrom(kernelName))
}

// extractArchive creates directory and fills it. It returns the index only if the stream is whole.
func extractArchive(ctx context.Context, input io.Reader, directory string) (*index, error) {
	decompressor, err := zstd.NewReader(input, zstd.WithDecoderMaxWindow(128<<20))
	if err != nil {
		return nil, err
	}
	defer decompressor.Close()
	stream := &io.LimitedReader{R: decompressor, N: maxExtractedBytes}
	archive := tar.NewReader(stream)
	header, err := archive.Next()
	if err != nil || header.Name != indexName {
		return nil, errors.New(`it is damaged, or is not a file that "rangectl assets export" wrote`)
	}
	contents, err := decodeIndex(archive)
	if err != nil {
		return nil, err
	}
	err = extractFiles(ctx, archive, directory)
	if err == nil {
		_, err = io.Copy(io.Discard, stream) // the checksum follows the end of the tar archive
	}
	if stream.N == 0 {
		return nil, fmt.Errorf("it expands to more than the limit of %d GiB", maxExtractedBytes>>30)
	}
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, errors.New("it is truncated")
	}
	if err != nil {
		return nil, err
	}
	return contents, nil
}

func extractFiles(ctx context.Context, archive *tar.Reader, directory string) error {
	if err := os.Mkdir(directory, 0o700); err != nil {
		return err
	}
	root, err := os.OpenRoot(directory)
	if err != nil {
		return err
	}
	defer root.Close()
	for ctx.Err() == nil {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if err := extractFile(root, header, archive); err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}

func extractFile(root *os.Root, header *tar.Header, content io.Reader) error {
	permissions := header.FileInfo().Mode().Perm()
	switch header.Typeflag {
	case tar.TypeDir:
		return root.Mkdir(header.Name, permissions)
	case tar.TypeSymlink:
		return root.Symlink(header.Linkname, header.Name)
	case tar.TypeReg:
		file, err := root.OpenFile(header.Name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, permissions)
		if err != nil {
			return err
		}
		_, err = io.Copy(file, content)
		return errors.Join(err, file.Close())
	}
	return fmt.Errorf("its entry %q is not a file, directory or symbolic link", header.Name)
}
