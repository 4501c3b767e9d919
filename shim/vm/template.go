package vm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"ranges/images"
	"ranges/shim/api"
	"ranges/shim/vm/jail"
)

// BootTimeout allows for an emulated kernel on a very busy machine.
const BootTimeout = 3 * time.Minute

// Config describes a VM to start.
type Config struct {
	Host *api.Host
	Shape
	Cgroup *jail.Cgroup
	// Dir is on the filesystem that the private disk should take its space from.
	Dir string
	// Image is the EROFS disk.
	Image  *os.File
	DiskGB uint32
	// DiskFullTimeout is how long the guest stays paused for a full disk of the host. 0 means the default.
	DiskFullTimeout time.Duration
	// Taps has one for each NIC.
	Taps []*os.File

	// With neither of these the VM is a clone of the kernel template. See [api.Options].
	Cold        bool
	RestoreFrom string
	// BootFrom is a saved VM whose disk this one starts with, in place of a blank one.
	BootFrom string
	// Appliance makes Image a whole disk that boots by itself.
	Appliance *api.Appliance
}

// Start returns a VM that is paused or, after a cold start, one whose agent has answered.
func Start(ctx context.Context, c *Config) (*VM, error) {
	if c.Appliance != nil {
		return startAppliance(ctx, c)
	}
	if c.Cold {
		return boot(ctx, c)
	}
	if c.RestoreFrom != "" {
		return start(ctx, c, c.RestoreFrom)
	}
	for retried := false; ; retried = true {
		template, err := kernelTemplate(ctx, c)
		if err != nil {
			return nil, err
		}
		v, err := start(ctx, c, template)
		if retried || !errors.Is(err, ErrInvalidSavedState) {
			return v, err
		}
		images.Discard(template) // it may be damaged in a way that its manifest cannot show
	}
}

func (c *Config) newMachine() *machine {
	return &machine{Shape: c.Shape, accelerator: c.Host.GetAccelerator(), deviceSet: c.Host.GetDevices(), taps: c.Taps}
}

// start clones a template or, with none, boots the kernel.
func start(ctx context.Context, c *Config, template string) (*VM, error) {
	blank, err := images.Cache{Dir: c.Host.GetCache()}.Disks(ctx, c.DiskGB)
	if err != nil {
		return nil, err
	}
	var kept, lent files
	defer lent.close()
	m := c.newMachine()
	if template == "" {
		initramfs, err := os.Stat(filepath.Join(c.Host.GetRoot(), initramfsPath))
		if err != nil {
			return nil, err
		}
		m.initramfsSize = initramfs.Size()
	}
	m.image, m.modules = kept.open(fdPath(c.Image), os.O_RDONLY), kept.open(c.Host.GetModules(), os.O_RDONLY)
	base := blank.Formatted
	if saved := cmp.Or(c.RestoreFrom, c.BootFrom); saved != "" {
		base = filepath.Join(saved, api.DiskFile)
	}
	m.base, m.disk = kept.open(base, os.O_RDONLY), kept.copyOf(blank.Overlay, c.Dir)
	var console []byte
	if template != "" {
		m.memory, m.state = kept.open(filepath.Join(template, api.MemoryFile), os.O_RDONLY), lent.stream(filepath.Join(template, api.StateFile))
		console, err = os.ReadFile(filepath.Join(template, api.ConsoleFile))
	} else {
		m.memory = kept.create(c.Dir)
		kept.keep(nil, m.memory.Truncate(int64(c.MemoryMB)<<20))
	}
	var v *VM
	err = cmp.Or(kept.err, lent.err, err)
	if err == nil {
		v, err = launch(ctx, c, m)
	} else if template != "" && errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("%w: %w", ErrInvalidSavedState, err)
	}
	if err != nil {
		kept.close()
		return nil, err
	}
	go func() {
		<-v.Done()
		kept.close()
	}()
	_, _ = v.console.Write(console)
	return v, nil
}

// kernelTemplate returns the directory of a booted kernel and agent of the config's shape.
func kernelTemplate(ctx context.Context, c *Config) (string, error) {
	cache := images.Cache{Dir: c.Host.GetCache()}
	return cache.Get(ctx, images.KernelTemplates, images.Key(c.Host.GetFingerprint(), c.Shape), func(dir string) error {
		defer os.Remove(filepath.Join(dir, api.DiskFile))
		return saveBootedKernel(ctx, &Config{Host: c.Host, Shape: c.Shape, Cgroup: c.Cgroup, Dir: dir})
	})
}

// attachPlaceholders gives the config an image, a disk and taps that belong to no range. opened owns their files.
func (c *Config) attachPlaceholders(opened *files) error {
	// The guest negotiates its NICs' features as it boots, so the placeholders must be taps too.
	taps, err := OpenTaps("", make([]string, c.NICs))
	if err != nil {
		return err
	}
	opened.opened = append(opened.opened, taps...)
	c.Taps = taps
	c.Image = opened.open(c.Host.GetModules(), os.O_RDONLY)
	c.DiskGB = 1
	return opened.err
}

// saveBootedKernel boots to the agent with placeholder devices, and saves the result in the config's directory.
func saveBootedKernel(ctx context.Context, c *Config) error {
	var placeholders files
	defer placeholders.close()
	if err := c.attachPlaceholders(&placeholders); err != nil {
		return err
	}
	v, err := boot(ctx, c)
	if err != nil {
		return err
	}
	defer v.Stop(api.StopReason_TASK_DELETED, errors.New("its template has been saved"))
	if _, err = Save(ctx, map[*VM]string{v: c.Dir}, &api.SaveRequest{Memory: true}); err != nil {
		return fmt.Errorf("save the kernel: %w", v.Fail(err))
	}
	return nil
}

// boot runs the kernel until the agent answers.
func boot(ctx context.Context, c *Config) (*VM, error) {
	v, err := start(ctx, c, "")
	if err != nil {
		return nil, fmt.Errorf("start QEMU: %w", err)
	}
	if err := v.waitForBoot(ctx); err != nil {
		return nil, err
	}
	return v, nil
}

var errBootTimeout = fmt.Errorf("the guest agent did not answer within %s", BootTimeout)

// waitForBoot runs a VM that has just been started until its agent answers. After an error the VM has stopped.
func (v *VM) waitForBoot(ctx context.Context) error {
	ctx, cancel := context.WithTimeoutCause(ctx, BootTimeout, errBootTimeout)
	defer cancel()
	err := v.Wake(ctx)
	if err == nil {
		return nil
	}
	if errors.Is(context.Cause(ctx), errBootTimeout) {
		v.Stop(api.StopReason_START_FAILED, errBootTimeout)
		return fmt.Errorf("boot the kernel: %w%s", errBootTimeout, v.formatDiagnostics())
	}
	return fmt.Errorf("boot the kernel: %w", v.Fail(err))
}
