package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/containerd/ttrpc"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/errgroup"

	"ranges/images"
	"ranges/rangectl/api"
	"ranges/rangectl/engine/snapshot"
	"ranges/rangectl/registry"
)

// In a registry a snapshot is an OCI artifact. Its configuration is the snapshot's manifest, and each
// distinct file is a layer: its packed form, compressed, with the digest of that form as an annotation.
const (
	snapshotType     = "application/vnd.rangectl.snapshot.v1+json"
	snapshotFileType = "application/vnd.rangectl.snapshot.file.v1+zstd"
	packedAnnotation = "rangectl.snapshot.packed"
)

func (c *Client) transfer(
	ctx context.Context, what, ref string, progress func(string),
	f func(api.SnapshotTransferService, *registry.Remote) error,
) error {
	remote, err := registry.Open(ctx, ref, progress)
	if err == nil {
		err = c.alone(ctx, func(rpc *ttrpc.Client) error { return f(api.NewSnapshotTransferClient(rpc), remote) })
	}
	return failed(ctx, what, err)
}

// eachBlob runs f for several items at once.
func eachBlob[T any](ctx context.Context, items []T, f func(context.Context, int, T) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelBlobs)
	for i, item := range items {
		group.Go(func() error { return f(ctx, i, item) })
	}
	return group.Wait()
}

// PushSnapshot puts a snapshot in a registry, and returns the digest that it has there.
func (c *Client) PushSnapshot(ctx context.Context, name, ref string, progress func(string)) (pushed digest.Digest, err error) {
	err = c.transfer(ctx, fmt.Sprintf("push the snapshot %s to %s", name, ref), ref, progress, func(engine api.SnapshotTransferService, remote *registry.Remote) error {
		// A snapshot holds all that its guests knew, so it goes nowhere by default.
		if !registry.NamesHost(ref) {
			return errors.New("name the registry, as in registry.example.com/team/NAME or docker.io/team/NAME")
		} else if images.Pin(ref) != "" {
			return errors.New("give a tag, not a digest")
		}
		opened, err := engine.Open(ctx, &api.Name{Name: name})
		if err != nil {
			return err
		}
		manifest, err := snapshot.Decode(opened.GetJson())
		if err != nil {
			return err
		}
		// The configuration goes first, so a login that is missing shows before the long part.
		artifact := ocispec.Manifest{SchemaVersion: 2, MediaType: ocispec.MediaTypeImageManifest}
		if artifact.Config, err = remote.PushDocument(ctx, snapshotType, opened.GetJson()); err != nil {
			return err
		}
		if artifact.Layers, err = pushFiles(ctx, engine, remote, name, manifest, progress); err != nil {
			return err
		}
		encoded, err := json.Marshal(artifact)
		if err != nil {
			return err
		}
		target, err := remote.PushDocument(ctx, artifact.MediaType, encoded)
		pushed = target.Digest
		return err
	})
	return pushed, err
}

// pushFiles compresses each file twice, since a registry must be told a digest first and there may be no room for a copy.
func pushFiles(ctx context.Context, engine api.SnapshotTransferService, remote *registry.Remote,
	name string, manifest *snapshot.Manifest, progress func(string),
) ([]ocispec.Descriptor, error) {
	seen := map[digest.Digest]bool{}
	files := slices.DeleteFunc(slices.Sorted(maps.Keys(manifest.Files)), func(file string) (repeated bool) {
		repeated, seen[manifest.Files[file].Digest] = seen[manifest.Files[file].Digest], true
		return repeated
	})
	progress("compressing the snapshot " + name)
	layers, compressed := make([]ocispec.Descriptor, len(files)), newMeter(name, 0, 0, progress)
	if err := eachBlob(ctx, files, func(ctx context.Context, i int, file string) error {
		digester, counted := digest.SHA256.Digester(), newMeter("", 0, 0, func(string) {})
		err := compressFile(ctx, engine, file, io.MultiWriter(digester.Hash(), counted, compressed))
		layers[i] = ocispec.Descriptor{
			MediaType: snapshotFileType, Digest: digester.Digest(), Size: counted.done,
			Annotations: map[string]string{packedAnnotation: manifest.Files[file].Digest.String()},
		}
		return err
	}); err != nil {
		return nil, err
	}
	progress(fmt.Sprintf("pushing what the registry lacks of %s", size(compressed.done)))
	sent := newMeter(name, 0, 0, progress)
	return layers, eachBlob(ctx, files, func(ctx context.Context, i int, file string) error {
		return remote.Push(ctx, layers[i], func(to io.Writer) error { return compressFile(ctx, engine, file, io.MultiWriter(to, sent)) })
	})
}

func compressFile(ctx context.Context, engine api.SnapshotTransferService, file string, to io.Writer) error {
	w, err := registry.Compress(to, 1)
	for first := true; err == nil; first = false {
		var part *api.SnapshotPart
		if part, err = engine.Read(ctx, &api.SnapshotRead{File: file, First: first}); err != nil {
			break
		}
		if _, err = w.Write(part.GetData()); err == nil && part.GetLast() {
			return w.Close()
		}
	}
	return err
}
