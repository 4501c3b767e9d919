package client

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/bzip2"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"slices"
	"strings"

	"github.com/containerd/containerd/v2/pkg/archive/compression"
	"github.com/containerd/ttrpc"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"ranges/rangectl/api"
	"ranges/rangectl/registry"
)

// ImageInfo describes an image.
type ImageInfo struct {
	// Digest is that of its manifest, or of the index that it was pulled through.
	Digest digest.Digest
	Config ocispec.ImageConfig
	// Disk means that it is a whole disk, and so has no Config.
	Disk bool
}

// IsMissingImage reports whether an error means that the caller has no such image.
func IsMissingImage(err error) bool {
	_, missing := api.Missing(err)
	return missing
}

// alone runs f on a connection of its own, because closing that is what cancels and ends its work.
func (c *Client) alone(ctx context.Context, f func(*ttrpc.Client) error) error {
	conn, err := c.endpoint.connect(ctx, c.lease)
	if err != nil {
		return err
	}
	defer conn.rpc.Close()
	return explain(f(conn.rpc))
}

func (c *Client) imageStore(ctx context.Context, f func(api.ImageStoreService) error) error {
	return c.alone(ctx, func(rpc *ttrpc.Client) error { return f(api.NewImageStoreClient(rpc)) })
}

// InspectImage describes a tag or a catalog image, which it builds if need be. It never pulls: see [IsMissingImage].
func (c *Client) InspectImage(ctx context.Context, name string) (*ImageInfo, error) {
	info := &ImageInfo{}
	if err := c.imageStore(ctx, func(store api.ImageStoreService) error {
		found, err := store.Inspect(ctx, &api.Name{Name: name})
		if err != nil {
			return err
		}
		info.Digest, info.Disk = digest.Digest(found.GetDigest()), found.GetDisk()
		return json.Unmarshal(found.GetConfig(), &info.Config)
	}); err != nil {
		return nil, err
	}
	return info, nil
}

// ExportImage writes a tag or a catalog image as an OCI archive. Its index.json has one entry, with the digest that InspectImage gives.
func (c *Client) ExportImage(ctx context.Context, name string, to io.Writer) error {
	return c.imageStore(ctx, func(store api.ImageStoreService) error {
		for {
			chunk, err := store.Export(ctx, &api.Name{Name: name})
			if err != nil || len(chunk.GetData()) == 0 {
				return err
			}
			if _, err := to.Write(chunk.GetData()); err != nil {
				return err
			}
		}
	})
}

// RemoveImage removes a tag, unless a range uses it.
func (c *Client) RemoveImage(ctx context.Context, name string) error {
	return c.imageStore(ctx, func(store api.ImageStoreService) error {
		_, err := store.Remove(ctx, &api.Name{Name: name})
		return err
	})
}

// PruneImages frees the space that no image or range needs. With all, it first removes the tags that no range uses.
func (c *Client) PruneImages(ctx context.Context, all bool) (pruned *api.Pruned, err error) {
	err = c.imageStore(ctx, func(store api.ImageStoreService) (err error) {
		pruned, err = store.Prune(ctx, &api.PruneRequest{All: all})
		return err
	})
	return pruned, err
}

// ImportImage tags an OCI archive, what "docker save" wrote, a tar of a root
// filesystem, or a qcow2 or bootable raw disk. Any of them may be compressed.
func (c *Client) ImportImage(ctx context.Context, name string, content io.Reader, progress func(string)) error {
	return c.importFile(ctx, name, content, false, progress)
}

// ImportDisk is ImportImage for a disk, which need not have a boot sector.
func (c *Client) ImportDisk(ctx context.Context, name string, content io.Reader, progress func(string)) error {
	return c.importFile(ctx, name, content, true, progress)
}

func (c *Client) importFile(ctx context.Context, name string, content io.Reader, disk bool, progress func(string)) error {
	if err := c.imageStore(ctx, func(store api.ImageStoreService) error {
		if _, err := store.Begin(ctx, &api.Name{Name: name}); err != nil {
			return err
		}
		progress("importing the image " + name)
		sent := newMeter(name, 0, 0, progress)
		if err := upload(ctx, store, "", 0, func(to io.Writer) error { return decompress(ctx, io.MultiWriter(to, sent), content) }); err != nil {
			return err
		}
		sent.checking()
		_, err := store.Finish(ctx, &api.FinishRequest{Disk: disk})
		return err
	}); err != nil {
		return fmt.Errorf("import the image %s: %w", name, err)
	}
	return nil
}

// upload sends the engine what produce writes, even if that then fails.
func upload(ctx context.Context, store api.ImageStoreService, blob string, offset int64, produce func(io.Writer) error) error {
	out := bufio.NewWriterSize(registry.WriterFunc(func(p []byte) (int, error) {
		for data := range slices.Chunk(p, api.ChunkSize) {
			chunk := &api.Chunk{Digest: blob, Offset: offset, Data: data}
			if bytes.Count(data, []byte{0}) == len(data) {
				chunk.Data, chunk.Zeros = nil, uint32(len(data))
			}
			if _, err := store.Write(ctx, chunk); err != nil {
				return 0, err
			}
			offset += int64(len(data))
		}
		return len(p), nil
	}), api.ChunkSize)
	err := produce(out)
	return cmp.Or(out.Flush(), err)
}

func decompress(ctx context.Context, to io.Writer, from io.Reader) error {
	buffered := bufio.NewReader(from)
	head, err := buffered.Peek(10)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	switch {
	case bytes.HasPrefix(head, []byte("\xfd7zXZ\x00")):
		return Pipe(exec.CommandContext(ctx, "xz", "--decompress"), buffered, to)
	case bytes.HasPrefix(head, []byte("BZh")) && bytes.HasSuffix(head, []byte("1AY&SY")):
		_, err := io.Copy(to, bzip2.NewReader(buffered))
		return err
	}
	stream, err := compression.DecompressStream(buffered)
	if err != nil {
		return err
	}
	defer stream.Close()
	if _, err = io.Copy(to, stream); errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("the file is cut short")
	}
	return err
}

// Pipe runs a program as a filter. If that fails, the error has what it said.
func Pipe(cmd *exec.Cmd, from io.Reader, to io.Writer) error {
	var complaint strings.Builder
	cmd.Stdin, cmd.Stdout, cmd.Stderr = from, to, &complaint
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("%s: %s", cmd.Args[0], cmp.Or(strings.TrimSpace(complaint.String()), err.Error()))
	}
	return nil
}
