package snapshot

import (
	"fmt"
	"io/fs"
	"os"
	"sync"
	"syscall"

	"github.com/opencontainers/go-digest"
	"golang.org/x/sync/singleflight"
)

// digests remembers what files hold, so that each is read once in an engine's
// life. Any write to a file changes its ctime, which nothing can set back.
type digests struct {
	known   sync.Map // of a stamp to a digest
	reading singleflight.Group
}

type stamp struct {
	device, inode uint64
	changed       syscall.Timespec
	size          int64
}

func stampOf(info fs.FileInfo) stamp {
	stat := info.Sys().(*syscall.Stat_t)
	return stamp{stat.Dev, stat.Ino, stat.Ctim, stat.Size}
}

func (d *digests) of(path string) (File, error) {
	file, err := os.Open(path)
	if err != nil {
		return File{}, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return File{}, err
	}
	key := stampOf(info)
	sum, err, _ := d.reading.Do(fmt.Sprint(key), func() (any, error) {
		if sum, ok := d.known.Load(key); ok {
			return sum, nil
		}
		digester := digest.Canonical.Digester()
		if err := Pack(digester.Hash(), file); err != nil {
			return digest.Digest(""), err
		}
		d.known.Store(key, digester.Digest())
		return digester.Digest(), nil
	})
	return File{sum.(digest.Digest), info.Size()}, err
}

// link gives a file that has just been checked another name, which changes its ctime and nothing in it.
func (d *digests) link(from, to string, is File) error {
	if err := os.Link(from, to); err != nil {
		return err
	}
	info, err := os.Stat(to)
	if err == nil {
		d.known.Store(stampOf(info), is.Digest)
	}
	return err
}
