package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sys/unix"

	"ranges/images"
	"ranges/rangectl/api"
)

const (
	// importedFile holds the file that is being imported. Each blob of a pull is beside it, under its digest.
	importedFile = "import"
	// spareBytes of the state folder's disk are never filled by an arrival.
	spareBytes = 512 << 20
)

// Arrival is an image on its way in, under one name for one uid. It waits in a
// folder of its own, where the blobs of an interrupted pull stay for the next.
type Arrival struct {
	s      *Store
	uid    uint32
	name   string
	dir    string
	unlock func()

	mu sync.RWMutex
	// wanted has the size of each blob that may be written. It is nil once the arrival is closed.
	wanted map[digest.Digest]int64
}

func (s *Store) arrivalsDir() string { return filepath.Join(s.State, "arrivals") }

func (s *Store) lockArrival(ctx context.Context, key string) (unlock func(), _ error) {
	return images.Lock(ctx, filepath.Join(s.Dir, "arrival-"+key+".lock"))
}

// Begin starts an arrival, once the uid has no other of that name.
func (s *Store) Begin(ctx context.Context, uid uint32, name string) (_ *Arrival, err error) {
	if err := checkName(name); err != nil {
		return nil, err
	}
	key := fmt.Sprint(uid, "-", images.Key(images.ShortName(name)))
	a := &Arrival{s: s, uid: uid, name: name, dir: filepath.Join(s.arrivalsDir(), key), wanted: map[digest.Digest]int64{"": images.MaxDiskBytes}}
	if a.unlock, err = s.lockArrival(ctx, key); err != nil {
		return nil, err
	}
	if err := errors.Join(os.MkdirAll(a.dir, 0o700), os.RemoveAll(a.path(""))); err != nil {
		a.unlock()
		return nil, err
	}
	return a, nil
}

// Close ends the arrival.
func (a *Arrival) Close() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.wanted = nil
	_ = os.Remove(a.path(""))
	_ = os.Remove(a.dir) // unless it holds part of a pull
	a.unlock()
}

func (a *Arrival) path(blob digest.Digest) string {
	if blob == "" {
		return filepath.Join(a.dir, importedFile)
	}
	return filepath.Join(a.dir, blob.Encoded())
}

// Write appends to the imported file, or to a blob that has been asked for.
func (a *Arrival) Write(chunk *api.Chunk) error {
	a.mu.RLock()
	defer a.mu.RUnlock()
	blob, data := digest.Digest(chunk.GetDigest()), chunk.GetData()
	size, ok := a.wanted[blob]
	if !ok {
		return api.Refusef("the blob %.80q was not asked for", blob)
	}
	file, err := os.OpenFile(a.path(blob), os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	end := chunk.GetOffset() + int64(len(data)) + int64(chunk.GetZeros())
	switch {
	case err != nil:
		return err
	case info.Size() != chunk.GetOffset():
		return api.Refusef("a chunk starts at %d, but %d bytes have arrived", chunk.GetOffset(), info.Size())
	case end > size:
		return api.Refusef("it is larger than its limit of %d bytes", size)
	}
	if err := Room(a.dir, int64(len(data))); err != nil {
		return err
	}
	_, err = (&images.Sparse{File: file, Offset: info.Size()}).Write(data)
	return cmp.Or(err, file.Truncate(end))
}

// Import tags the file that has been written.
func (a *Arrival) Import(ctx context.Context, disk bool) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.wanted == nil {
		return context.Canceled
	}
	file, err := os.Open(a.path(""))
	if errors.Is(err, os.ErrNotExist) {
		return errors.New("it is empty")
	} else if err != nil {
		return err
	}
	defer file.Close()
	whole, err := sectionOf(file)
	if err != nil {
		return err
	}
	head, err := images.Head(file)
	if err != nil {
		return err
	}
	var target ocispec.Descriptor
	found := blobs{}
	if disk = disk || images.LooksLikeDisk(head); disk {
		if _, _, err := images.ReadDisk(head, whole.Size()); err != nil {
			return err
		}
		var spare *os.File
		if spare, err = os.OpenFile(a.dir, os.O_RDWR|unix.O_TMPFILE, 0o600); err != nil {
			return err
		}
		defer spare.Close()
		target, err = found.addDisk(ctx, whole, spare)
	} else {
		target, err = found.addArchive(ctx, whole, a.name)
	}
	if err != nil {
		return err
	}
	ctx, release, err := a.s.lease(ctx)
	if err != nil {
		return err
	}
	defer release()
	p, err := readParts(ctx, found, target)
	if err != nil {
		return err
	}
	if disk {
		// Its digests are our own work.
		return a.keep(ctx, found, p, 0)
	}
	return a.admit(ctx, found, p)
}

func (a *Arrival) admit(ctx context.Context, from content.Provider, p *parts) error {
	unpacked, err := vet(ctx, from, p)
	if err != nil {
		return err
	}
	return a.keep(ctx, from, p, unpacked)
}

// keep tags an image that is known to be sound.
func (a *Arrival) keep(ctx context.Context, from content.Provider, p *parts, unpacked int64) error {
	// Its first start unpacks it, and then packs that.
	if err := Room(a.dir, p.size()+2*unpacked); err != nil {
		return err
	}
	if err := a.s.save(ctx, from, p, map[string]string{ownerLabel(a.uid): "supplied"}); err != nil {
		return err
	}
	return a.s.tag(ctx, a.uid, a.name, p.documents[0])
}

// Room refuses to put that many more bytes in a folder if they would fill its disk.
func Room(dir string, bytes int64) error {
	var fs unix.Statfs_t
	if err := unix.Statfs(dir, &fs); err != nil {
		return err
	}
	if free := int64(fs.Bavail) * fs.Bsize; bytes > free-spareBytes {
		return fmt.Errorf("the engine's disk has %d MiB free and needs %d; see: rangectl images prune --help", free>>20, (bytes+spareBytes)>>20)
	}
	return nil
}
