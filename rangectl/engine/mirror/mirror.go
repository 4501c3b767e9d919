// Package mirror owns the copies of cache entries in an OCI registry, by which what one machine has made reaches the others.
//
// An entry is an artifact, tagged with its kind and key. Each of its files is a layer, packed
// as a snapshot's are. Files keep their times, which the keys of other entries depend on.
package mirror

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/errgroup"

	"ranges/images"
	"ranges/rangectl/engine/snapshot"
	"ranges/rangectl/registry"
)

const (
	contentsType = "application/vnd.rangectl.entry.v1+json"
	fileType     = "application/vnd.rangectl.entry.file.v1+zstd"
)

// Mirror is a repository of a registry. The empty one has nothing, and keeps nothing.
type Mirror string

// contents is an artifact's configuration.
type contents struct {
	Key   string          `json:"key"`
	Files map[string]file `json:"files"`
}

type file struct {
	Size     int64              `json:"size"`
	Modified time.Time          `json:"modified"`
	Layer    ocispec.Descriptor `json:"layer"`
}

// Entry is a cache entry in the registry.
type Entry struct {
	contents
	remote *registry.Remote
}

// Tag names an entry in the repository.
func Tag(kind, key string) string { return kind + "-" + key }

func (m Mirror) open(ctx context.Context, tag string) (*registry.Remote, error) {
	return registry.Open(ctx, string(m)+":"+tag, func(step string) { slog.Warn("use the repository", "step", step) })
}

func (m Mirror) explain(err error) error {
	if err != nil {
		return fmt.Errorf("use the repository %s: %w", m, err)
	}
	return nil
}

// Get is [images.Cache.Get] for an entry that is built once for all machines. With no build, it must have been.
func (m Mirror) Get(ctx context.Context, cache images.Cache, kind, key string, build func(dir string) error) (string, error) {
	return cache.Get(ctx, kind, key, func(dir string) error {
		switch found, err := m.Find(ctx, Tag(kind, key)); {
		case err != nil:
			return err
		case found != nil:
			cache.Say("fetching %s to this node", Tag(kind, key[:min(len(key), 12)]))
			return found.Unpack(ctx, dir)
		case build == nil:
			return m.explain(fmt.Errorf("it no longer has %s", Tag(kind, key)))
		}
		if err := build(dir); err != nil {
			return err
		}
		return m.Push(ctx, dir, key, Tag(kind, key))
	})
}

// Share pushes a folder as an entry, unless the registry has that.
func (m Mirror) Share(ctx context.Context, dir, kind, key string, progress func(string)) error {
	remote, err := m.open(ctx, Tag(kind, key))
	if err == nil {
		_, err = remote.Resolve(ctx)
	}
	if !errdefs.IsNotFound(err) {
		return m.explain(err)
	}
	progress(fmt.Sprintf("pushing %s to %s", Tag(kind, key[:min(len(key), 12)]), m))
	return m.Push(ctx, dir, key, Tag(kind, key))
}

// Find returns the entry with a tag, or nil.
func (m Mirror) Find(ctx context.Context, tag string) (*Entry, error) {
	if m == "" {
		return nil, nil
	}
	remote, err := m.open(ctx, tag)
	if err != nil {
		return nil, m.explain(err)
	}
	target, err := remote.Resolve(ctx)
	if errdefs.IsNotFound(err) {
		return nil, nil
	}
	e := &Entry{remote: remote}
	var config []byte
	if err == nil {
		_, config, err = remote.Artifact(ctx, target, contentsType)
	}
	if errors.Is(err, registry.ErrOtherKind) {
		err = fmt.Errorf("its tag %s is not one of rangectl's", tag)
	}
	if err == nil {
		err = json.Unmarshal(config, &e.contents)
	}
	if err != nil {
		return nil, m.explain(err)
	}
	return e, nil
}

// Folders returns those at the top of the entry.
func (e *Entry) Folders() (names []string) {
	for _, path := range slices.Sorted(maps.Keys(e.Files)) {
		if name, _, ok := strings.Cut(path, "/"); ok && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// Unpack writes the entry's files into an empty folder.
func (e *Entry) Unpack(ctx context.Context, dir string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(4)
	for name, f := range e.Files {
		group.Go(func() error {
			if err := e.unpackFile(ctx, root, name, f); err != nil {
				return fmt.Errorf("fetch %s from the registry: %w", name, err)
			}
			return nil
		})
	}
	return group.Wait()
}

func (e *Entry) unpackFile(ctx context.Context, root *os.Root, name string, f file) error {
	if err := root.MkdirAll(filepath.Dir(name), 0o700); err != nil {
		return err
	}
	to, err := root.Create(name)
	if err != nil {
		return err
	}
	defer to.Close()
	if err := e.remote.ReadLayer(ctx, f.Layer, io.Discard, func(packed io.Reader) error { return snapshot.Unpack(to, packed, f.Size) }); err != nil {
		return err
	}
	return cmp.Or(to.Truncate(f.Size), root.Chtimes(name, time.Time{}, f.Modified))
}
