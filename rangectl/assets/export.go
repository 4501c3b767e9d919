package assets

import (
	"archive/tar"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/klauspost/compress/zstd"

	"ranges/images"
	"ranges/rangectl/api"
)

// ExportFile is [Store.Export] to a file, which it replaces only if the export succeeds.
func (s Store) ExportFile(ctx context.Context, filePath string, imageNames []string) error {
	if info, err := os.Stat(filePath); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file", filePath)
	}
	draft, err := os.CreateTemp(filepath.Dir(filePath), ".rangectl-assets-")
	if err != nil {
		return fmt.Errorf("create %s: %w", filePath, err)
	}
	defer os.Remove(draft.Name())
	defer draft.Close()
	if err := s.Export(ctx, draft, imageNames); err != nil {
		return err
	}
	if err := draft.Chmod(0o644); err != nil {
		return err
	}
	if err := draft.Sync(); err != nil {
		return err
	}
	return os.Rename(draft.Name(), filePath)
}

// Export writes the guest kernel, the fetched tools and the named catalog images, making any that the cache lacks.
// With no names, it includes every Debian image and each Ubuntu image that has been built.
func (s Store) Export(ctx context.Context, output io.Writer, imageNames []string) error {
	definitions, err := s.selectImages(imageNames)
	if err != nil {
		return err
	}
	kernel, err := s.Cache.Kernel(ctx)
	if err != nil {
		return err
	}
	contents := index{Version: formatVersion, Exporter: api.CurrentVersion().Format()}
	directories := map[string]string{kernelName: string(kernel)}
	// Whether these are needed depends on the importing host.
	for _, tool := range images.FetchedTools {
		root, err := s.Cache.FetchTool(ctx, tool)
		if err != nil {
			return err
		}
		contents.Tools = append(contents.Tools, tool.FetchedKey())
		directories[tool.FetchedKey()] = filepath.Dir(root)
	}
	for _, definition := range definitions {
		layer, err := s.Cache.Build(ctx, definition)
		if err != nil {
			return err
		}
		contents.Images = append(contents.Images, definition.EntryKey())
		directories[definition.EntryKey()] = filepath.Dir(layer.Path)
	}
	s.Cache.Say("writing the assets")
	return writeArchive(ctx, output, contents, directories)
}

func (s Store) selectImages(names []string) ([]*images.Definition, error) {
	for _, name := range names {
		if images.Lookup(name) == nil {
			return nil, fmt.Errorf("the catalog has no image %q; see: rangectl images ls", name)
		}
	}
	var selected []*images.Definition
	for _, definition := range images.Catalog {
		isBuilt := images.Intact(filepath.Join(s.Cache.Dir, images.CatalogLayers, definition.EntryKey()))
		isDefault := len(names) == 0 && (!definition.Ubuntu || isBuilt)
		if isDefault || slices.Contains(names, definition.Name) {
			selected = append(selected, &definition)
		}
	}
	return selected, nil
}

// writeArchive writes contents, and then each value of directories under the name of its key.
func writeArchive(ctx context.Context, output io.Writer, contents index, directories map[string]string) error {
	encodedIndex, err := json.Marshal(contents)
	if err != nil {
		return err
	}
	compressor, err := zstd.NewWriter(output, zstd.WithEncoderCRC(true))
	if err != nil {
		return err
	}
	archive := tar.NewWriter(compressor)
	if err := archive.WriteHeader(&tar.Header{Name: indexName, Mode: 0o644, Size: int64(len(encodedIndex))}); err != nil {
		return err
	}
	if _, err := archive.Write(encodedIndex); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(directories)) {
		if err := addDirectory(ctx, archive, directories[name], name); err != nil {
			return err
		}
	}
	if err := archive.Close(); err != nil {
		return err
	}
	return compressor.Close()
}

func addDirectory(ctx context.Context, archive *tar.Writer, directory, name string) error {
	return fs.WalkDir(os.DirFS(directory), ".", func(relativePath string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if relativePath == images.ManifestName {
			return nil // the importing cache writes its own
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		return addFile(archive, filepath.Join(directory, relativePath), path.Join(name, relativePath))
	})
}

func addFile(archive *tar.Writer, sourcePath, name string) error {
	info, err := os.Lstat(sourcePath)
	if err != nil {
		return err
	}
	var linkTarget string
	if info.Mode().Type() == fs.ModeSymlink {
		linkTarget, err = os.Readlink(sourcePath)
		if err != nil {
			return err
		}
	}
	header, err := tar.FileInfoHeader(info, linkTarget)
	if err != nil {
		return err
	}
	header.Name = name
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	if !info.Mode().IsRegular() {
		return nil
	}
	file, err := os.Open(sourcePath)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.Copy(archive, file)
	return err
}
