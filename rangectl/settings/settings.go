// Package settings owns where rangectl keeps things and what the environment and the machine's configuration say.
package settings

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"ranges/images"
)

// The system engine, which is the one that users other than root reach.
const (
	SystemSocket = runRoot + "/engine.sock"
	SystemGroup  = "rangectl"
	// ConfigFile holds what "rangectl setup" was told.
	ConfigFile = "/etc/rangectl/engine.json"

	runRoot = "/run/rangectl"
)

// Environment variables.
const (
	StateVariable     = "XDG_STATE_HOME"
	HostVariable      = "INSPECT_RANGES_HOST"
	UplinkVariable    = "INSPECT_RANGES_UPLINK_NETWORK"
	TemplatesVariable = "RANGECTL_TEMPLATES_GB"
	IdleVariable      = "RANGECTL_IDLE_S"
	DiskFullVariable  = "RANGECTL_DISK_FULL_S"
	AttackBoxVariable = "INSPECT_RANGES_ATTACK_BOX"
	// ScheduleVariable is a cluster's client's. The two after it are its engines'.
	ScheduleVariable   = "RANGECTL_SCHEDULE_S"
	RepositoryVariable = "RANGECTL_REPOSITORY"
	NetworksVariable   = "RANGECTL_CLUSTER_NETWORKS"
)

// Cluster returns the Kubernetes namespace that the environment selects, if it does.
func Cluster() (namespace string, ok bool) { return strings.CutPrefix(os.Getenv(HostVariable), "k8s:") }

// Folders are one engine's.
type Folders struct {
	// State lasts: records of ranges, images, logs.
	State string
	// Run goes when the machine restarts: sockets and namespaces. It is not
	// beneath State because the path of a socket has to be short.
	Run string
}

// Locate returns the folders that the environment selects.
func Locate() (Folders, error) {
	base := os.Getenv(StateVariable)
	if base == "" {
		home, err := os.UserHomeDir()
		if err != nil {
			return Folders{}, fmt.Errorf("find the state folder: %w; set %s", err, StateVariable)
		}
		base = filepath.Join(home, ".local", "state")
	}
	state, err := filepath.Abs(filepath.Join(base, "rangectl"))
	if err == nil {
		err = os.MkdirAll(state, 0o700)
	}
	if err == nil {
		state, err = filepath.EvalSymlinks(state) // one folder, one engine, by whatever name
	}
	if err != nil {
		return Folders{}, fmt.Errorf("make the state folder: %w", err)
	}
	return Folders{State: state, Run: filepath.Join(runRoot, images.Key(state)[:12])}, nil
}

// MakeRun makes the run folder, which only root may enter.
func (f Folders) MakeRun() error {
	// Whatever the umask, users must get through to the system socket.
	return errors.Join(os.MkdirAll(runRoot, 0o755), os.Chmod(runRoot, 0o755), os.MkdirAll(f.Run, 0o700))
}

// Socket is where the engine listens for root.
func (f Folders) Socket() string { return filepath.Join(f.Run, "engine.sock") }

// Log is where an engine that was started on demand writes.
func (f Folders) Log() string { return filepath.Join(f.State, "engine.log") }

// Number returns an environment variable that must be a number, at least minimum.
func Number[T int | float64](name string, fallback, minimum T) (T, error) {
	text := os.Getenv(name)
	if text == "" {
		return fallback, nil
	}
	value, err := strconv.ParseFloat(text, 64)
	if err != nil || math.Abs(value) > 1e6 || float64(T(value)) != value || T(value) < minimum {
		kind := "a number"
		if _, whole := any(fallback).(int); whole {
			kind = "a whole number"
		}
		return 0, fmt.Errorf("%s is %q; it must be %s from %v to a million", name, text, kind, minimum)
	}
	return T(value), nil
}

// OpenLog opens a log for appending, first setting it aside if it has grown large.
func OpenLog(path string) (*os.File, error) {
	if info, err := os.Stat(path); err == nil && info.Size() > 8<<20 {
		_ = os.Rename(path, path+".old")
	}
	return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
}
