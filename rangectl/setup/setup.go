// Package setup owns the installation of the system engine.
package setup

import (
	"bytes"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/util"
	"github.com/moby/sys/atomicwriter"

	cni "ranges/cni-plugin/config"
	"ranges/images"
	"ranges/rangectl/client"
	"ranges/rangectl/dockerfile"
	"ranges/rangectl/engine/daemon"
	"ranges/rangectl/settings"
	shim "ranges/shim/api"
)

// Where things go. The unit file repeats these.
const (
	programDir = "/usr/local/lib/rangectl"
	linkPath   = "/usr/local/bin/rangectl"
	unitPath   = "/etc/systemd/system/rangectl.service"
	stateBase  = "/var/lib"
	cacheDir   = "/var/cache/rangectl"
)

// Programs are all that must lie in one folder.
var Programs = []string{"rangectl", shim.Program, "range-agent", cni.Type, dockerfile.Program, client.ClusterProgram, "containerd", "ctr"}

//go:embed rangectl.service
var unit []byte

// Install installs or upgrades the system engine and starts it. It changes only the settings that are not empty.
func Install(ctx context.Context, changes settings.Config, say func(string)) error {
	if os.Geteuid() != 0 {
		self, _ := os.Executable()
		return fmt.Errorf("setup needs root: sudo %s setup", self)
	}
	config, err := mergeConfig(changes)
	if err != nil {
		return err
	}
	syscall.Umask(0o022)
	// Root must never run programs from a folder that a user can write to.
	if err := copyPrograms(); err != nil {
		return fmt.Errorf("install the programs: %w", err)
	}
	say("installed the programs in " + programDir)
	groupID, err := Group()
	if err != nil {
		return err
	}
	if err := saveConfig(config, groupID); err != nil {
		return err
	}
	if name := os.Getenv("SUDO_USER"); name != "" && name != "root" {
		if err := run(ctx, "usermod", "--append", "--groups", settings.SystemGroup, "--", name); err != nil {
			return err
		}
		say(fmt.Sprintf(`added %s to the group %s: log in again, or run "newgrp %[2]s"`, name, settings.SystemGroup))
	}
	if err := start(ctx, say); err != nil {
		return fmt.Errorf("start the engine: %w", err)
	}
	say(`check the machine with "rangectl doctor"`)
	return nil
}

// Group returns the id of the system engine's group, making it if there is none.
func Group() (int, error) {
	group, err := user.LookupGroup(settings.SystemGroup)
	if _, missing := errors.AsType[user.UnknownGroupError](err); missing {
		if err = run(context.Background(), "groupadd", "--system", "--force", settings.SystemGroup); err == nil {
			group, err = user.LookupGroup(settings.SystemGroup)
		}
	}
	if err != nil {
		return 0, fmt.Errorf("make the group %s: %w", settings.SystemGroup, err)
	}
	return strconv.Atoi(group.Gid)
}

func copyPrograms() error {
	for _, name := range Programs {
		path, err := images.Sibling(name)
		if err != nil {
			return err
		}
		program, err := os.Open(path)
		if err != nil {
			return err
		}
		if err := errors.Join(write(filepath.Join(programDir, name), program, 0o755), program.Close()); err != nil {
			return err
		}
	}
	// One that is there already is ours, or the Python package's.
	if err := os.Symlink(filepath.Join(programDir, "rangectl"), linkPath); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// write replaces a file in one step, so that a program that is running is not disturbed.
func write(path string, content io.Reader, mode fs.FileMode) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	file, err := atomicwriter.New(path, mode)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Close())
}

func start(ctx context.Context, say func(string)) error {
	if util.IsRunningSystemd() {
		if err := write(unitPath, bytes.NewReader(unit), 0o644); err != nil {
			return err
		}
		for _, args := range [][]string{{"daemon-reload"}, {"enable", "rangectl"}, {"restart", "rangectl"}} {
			if err := run(ctx, "systemctl", args...); err != nil {
				return err
			}
		}
		say("started rangectl.service")
		return nil
	}
	if old, err := daemon.PeerAt(settings.SystemSocket); err == nil {
		defer old.Close()
		old.Signal(syscall.SIGTERM)
		if err := old.End(30 * time.Second); err != nil {
			return err
		}
	}
	folders := settings.Folders{State: filepath.Join(stateBase, "rangectl")}
	if err := os.MkdirAll(folders.State, 0o700); err != nil {
		return err
	}
	cmd := exec.Command(filepath.Join(programDir, "rangectl"), "serve", "--detached")
	// As under systemd, nothing comes from the environment of whoever ran this.
	cmd.Env = []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", settings.StateVariable + "=" + stateBase, images.CacheVariable + "=" + cacheDir}
	if err := client.Detach(ctx, cmd, folders.Log()); err != nil {
		return err
	}
	say("started the engine in the background; without systemd, run setup again whenever the machine restarts")
	return nil
}

func run(ctx context.Context, name string, args ...string) error {
	_, err := images.Tool{Name: name, Package: "passwd"}.Output(ctx, args...)
	return err
}
