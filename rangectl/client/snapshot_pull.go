package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"google.golang.org/protobuf/types/known/emptypb"

	"ranges/rangectl/api"
	"ranges/rangectl/engine/snapshot"
	"ranges/rangectl/registry"
)

// PullSnapshot gets a snapshot from a registry and returns its name, which by default is the last part of the repository's.
func (c *Client) PullSnapshot(ctx context.Context, ref, name string, progress func(string)) (string, error) {
	err := c.transfer(ctx, "pull the snapshot "+ref, ref, progress, func(engine api.SnapshotTransferService, remote *registry.Remote) error {
		name = cmp.Or(name, remote.Name())
		artifact, encoded, err := readArtifact(ctx, remote)
		if err != nil {
			return err
		}
		manifest, err := snapshot.Decode(encoded)
		if err != nil {
			return err
		}
		wanted, err := engine.Receive(ctx, &api.SnapshotManifest{Name: name, Json: encoded})
		if err != nil {
			return err
		}
		layers := map[string]ocispec.Descriptor{}
		for _, layer := range artifact.Layers {
			layers[layer.Annotations[packedAnnotation]] = layer
		}
		var total int64
		for _, file := range wanted.GetFiles() {
			want := manifest.Files[file]
			// Nothing grows by this much from being packed and compressed.
			layer := layers[want.Digest.String()]
			if layer.MediaType != snapshotFileType || layer.Digest.Validate() != nil || layer.Size < 0 || layer.Size > want.Size+want.Size/64+4096 {
				return fmt.Errorf("it has no sound layer for its file %s", file)
			}
			total += layer.Size
		}
		progress(fmt.Sprintf("pulling the snapshot %s: %s to download", name, size(total)))
		moved := newMeter(name, 0, total, progress)
		if err := eachBlob(ctx, wanted.GetFiles(), func(ctx context.Context, _ int, file string) error {
			layer := layers[manifest.Files[file].Digest.String()]
			return remote.ReadLayer(ctx, layer, moved, func(packed io.Reader) error { return sendFile(ctx, engine, file, packed) })
		}); err != nil {
			return err
		}
		_, err = engine.Publish(ctx, &emptypb.Empty{})
		return err
	})
	return name, err
}

// readArtifact returns a snapshot's OCI manifest and its own.
func readArtifact(ctx context.Context, remote *registry.Remote) (artifact ocispec.Manifest, _ []byte, _ error) {
	target, err := remote.Resolve(ctx)
	if err != nil {
		return artifact, nil, err
	}
	artifact, encoded, err := remote.Artifact(ctx, target, snapshotType)
	if errors.Is(err, registry.ErrOtherKind) {
		err = errors.New("it is not a snapshot; for an image, run: rangectl images pull")
	}
	return artifact, encoded, err
}

func sendFile(ctx context.Context, engine api.SnapshotTransferService, file string, packed io.Reader) (err error) {
	for part := (&api.SnapshotPart{File: file}); !part.GetLast(); {
		if part.Data, err = io.ReadAll(io.LimitReader(packed, api.ChunkSize)); err != nil {
			return fmt.Errorf("its file %s: %w", file, err)
		}
		part.Last = len(part.GetData()) < api.ChunkSize
		if _, err := engine.Write(ctx, part); err != nil {
			return err
		}
	}
	return nil
}
