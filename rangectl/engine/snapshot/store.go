// Package snapshot owns named snapshots. They are users' data: each appears whole
// or not at all, is checked before it is used, and needs no file from outside itself.
//
// [Store.Begin] gives a [Draft], whose files come from the shim or from
// [Draft.Unpack], and [Draft.Publish] gives it its name. [Store.Open] gives a
// checked [Snapshot], whose files can be started from or passed to [Pack].
// A manifest from elsewhere must come through [Decode].
package snapshot

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"

	"github.com/opencontainers/go-digest"
	"golang.org/x/sync/errgroup"

	"ranges/rangectl/api"
	"ranges/rangectl/plan"
)

// The manifest's digest is in a file beside it.
const manifestFile, sumFile = "manifest.json", "manifest.digest"

// Store is the snapshots of one engine, in a folder for each uid.
type Store struct {
	dir     string
	digests digests
}

// NewStore opens a store, and removes what an engine that was killed had half made or half removed.
func NewStore(dir string) (*Store, error) {
	s := &Store{dir: dir}
	return s, errors.Join(os.RemoveAll(s.drafts()), os.MkdirAll(s.drafts(), 0o700))
}

func (s *Store) drafts() string { return filepath.Join(s.dir, "drafts") }

func (s *Store) home(uid uint32) string { return filepath.Join(s.dir, fmt.Sprint(uid)) }

func (s *Store) place(uid uint32, name string) (string, error) {
	if !plan.Name.Allows(name) {
		return "", api.Refusef("%q cannot name a snapshot: use %s", name, plan.Name.Rule)
	}
	return filepath.Join(s.home(uid), name), nil
}

func (s *Store) find(uid uint32, name string) (string, error) {
	dir, err := s.place(uid, name)
	if _, missing := os.Lstat(dir); err == nil && missing != nil {
		err = api.Refusef("there is no snapshot %q; see: rangectl snapshots ls", name)
	}
	return dir, err
}

// Snapshot is a snapshot on disk.
type Snapshot struct {
	*Manifest
	Name, Dir string
	// Fault is why a snapshot that [Store.List] gives cannot be used. It then has no manifest.
	Fault error
}

// Path returns where one of the manifest's files is.
func (s *Snapshot) Path(file string) string { return filepath.Join(s.Dir, file) }

func read(dir string) *Snapshot {
	s := &Snapshot{Name: filepath.Base(dir), Dir: dir}
	encoded, err := os.ReadFile(s.Path(manifestFile))
	if sum, _ := os.ReadFile(s.Path(sumFile)); err != nil || string(sum) != digest.FromBytes(encoded).String() {
		s.Fault = errors.New("its manifest is damaged")
	} else {
		s.Manifest, s.Fault = Decode(encoded)
	}
	return s
}

// Open returns a snapshot, every file of which is as it was written.
func (s *Store) Open(uid uint32, name string) (*Snapshot, error) {
	dir, err := s.find(uid, name)
	if err != nil {
		return nil, err
	}
	found := read(dir)
	if err = found.Fault; err == nil {
		err = s.check(dir, found.Files)
	}
	if err != nil {
		return nil, api.Refusef("the snapshot %s cannot be used: %v", name, err)
	}
	return found, nil
}

func (s *Store) check(dir string, files map[string]File) error {
	var group errgroup.Group
	group.SetLimit(runtime.NumCPU())
	for name, want := range files {
		group.Go(func() error {
			if got, err := s.digests.of(filepath.Join(dir, name)); err != nil {
				return fmt.Errorf("its file %s is damaged: %w", name, cmp.Or(errors.Unwrap(err), err))
			} else if got != want {
				return fmt.Errorf("its file %s is damaged", name)
			}
			return nil
		})
	}
	return group.Wait()
}

// List returns a uid's snapshots by name, having read only their manifests.
func (s *Store) List(uid uint32) (list []*Snapshot, _ error) {
	entries, err := os.ReadDir(s.home(uid))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		list = append(list, read(filepath.Join(s.home(uid), entry.Name())))
	}
	return list, err
}

// Remove removes a snapshot. Ranges that started from it hold its files open, and carry on.
func (s *Store) Remove(uid uint32, name string) error {
	dir, err := s.find(uid, name)
	if err != nil {
		return err
	}
	doomed := filepath.Join(s.drafts(), rand.Text())
	if err := os.Rename(dir, doomed); err != nil {
		return err
	}
	return os.RemoveAll(doomed)
}
