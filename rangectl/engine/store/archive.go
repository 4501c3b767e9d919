package store

import (
	"archive/tar"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"

	ctrimages "github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/pkg/archive/compression"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"ranges/images"
	"ranges/rangectl/api"
)

// dockerManifestFile lists the images of what "docker save" wrote.
const dockerManifestFile = "manifest.json"

// savedImage is an entry of that list.
type savedImage struct {
	Config           string
	RepoTags, Layers []string
}

// members are the files of a tar archive that may be part of an image, by name.
type members map[string]*io.SectionReader

// scan finds the members of an archive, and the path of systemd if that is among its files.
func scan(file *io.SectionReader) (found members, systemd string, _ error) {
	const maxMembers = 100_000 // a root filesystem may have more, but is not read through them
	found, links := members{}, map[string]string{}
	for archive, count := tar.NewReader(file), 0; count <= maxFiles; count++ {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) && count > 0 {
			break
		}
		if err != nil && count == 0 {
			return nil, "", errors.New("it is not an OCI or Docker archive, a tar of a root filesystem, or a qcow2 or bootable raw disk; for another raw disk, add --disk")
		} else if err != nil {
			return nil, "", fmt.Errorf("the archive is damaged or cut short: %w", err)
		}
		name := path.Join("/", header.Name)[1:]
		if strings.TrimPrefix(name, "usr/") == "lib/systemd/systemd" {
			systemd = "/" + name
		}
		switch offset, _ := file.Seek(0, io.SeekCurrent); {
		case count > maxMembers || len(name)+len(header.Linkname) > 512:
		case header.Typeflag == tar.TypeReg:
			found[name] = io.NewSectionReader(file, offset, header.Size)
		case header.Typeflag == tar.TypeSymlink:
			links[name] = path.Join(path.Dir(name), header.Linkname)
		case header.Typeflag == tar.TypeLink:
			links[name] = path.Clean(header.Linkname)
		}
	}
	for name, target := range links {
		found[name] = found[target]
	}
	return found, systemd, nil
}

func (m members) decode(name string, into any) error {
	if m[name] == nil {
		return fmt.Errorf("the archive has no %s", name)
	}
	if err := json.NewDecoder(io.NewSectionReader(m[name], 0, api.MaxDocument)).Decode(into); err != nil {
		return fmt.Errorf("read the archive's %s: %w", name, err)
	}
	return nil
}

// addArchive adds the image in a tar archive, and returns its target. Of several, it takes the one of that name.
func (b blobs) addArchive(ctx context.Context, file *io.SectionReader, name string) (none ocispec.Descriptor, _ error) {
	found, systemd, err := scan(io.NewSectionReader(file, 0, file.Size()))
	if err != nil {
		return none, err
	}
	if found[ocispec.ImageLayoutFile] != nil {
		return b.addLayout(found, name)
	}
	var saved []savedImage
	if err := found.decode(dockerManifestFile, &saved); err == nil && len(saved) > 0 && saved[0].Config != "" {
		return b.addSaved(ctx, found, saved, name)
	}
	for member := range found {
		if strings.HasPrefix(member, "blobs/sha256/") || path.Base(member) == "layer.tar" && strings.Index(member, "/") == 64 {
			return none, errors.New("the archive has an image's layers but no list of them; it may have been cut short")
		}
	}
	var config ocispec.ImageConfig
	if systemd != "" {
		config.Cmd = []string{systemd}
	}
	layer, err := b.addFile(ctx, file, ocispec.MediaTypeImageLayer)
	return b.addImage(layer, layer.Digest, config), err
}

func (b blobs) addFile(ctx context.Context, file *io.SectionReader, mediaType string) (ocispec.Descriptor, error) {
	sum, err := digest.FromReader(whileAlive(ctx, io.NewSectionReader(file, 0, file.Size())))
	b[sum] = file
	return ocispec.Descriptor{MediaType: mediaType, Digest: sum, Size: file.Size()}, err
}

// choose returns the only image, or the one that the archive knows by that name.
func choose[T any](all []T, name string, namesOf func(T) []string) (none T, _ error) {
	if len(all) == 1 {
		return all[0], nil
	}
	var names []string
	for _, image := range all {
		for _, known := range namesOf(image) {
			if names = append(names, images.ShortName(known)); images.ShortName(known) == images.ShortName(name) {
				return image, nil
			}
		}
	}
	return none, fmt.Errorf("the archive holds %d images; import one under the name that it has there: %.500q", len(all), strings.Join(names, ", "))
}

func (b blobs) addLayout(found members, name string) (none ocispec.Descriptor, _ error) {
	var index ocispec.Index
	if err := found.decode(ocispec.ImageIndexFile, &index); err != nil {
		return none, err
	}
	for member, file := range found {
		if encoded, ok := strings.CutPrefix(member, "blobs/sha256/"); ok {
			b[digest.NewDigestFromEncoded(digest.SHA256, encoded)] = file
		}
	}
	// An image is listed once for each of its names, and beside other platforms' and its attestations.
	var candidates []ocispec.Descriptor
	names := map[digest.Digest][]string{}
	for _, entry := range index.Manifests {
		foreign := entry.Platform != nil && !platform.Match(*entry.Platform)
		if len(index.Manifests) > 1 && (foreign || entry.Annotations[ctrimages.AnnotationManifestSubject] != "") {
			continue
		}
		if names[entry.Digest] == nil {
			candidates = append(candidates, ocispec.Descriptor{MediaType: entry.MediaType, Digest: entry.Digest, Size: entry.Size})
		}
		names[entry.Digest] = append(names[entry.Digest], cmp.Or(entry.Annotations[ctrimages.AnnotationImageName], entry.Annotations[ocispec.AnnotationRefName]))
	}
	if len(candidates) == 0 {
		return none, errors.New("the archive holds no image for linux/amd64")
	}
	return choose(candidates, name, func(entry ocispec.Descriptor) []string { return names[entry.Digest] })
}

func (b blobs) addSaved(ctx context.Context, found members, saved []savedImage, name string) (none ocispec.Descriptor, _ error) {
	image, err := choose(saved, name, func(image savedImage) []string { return image.RepoTags })
	if err != nil {
		return none, err
	}
	if len(image.Layers) > maxLayers {
		return none, fmt.Errorf("it has %d layers; the limit is %d", len(image.Layers), maxLayers)
	}
	var added []ocispec.Descriptor
	for i, member := range append([]string{image.Config}, image.Layers...) {
		file := found[path.Clean(member)]
		if file == nil {
			return none, fmt.Errorf("the archive has no %.200q", member)
		}
		mediaType, head := ocispec.MediaTypeImageConfig, make([]byte, 16)
		if n, _ := file.ReadAt(head, 0); i > 0 {
			mediaType = layerTypes[compression.DetectCompression(head[:n])]
		}
		blob, err := b.addFile(ctx, file, mediaType)
		if err != nil {
			return none, err
		}
		added = append(added, blob)
	}
	return b.addManifest(added[0], added[1:]...), nil
}

var layerTypes = map[compression.Compression]string{
	compression.Uncompressed: ocispec.MediaTypeImageLayer,
	compression.Gzip:         ocispec.MediaTypeImageLayerGzip,
	compression.Zstd:         ocispec.MediaTypeImageLayerZstd,
}
