package integration

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"github.com/vishvananda/netlink"

	"ranges/images"
	"ranges/rangectl/settings"
)

// scratchVariable tells the inner run of the tests where its folder is.
const scratchVariable = "RANGECTL_TEST_SCRATCH"

var (
	bin     string // the built programs
	scratch string // a folder that anyone may enter, for all the tests
	// shared is the engine of the tests that do not need one of their own.
	shared *engine
)

// As in the programs, other threads take on namespaces and restrictions that the main one must not.
func init() { runtime.LockOSThread() }

// TestMain downloads what it must, and then runs the tests again in a network
// namespace that has no way out and a mount namespace with a /run of its own.
func TestMain(m *testing.M) {
	if os.Getenv(nestedVariable) != "" {
		os.Exit(m.Run())
	}
	var err error
	if bin, err = filepath.Abs("../bin"); err != nil {
		log.Fatal(err)
	}
	if os.Geteuid() != 0 {
		log.Fatal("these tests boot VMs, which needs root: run make test")
	}
	run := outer
	if scratch = os.Getenv(scratchVariable); scratch != "" {
		run = func() (int, error) { return inner(m) }
	}
	code, err := run()
	if err != nil {
		log.Fatal(err)
	}
	os.Exit(code)
}

func outer() (_ int, err error) {
	if scratch, err = os.MkdirTemp("", "rangectl-test-"); err != nil {
		return 0, err
	}
	defer os.RemoveAll(scratch)
	if err := os.Chmod(scratch, 0o755); err != nil {
		return 0, err
	}
	e, err := newEngine(filepath.Join(scratch, "warm"), filepath.Join(scratch, "cache"))
	if err != nil {
		return 0, err
	}
	doctor, router := e.command("doctor"), e.command("images", "build", "router")
	doctor.Stdout, doctor.Stderr, router.Stderr = os.Stderr, os.Stderr, os.Stderr
	if err := errors.Join(doctor.Run(), router.Run(), e.stop()); err != nil {
		return 0, fmt.Errorf("this machine cannot run the tests: %w", err)
	}
	cache := images.Cache{Dir: e.cache, Progress: func(step string) { log.Print(step) }}
	for _, tool := range images.FetchedTools {
		if _, err := cache.FetchTool(context.Background(), tool); err != nil {
			return 0, err
		}
	}
	for _, name := range []string{images.Builder, images.Machine} {
		if _, err := cache.Build(context.Background(), images.Lookup(name)); err != nil {
			return 0, err
		}
	}
	cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
	cmd.Env = append(os.Environ(), scratchVariable+"="+scratch)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS}
	if err := cmd.Run(); cmd.ProcessState == nil {
		return 0, err
	}
	return cmd.ProcessState.ExitCode(), nil
}

func inner(m *testing.M) (_ int, err error) {
	loopback := &netlink.Device{Index: 1}
	if err := errors.Join(netlink.LinkSetUp(loopback), syscall.Mount("tmpfs", "/run/rangectl", "tmpfs", 0, "mode=755")); err != nil {
		return 0, err
	}
	// What "rangectl setup" has kept for this machine is not for the tests.
	if err := syscall.Mount("tmpfs", filepath.Dir(settings.ConfigFile), "tmpfs", 0, ""); err != nil && !errors.Is(err, os.ErrNotExist) {
		return 0, err
	}
	if shared, err = newEngine(filepath.Join(scratch, "shared"), filepath.Join(scratch, "cache")); err != nil {
		return 0, err
	}
	code := m.Run()
	return code, shared.stop()
}

// linkCache makes a cache that shares some kinds of entry with the user's.
func linkCache(dir string, kinds ...string) error {
	base, err := images.DefaultCache()
	if err != nil {
		return err
	}
	for _, kind := range kinds {
		if err := errors.Join(os.MkdirAll(filepath.Join(base.Dir, kind), 0o700), os.MkdirAll(dir, 0o700)); err != nil {
			return err
		}
		if err := os.Symlink(filepath.Join(base.Dir, kind), filepath.Join(dir, kind)); err != nil && !errors.Is(err, os.ErrExist) {
			return err
		}
	}
	return nil
}
