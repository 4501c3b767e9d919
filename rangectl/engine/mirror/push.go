package mirror

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sys/unix"

	"ranges/images"
	"ranges/rangectl/engine/snapshot"
	"ranges/rangectl/registry"
)

// Push puts a folder's files in the registry under some tags.
func (m Mirror) Push(ctx context.Context, dir, key string, tags ...string) error {
	if m == "" {
		return nil
	}
	return m.explain(m.push(ctx, dir, key, tags))
}

// Withdraw gives a tag to an entry with no key and no files, since few registries let one be deleted.
func (m Mirror) Withdraw(ctx context.Context, tag string) error {
	if m == "" {
		return nil
	}
	empty, err := os.MkdirTemp("", "rangectl-")
	if err != nil {
		return err
	}
	defer os.Remove(empty)
	return m.Push(ctx, empty, "", tag)
}

func (m Mirror) push(ctx context.Context, dir, key string, tags []string) error {
	remote, err := m.open(ctx, tags[0])
	if err != nil {
		return err
	}
	c := contents{Key: key, Files: map[string]file{}}
	artifact := ocispec.Manifest{SchemaVersion: 2, MediaType: ocispec.MediaTypeImageManifest, Layers: []ocispec.Descriptor{}}
	if err := fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || name == images.ManifestName {
			return err
		}
		c.Files[name], err = pushFile(ctx, remote, filepath.Join(dir, name), filepath.Dir(dir))
		artifact.Layers = append(artifact.Layers, c.Files[name].Layer)
		return err
	}); err != nil {
		return err
	}
	encoded, _ := json.Marshal(c) // of strings, numbers and times
	if artifact.Config, err = remote.PushDocument(ctx, contentsType, encoded); err != nil {
		return err
	}
	encoded, _ = json.Marshal(artifact)
	for _, tag := range tags {
		if remote, err = m.open(ctx, tag); err == nil {
			_, err = remote.PushDocument(ctx, artifact.MediaType, encoded)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// pushFile compresses into a file with no name, since a registry must be told the digest first.
func pushFile(ctx context.Context, remote *registry.Remote, path, scratch string) (f file, _ error) {
	from, err := os.Open(path)
	if err != nil {
		return f, err
	}
	defer from.Close()
	spool, err := os.OpenFile(scratch, os.O_RDWR|unix.O_TMPFILE, 0o600)
	if err != nil {
		return f, err
	}
	defer spool.Close()
	digester := digest.SHA256.Digester()
	w, err := registry.Compress(io.MultiWriter(spool, digester.Hash()), runtime.GOMAXPROCS(0))
	if err != nil {
		return f, err
	}
	err = errors.Join(snapshot.Pack(w, from), w.Close())
	info, statErr := from.Stat()
	size, seekErr := spool.Seek(0, io.SeekCurrent)
	if err := errors.Join(err, statErr, seekErr); err != nil {
		return f, err
	}
	f = file{info.Size(), info.ModTime(), ocispec.Descriptor{MediaType: fileType, Digest: digester.Digest(), Size: size}}
	return f, remote.Push(ctx, f.Layer, func(to io.Writer) error {
		_, err := io.Copy(to, io.NewSectionReader(spool, 0, size))
		return err
	})
}
