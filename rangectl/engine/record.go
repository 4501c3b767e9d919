package engine

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"time"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"ranges/rangectl/engine/snapshot"
	"ranges/rangectl/plan"
)

// recordVersion is the version of the stored format of a record.
const recordVersion = 1

// record is what is stored of a range, before any of it is made. Its id, which
// names its file, is all that removing it takes.
type record struct {
	Version int    `json:"version"`
	ID      string `json:"id"`
	Name    string `json:"name"`
	Owner   uint32 `json:"owner"`
	// Stem, for a range that began as a spare, is the name that it had then, and that its tasks still have.
	Stem string `json:"stem,omitempty"`
	// Scratch marks a range that no client knows of: a spare, or one that exists only to be saved as a checkpoint.
	Scratch bool              `json:"scratch,omitempty"`
	Plan    *plan.Plan        `json:"plan"`
	Images  map[string]string `json:"images"` // the digest of each image name
	// These two are what a snapshot needs to know of how the range was started.
	Configs map[string]ocispec.ImageConfig `json:"configs,omitempty"`
	Machine snapshot.Machine               `json:"machine,omitzero"`
	// KernelVersion is the release of the guests' kernel. It is optional.
	KernelVersion string `json:"kernel_version,omitempty"`
	// Draws are the values of its drawn variables, as a JSON object.
	Draws       json.RawMessage   `json:"draws,omitempty"`
	Accelerator string            `json:"accelerator"`
	Labels      map[string]string `json:"labels,omitempty"`
	Lease       string            `json:"lease,omitempty"`
	// Kept frees the range from its lease.
	Kept    bool      `json:"kept,omitempty"`
	Created time.Time `json:"created"`
	Expires time.Time `json:"expires,omitzero"`
}

func (e *Engine) recordsDir() string { return filepath.Join(e.Folders.State, "ranges") }

func (e *Engine) recordPath(id string) string { return filepath.Join(e.recordsDir(), id+".json") }

// save needs no fsync. All that outlasts a crash of the machine is a range's
// containers, and those carry its id.
func (e *Engine) save(r *record) error {
	encoded, err := json.Marshal(r)
	if err != nil {
		return err
	}
	draft := filepath.Join(e.recordsDir(), r.ID+".draft")
	if err = os.WriteFile(draft, encoded, 0o600); err == nil {
		err = os.Rename(draft, e.recordPath(r.ID))
	}
	if err != nil {
		_ = os.Remove(draft)
		return fmt.Errorf("record the range: %w", err)
	}
	return nil
}

// recover takes over what an earlier engine left.
func (e *Engine) recover(ctx context.Context) error {
	if err := os.MkdirAll(e.recordsDir(), 0o700); err != nil {
		return err
	}
	ids, err := e.leftovers(ctx)
	if err != nil {
		return err
	}
	var found []*instance
	for id := range ids {
		r := &record{}
		encoded, err := os.ReadFile(e.recordPath(id))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			// The error may be transient, and the range may be running.
			return fmt.Errorf("read the record of a range: %w", err)
		}
		if json.Unmarshal(encoded, r) != nil || r.Plan == nil {
			r = &record{Version: r.Version, ID: id, Name: "lost-" + id, Scratch: true, Plan: &plan.Plan{}}
		}
		if r.Version > recordVersion {
			return fmt.Errorf("%s was written by a newer rangectl; use that one to remove its ranges", e.recordPath(id))
		}
		found = append(found, e.newInstance(r))
	}
	for _, in := range found {
		in.ticket = e.queue.Charge(sizeOf(in.Plan))
		e.mu.Lock()
		e.ranges[in.Name] = in
		e.mu.Unlock()
		if _, err := os.Stat(in.path(readyFile)); err == nil && !in.Scratch {
			e.adopt(in)
		} else if err := e.remove(ctx, in); err != nil {
			slog.Error("remove a range that never became ready", "range", in.Name, "error", err)
		}
	}
	return nil
}

// leftovers returns the id of every range of which anything is left.
func (e *Engine) leftovers(ctx context.Context) (map[string]bool, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	ids := map[string]bool{}
	containers, listErr := e.daemon.ContainerService().List(ctx, fmt.Sprintf("labels.%q", rangeLabel))
	for _, c := range containers {
		ids[c.Labels[rangeLabel]] = true
	}
	files, err := os.ReadDir(e.recordsDir())
	for _, file := range files {
		if id, ok := strings.CutSuffix(file.Name(), ".json"); ok || file.IsDir() {
			ids[id] = true
		} else if strings.HasSuffix(file.Name(), ".draft") {
			_ = os.Remove(filepath.Join(e.recordsDir(), file.Name()))
		}
	}
	running, _ := os.ReadDir(filepath.Join(e.Folders.Run, "ranges"))
	for _, dir := range running {
		ids[dir.Name()] = true
	}
	return ids, errors.Join(listErr, err)
}
