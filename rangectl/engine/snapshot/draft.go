package snapshot

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"sync"

	"github.com/opencontainers/go-digest"
	"golang.org/x/sync/errgroup"

	"ranges/images"
	"ranges/rangectl/api"
)

// Draft is a snapshot that is being written. It must be closed.
type Draft struct {
	Dir   string
	store *Store
	uid   uint32
	final string
}

// Begin starts a snapshot under a name that is free.
func (s *Store) Begin(uid uint32, name string) (*Draft, error) {
	final, err := s.place(uid, name)
	if err != nil {
		return nil, err
	}
	if _, err := os.Lstat(final); err == nil {
		return nil, taken(name)
	}
	d := &Draft{store: s, uid: uid, final: final}
	if d.Dir, err = os.MkdirTemp(s.drafts(), ""); err != nil {
		return nil, err
	}
	if err := os.Mkdir(filepath.Join(d.Dir, GuestsFolder), 0o700); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

func taken(name string) error {
	return api.Refusef("there is a snapshot %s already; choose another name, or first run: rangectl snapshots rm %[1]s", name)
}

// Close removes the draft, unless it has been published.
func (d *Draft) Close() error { return os.RemoveAll(d.Dir) }

// Reuse adds a file without copying it, if another of the uid's snapshots has it undamaged.
func (d *Draft) Reuse(name string, want File) bool {
	others, _ := d.store.List(d.uid)
	for _, other := range others {
		if other.Fault != nil {
			continue
		}
		for theirs, file := range other.Files {
			if file == want && d.store.check(other.Dir, map[string]File{theirs: want}) == nil {
				to := filepath.Join(d.Dir, name)
				return os.MkdirAll(filepath.Dir(to), 0o700) == nil && d.store.digests.link(other.Path(theirs), to, want) == nil
			}
		}
	}
	return false
}

// Copy adds a file that never changes, and that other snapshots are likely to have too.
func (d *Draft) Copy(name, source string) error {
	want, err := d.store.digests.of(source)
	if err != nil || d.Reuse(name, want) {
		return err
	}
	from, err := os.Open(source)
	if err != nil {
		return err
	}
	defer from.Close()
	return d.create(name, func(to *os.File) error { return images.CopySparse(to, from) })
}

// Unpack adds one of the files of a manifest that [Decode] has passed, from its packed form.
func (d *Draft) Unpack(m *Manifest, name string, packed io.Reader) error {
	file, ok := m.Files[name]
	if !ok {
		return fmt.Errorf("the snapshot has no file %q", name)
	}
	return d.create(name, func(to *os.File) error { return errors.Join(Unpack(to, packed, file.Size), to.Truncate(file.Size)) })
}

func (d *Draft) create(name string, fill func(*os.File) error) error {
	path := filepath.Join(d.Dir, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(fill(file), file.Close())
}

// Publish puts the snapshot safely on disk, and then gives it its name. A manifest
// with no Files is given them; one that has them is held to them.
func (d *Draft) Publish(m *Manifest) error {
	if m.Files == nil {
		if err := d.describe(m); err != nil {
			return err
		}
	}
	encoded, err := json.MarshalIndent(m, "", " ")
	if err == nil {
		_, err = Decode(encoded)
	}
	if err = cmp.Or(err, d.store.check(d.Dir, m.Files)); err != nil {
		return err
	}
	home := filepath.Dir(d.final)
	if err := cmp.Or(
		os.WriteFile(filepath.Join(d.Dir, manifestFile), encoded, 0o600),
		os.WriteFile(filepath.Join(d.Dir, sumFile), []byte(digest.FromBytes(encoded)), 0o600),
		filepath.WalkDir(d.Dir, func(path string, _ fs.DirEntry, err error) error { return cmp.Or(err, fsync(path)) }),
		os.MkdirAll(home, 0o700),
	); err != nil {
		return err
	}
	// A folder with anything in it is never replaced.
	if err := os.Rename(d.Dir, d.final); errors.Is(err, fs.ErrExist) {
		return taken(filepath.Base(d.final))
	} else if err != nil {
		return err
	}
	return errors.Join(fsync(home), fsync(d.store.dir))
}

func (d *Draft) describe(m *Manifest) error {
	m.Files = map[string]File{}
	var mu sync.Mutex
	var group errgroup.Group
	group.SetLimit(2 * runtime.NumCPU())
	for name := range m.limits() {
		group.Go(func() error {
			path := filepath.Join(d.Dir, name)
			group.TryGo(func() error { return fsync(path) }) // the disk can be getting on with it meanwhile
			file, err := d.store.digests.of(path)
			mu.Lock()
			defer mu.Unlock()
			m.Files[name] = file
			return err
		})
	}
	return group.Wait()
}

func fsync(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}
