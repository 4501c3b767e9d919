package jail

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// leafCgroup receives the processes that a container runtime has put in the root of a cgroup namespace.
	leafCgroup = cgroupRoot + "/init"
	// A move is repeated because processes may fork or be added meanwhile. Those of a runtime that is
	// starting an exec are outside the PID namespace and cannot be moved, but they soon exit.
	maxMoveAttempts = 200
	moveRetryDelay  = 50 * time.Millisecond
)

// enableControllers enables the controllers for the children of a v2 cgroup, and therefore for its ancestors'.
func enableControllers(directory string) error {
	err := writeSubtreeControl(directory)
	if errors.Is(err, unix.ENOENT) && directory != cgroupRoot {
		if err := enableControllers(filepath.Dir(directory)); err != nil {
			return err
		}
		err = writeSubtreeControl(directory)
	}
	// A cgroup with processes cannot enable controllers, except the host's root. A container's root is no exception.
	for attempt := range maxMoveAttempts {
		if !errors.Is(err, unix.EBUSY) || directory != cgroupRoot {
			break
		}
		if attempt > 0 {
			time.Sleep(moveRetryDelay)
		}
		if err := moveProcesses(cgroupRoot, leafCgroup); err != nil {
			return fmt.Errorf("move the container's processes to %s: %w", leafCgroup, err)
		}
		err = writeSubtreeControl(directory)
	}
	if err != nil {
		return fmt.Errorf("enable cgroup controllers: %w", err)
	}
	return nil
}

func writeSubtreeControl(directory string) error {
	return write(filepath.Join(directory, "cgroup.subtree_control"), "+"+strings.Join(controllers, " +"))
}

func moveProcesses(source, destination string) error {
	if err := os.MkdirAll(destination, 0o755); err != nil {
		return err
	}
	pids, err := os.ReadFile(filepath.Join(source, "cgroup.procs"))
	if err != nil {
		return err
	}
	for pid := range strings.FieldsSeq(string(pids)) {
		err := write(filepath.Join(destination, "cgroup.procs"), pid)
		if err != nil && !errors.Is(err, unix.ESRCH) {
			return err
		}
	}
	return nil
}
