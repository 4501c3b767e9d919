package dockerfile

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/moby/buildkit/solver/pb"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"ranges/images"
)

const (
	// recordVersion is part of every key, so a new format reads no entry of an old one.
	recordVersion = 1
	recordFile    = "record.json"
	layoutDir     = "layout"

	// maxCache bounds the entries, which share their blobs by hard links.
	maxCache = 20 << 30
	// maxEarlier is how many earlier builds may lend their steps to a new one.
	maxEarlier = 3
)

// record says what a cache entry's blobs are.
type record struct {
	// Image is nil if the build failed.
	Image *ocispec.Descriptor `json:"image,omitempty"`
	// Steps is BuildKit's manifest of the result of each step.
	Steps  *ocispec.Descriptor `json:"steps,omitempty"`
	Traits []string            `json:"traits,omitempty"`
}

func (j *job) entry(key string) string { return filepath.Join(j.cache.Dir, images.Builds, key) }

func readRecord(entry string) (r *record, _ error) {
	encoded, err := os.ReadFile(filepath.Join(entry, recordFile))
	if err != nil {
		return nil, err
	}
	return r, json.Unmarshal(encoded, &r)
}

// get returns the layout and the record of an entry. If there is none it has fill make one, once
// however many processes ask. Steps that fill noted before it failed are kept under another key.
func (j *job) get(ctx context.Context, key string, fill func(layout, *record) error) (dir string, _ *record, _ error) {
	entry, err := j.cache.Get(ctx, images.Builds, key, func(draft string) error {
		l, err := openLayout(filepath.Join(draft, layoutDir))
		if err != nil {
			return err
		}
		r := &record{}
		if err = fill(l, r); err == nil {
			return r.save(ctx, l, draft)
		}
		if r.Steps != nil {
			images.Discard(j.entry(key + "-failed"))
			_, _ = j.cache.Get(ctx, images.Builds, key+"-failed", func(draft string) error { return r.save(ctx, l, draft) })
		}
		return err
	})
	if err != nil {
		return "", nil, err
	}
	r, err := readRecord(entry)
	return filepath.Join(entry, layoutDir), r, err
}

// save moves into an entry the blobs that the record leads to.
func (r *record) save(ctx context.Context, l layout, entry string) error {
	var roots []ocispec.Descriptor
	for _, root := range []*ocispec.Descriptor{r.Image, r.Steps} {
		if root != nil {
			roots = append(roots, *root)
		}
	}
	err := l.keepOnly(ctx, roots...)
	if to := filepath.Join(entry, layoutDir); to != l.dir {
		err = errors.Join(err, os.Rename(l.dir, to))
	}
	return errors.Join(err, os.WriteFile(filepath.Join(entry, recordFile), encode(r), 0o644))
}

// copyOf returns the cache's copy of one of the engine's images, which the engine first gets if need be.
func (j *job) copyOf(ctx context.Context, name string, pull bool) (base, error) {
	sum, err := j.find(ctx, name, pull)
	if err != nil {
		return base{}, err
	}
	dir, r, err := j.get(ctx, images.Key(recordVersion, sum), func(l layout, r *record) error {
		copied, err := l.fetch(ctx, j.client, name)
		if err == nil {
			r.Image = &copied.descriptor
		}
		return err
	})
	if err != nil {
		return base{}, err
	}
	l, err := openLayout(dir)
	if err != nil {
		return base{}, err
	}
	found, err := l.read(ctx, *r.Image)
	return base{found, dir}, err
}

// key covers all that the image depends on. The steps name their bases by digest, and hold the arguments.
func (r *recipe) key() string {
	return images.Key(recordVersion, r.steps.GetDef(), r.metadata, r.files)
}

// traits are what a build can have in common with another: its files, and each of its steps with all that leads up to it.
func (r *recipe) traits() []string {
	found := []string{r.files.String()}
	// A context's attributes list what later steps read too.
	for sum := range r.steps.withSources(func(source *pb.SourceOp) { source.Attrs = nil }).ops() {
		found = append(found, sum)
	}
	return found
}

// borrowSimilar gives a layout the blobs of the earlier builds that are most like
// a new one, and returns their steps. Which of those still hold is for BuildKit to say.
func (j *job) borrowSimilar(l layout, traits []string) (steps []ocispec.Descriptor) {
	type candidate struct {
		*record
		entry  string
		shared int
		used   time.Time
	}
	wanted := map[string]bool{}
	for _, trait := range traits {
		wanted[trait] = true
	}
	var candidates []candidate
	entries, _ := os.ReadDir(j.entry(""))
	for _, entry := range entries {
		c := candidate{entry: j.entry(entry.Name())}
		info, err := entry.Info()
		if c.record, _ = readRecord(c.entry); err != nil || c.record == nil || c.Steps == nil || strings.Contains(entry.Name(), ".") {
			continue
		}
		c.used, c.shared = info.ModTime(), len(slices.DeleteFunc(c.Traits, func(trait string) bool { return !wanted[trait] }))
		// Any two builds may have one base, or no files.
		if c.shared > 1 {
			candidates = append(candidates, c)
		}
	}
	slices.SortFunc(candidates, func(a, b candidate) int { return cmp.Or(b.shared-a.shared, b.used.Compare(a.used)) })
	for _, c := range candidates[:min(len(candidates), maxEarlier)] {
		if images.Use(c.entry) && l.borrow(filepath.Join(c.entry, layoutDir)) == nil {
			steps = append(steps, *c.Steps)
		}
	}
	return steps
}
