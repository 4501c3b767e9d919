package snapshot

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"time"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"ranges/rangectl/plan"
	shim "ranges/shim/api"
)

// Version is the version of the stored format. It covers the manifest, with the plan in it, and the files.
const Version = 1

// ModulesFile is the disk of the modules of the kernel that the guests were running.
const ModulesFile = "modules"

// Manifest describes a snapshot.
type Manifest struct {
	Version int        `json:"version"`
	Created time.Time  `json:"created"`
	Plan    *plan.Plan `json:"plan"`
	// Draws are the values that the range's variables had, as a JSON object.
	Draws   json.RawMessage `json:"draws,omitempty"`
	Machine Machine         `json:"machine"`
	// KernelVersion is the release of the guests' kernel. It is optional.
	KernelVersion string `json:"kernel_version,omitempty"`
	// Images are by the names that the plan has for them.
	Images map[string]Image `json:"images"`
	// Files are by their paths in the snapshot.
	Files map[string]File `json:"files"`
}

// Image is an image that a guest was started from.
type Image struct {
	Digest digest.Digest       `json:"digest"`
	Config ocispec.ImageConfig `json:"config"`
}

// File is what a file must be. Its digest is that of its packed form.
type File struct {
	Digest digest.Digest `json:"digest"`
	Size   int64         `json:"size"`
}

// Machine is all that saved memory is tied to.
type Machine struct {
	Accelerator string `json:"accelerator"`
	// QEMU is its release, such as "7.2".
	QEMU      string `json:"qemu"`
	Devices   uint32 `json:"devices"`
	Processor string `json:"processor"`
}

// MachineOf describes a host.
func MachineOf(host *shim.Host) Machine {
	var major, minor int
	_, _ = fmt.Sscanf(host.GetQemuVersion(), "%d.%d", &major, &minor)
	return Machine{host.GetAccelerator(), fmt.Sprintf("%d.%d", major, minor), host.GetDevices(), host.GetProcessor()}
}

// Differs says why memory that was saved on this machine cannot be resumed on another, or nothing if it can.
func (m Machine) Differs(now Machine) string {
	switch {
	case m.Accelerator != now.Accelerator:
		return fmt.Sprintf("it was saved under %s, and this is %s", m.Accelerator, now.Accelerator)
	case m.QEMU != now.QEMU:
		return fmt.Sprintf("it was saved by QEMU %s, and this is %s", m.QEMU, now.QEMU)
	case m.Processor != now.Processor:
		return "it was saved on another kind of CPU"
	case m.Devices < 1 || m.Devices > now.Devices:
		return fmt.Sprintf("it was saved with device set %d, and this rangectl has sets 1 to %d", m.Devices, now.Devices)
	}
	return ""
}

// GuestsFolder has a folder for each guest, as the shim saves it.
const GuestsFolder = "guests"

// ImageFile is the path of the EROFS of an image in the plan.
func (m *Manifest) ImageFile(name string) string {
	return fmt.Sprint("image", slices.Index(slices.Sorted(maps.Keys(m.Images)), name))
}

// limits returns the files that the snapshot must have, and how large each may be.
func (m *Manifest) limits() map[string]int64 {
	limits := map[string]int64{ModulesFile: 4 << 30}
	for name := range m.Images {
		limits[m.ImageFile(name)] = 1 << 40
	}
	for _, g := range m.Plan.Guests {
		for file, limit := range map[string]int64{
			shim.DiskFile: int64(g.DiskGB) << 30, shim.MemoryFile: int64(g.MemoryMB+g.MemoryMB/8+512) << 20,
			shim.StateFile: 64 << 20, shim.ConsoleFile: 1 << 20,
		} {
			limits[path.Join(GuestsFolder, g.Name, file)] = limit
		}
	}
	return limits
}

// Decode reads a manifest, and makes sure that its plan is sound and its paths are the ones that the plan implies.
func Decode(encoded []byte) (*Manifest, error) {
	var m Manifest
	err := json.Unmarshal(encoded, &m)
	switch {
	case m.Version > Version:
		return nil, fmt.Errorf("it has format %d, which takes a newer rangectl", m.Version)
	case err != nil:
		return nil, fmt.Errorf("read its manifest: %w", err)
	case m.Version < 1 || m.Plan == nil:
		return nil, errors.New("its manifest is not a snapshot's")
	}
	if err := m.Plan.Check(); err != nil {
		return nil, err
	}
	for _, g := range m.Plan.Guests {
		if g.Opaque != nil || len(g.Images()) > 1 {
			return nil, fmt.Errorf("its guest %s is opaque or has extra disks, which no snapshot can hold", g.Name)
		}
		if _, ok := m.Images[g.Image]; !ok {
			return nil, fmt.Errorf("it lacks the image %s", g.Image)
		}
	}
	if len(m.Images) > len(m.Plan.Guests) {
		return nil, errors.New("it has images that no guest uses")
	}
	limits := m.limits()
	for name, limit := range limits {
		if file, ok := m.Files[name]; !ok || file.Digest.Validate() != nil || file.Size < 0 || file.Size > limit {
			return nil, fmt.Errorf("its manifest has no sound entry for %s", name)
		}
	}
	if len(m.Files) != len(limits) {
		return nil, errors.New("its manifest lists files that are not a snapshot's")
	}
	return &m, nil
}
