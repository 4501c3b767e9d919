package engine

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"sync"

	"google.golang.org/protobuf/types/known/emptypb"

	"ranges/rangectl/api"
	"ranges/rangectl/engine/snapshot"
	"ranges/rangectl/engine/store"
)

// transferCaller implements [api.SnapshotTransferService] for one connection.
type transferCaller struct {
	e   *Engine
	uid uint32
	// connected ends with the client's connection.
	connected context.Context

	mu sync.Mutex
	// These are set for a snapshot that is leaving.
	open    *snapshot.Snapshot
	reading map[string]*io.PipeReader
	// These are set for one that is arriving.
	manifest  *snapshot.Manifest
	draft     *snapshot.Draft
	writing   map[string]*unpacking
	unpackers sync.WaitGroup
}

// unpacking is a file on its way into a draft.
type unpacking struct {
	packed *io.PipeWriter
	// wait returns once the file is complete, or cannot be.
	wait func() error
}

// maxOpenFiles bounds the buffers that one connection can make the engine hold.
const maxOpenFiles = 16

var errTransferOrder = api.Refusef("the calls of a snapshot's transfer are out of order")

func (c *transferCaller) Open(_ context.Context, req *api.Name) (*api.SnapshotManifest, error) {
	found, err := c.e.snapshots.Open(c.uid, req.GetName())
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.open != nil {
		return nil, errTransferOrder
	}
	c.open, c.reading = found, map[string]*io.PipeReader{}
	encoded, err := json.Marshal(found.Manifest)
	return &api.SnapshotManifest{Name: found.Name, Json: encoded}, err
}

func (c *transferCaller) Read(_ context.Context, req *api.SnapshotRead) (*api.SnapshotPart, error) {
	packed, err := c.reader(req.GetFile(), req.GetFirst())
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(io.LimitReader(packed, api.ChunkSize))
	return &api.SnapshotPart{Data: data, Last: len(data) < api.ChunkSize}, err
}

func (c *transferCaller) reader(name string, first bool) (*io.PipeReader, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if earlier := c.reading[name]; earlier != nil && !first {
		return earlier, nil
	} else if earlier != nil {
		_ = earlier.Close()
	}
	if c.open == nil || !first {
		return nil, errTransferOrder
	}
	want, ok := c.open.Files[name]
	if !ok {
		return nil, api.Refusef("the snapshot has no file %q", name)
	}
	file, err := os.Open(c.open.Path(name))
	if err != nil {
		return nil, fmt.Errorf("read its file %s: %w", name, errors.Unwrap(err))
	}
	r, w := io.Pipe()
	c.reading[name] = r
	stop := context.AfterFunc(c.connected, func() { _ = r.Close() })
	go func() {
		defer stop()
		defer file.Close()
		verifier := want.Digest.Verifier()
		err := snapshot.Pack(io.MultiWriter(w, verifier), file)
		if err == nil && !verifier.Verified() {
			err = errors.New("it was replaced while it was being read")
		}
		w.CloseWithError(err)
	}()
	return r, nil
}

func (c *transferCaller) Receive(_ context.Context, req *api.SnapshotManifest) (*api.SnapshotFiles, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.writing != nil {
		return nil, errTransferOrder
	}
	manifest, err := snapshot.Decode(req.GetJson())
	if err != nil {
		return nil, err
	}
	draft, err := c.e.snapshots.Begin(c.uid, req.GetName())
	if err != nil {
		return nil, err
	}
	c.manifest, c.draft, c.writing = manifest, draft, map[string]*unpacking{}
	context.AfterFunc(c.connected, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.settle()
		_ = draft.Close()
	})
	return &api.SnapshotFiles{Files: slices.DeleteFunc(slices.Sorted(maps.Keys(manifest.Files)), func(name string) bool {
		return draft.Reuse(name, manifest.Files[name])
	})}, nil
}

// settle ends all writing to the draft, so that what is checked is what stays. It needs the lock.
func (c *transferCaller) settle() {
	for _, file := range c.writing {
		file.packed.CloseWithError(errTransferOrder)
	}
	c.unpackers.Wait()
	c.draft = nil
}

func (c *transferCaller) Write(_ context.Context, part *api.SnapshotPart) (*emptypb.Empty, error) {
	file, err := c.writer(part.GetFile())
	if err != nil {
		return nil, err
	}
	if err := store.Room(c.e.Folders.State, int64(len(part.GetData()))); err != nil {
		return nil, err
	}
	if _, err := file.packed.Write(part.GetData()); err != nil || part.GetLast() {
		_ = file.packed.Close()
		c.mu.Lock()
		delete(c.writing, part.GetFile())
		c.mu.Unlock()
		if err := cmp.Or(file.wait(), err); err != nil {
			return nil, fmt.Errorf("its file %.100s: %w", part.GetFile(), err)
		}
	}
	return &emptypb.Empty{}, nil
}

func (c *transferCaller) writer(name string) (*unpacking, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.draft == nil || c.writing[name] == nil && len(c.writing) == maxOpenFiles {
		return nil, errTransferOrder
	}
	if c.writing[name] == nil {
		r, w := io.Pipe()
		draft := c.draft
		c.writing[name] = &unpacking{w, sync.OnceValue(func() error {
			defer r.Close()
			return draft.Unpack(c.manifest, name, r)
		})}
		wait := c.writing[name].wait
		c.unpackers.Go(func() { _ = wait() })
	}
	return c.writing[name], nil
}

func (c *transferCaller) Publish(context.Context, *emptypb.Empty) (*emptypb.Empty, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	draft := c.draft
	if draft == nil {
		return nil, errTransferOrder
	}
	c.settle()
	return &emptypb.Empty{}, draft.Publish(c.manifest)
}
