package images

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"
)

// Tool is a program of the machine's that rangectl runs.
type Tool struct {
	Name string
	// Package provides it on Debian and Ubuntu.
	Package string
}

// The programs that rangectl needs.
var (
	QEMU       = Tool{"qemu-system-x86_64", "qemu-system-x86"}
	qemuImg    = Tool{"qemu-img", "qemu-utils"}
	mmdebstrap = Tool{"mmdebstrap", "mmdebstrap"}
	mkfsErofs  = Tool{"mkfs.erofs", "erofs-utils"}
	mkfsExt4   = Tool{"mkfs.ext4", "e2fsprogs"}
	depmod     = Tool{"depmod", "kmod"}
	modprobe   = Tool{"modprobe", "kmod"}

	// TPM is only for an appliance that asks for one.
	TPM = Tool{"swtpm", "swtpm"}
	// Tcpdump compiles capture filters, so only a range that has one needs it.
	Tcpdump = Tool{"tcpdump", "tcpdump"}

	// Tools are those that every range needs.
	Tools = []Tool{QEMU, qemuImg, mmdebstrap, mkfsErofs, mkfsExt4, depmod, modprobe}
)

// Path finds the program, also in the folders that a user's PATH tends to lack.
func (t Tool) Path() (string, error) {
	for _, name := range []string{t.Name, "/usr/sbin/" + t.Name, "/sbin/" + t.Name} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is not installed; run: sudo apt-get install %s", t.Name, t.Package)
}

// Output runs the program and returns the lines that it printed.
func (t Tool) Output(ctx context.Context, args ...string) ([]string, error) {
	var lines []string
	err := t.run(ctx, args, func(line string) { lines = append(lines, line) })
	return lines, err
}

func (t Tool) quietly(ctx context.Context, args ...string) error {
	return t.run(ctx, args, func(string) {})
}

func (t Tool) run(ctx context.Context, args []string, each func(line string)) error {
	cmd, err := t.newCommand(ctx, args...)
	if err != nil {
		return err
	}
	return t.runCommand(ctx, cmd, each)
}

func (t Tool) newCommand(ctx context.Context, args ...string) (*exec.Cmd, error) {
	path, err := t.Path()
	if err != nil {
		return nil, err
	}
	return exec.CommandContext(ctx, path, args...), nil
}

// runCommand runs cmd, which must have been made with ctx, and passes each line of its output to each.
func (t Tool) runCommand(ctx context.Context, cmd *exec.Cmd, each func(line string)) error {
	// The death signal is tied to the thread that starts the program.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Setpgid = true
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	cmd.WaitDelay = time.Second
	out, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	cmd.Stderr = cmd.Stdout
	if err := cmd.Start(); err != nil {
		return err
	}
	var last []string
	for lines := bufio.NewScanner(out); lines.Scan(); {
		each(lines.Text())
		last = append(last[max(0, len(last)-19):], lines.Text())
	}
	_ = out.Close()
	if err := cmd.Wait(); err != nil {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		return fmt.Errorf("%s: %w\n%s", t.Name, err, strings.Join(last, "\n"))
	}
	return nil
}

// Sibling returns the path of another of rangectl's programs.
func Sibling(name string) (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	path := filepath.Join(filepath.Dir(self), name)
	if _, err := os.Stat(path); err != nil {
		return "", fmt.Errorf("%s must be beside %s; run make build: %w", name, self, err)
	}
	return path, nil
}

// UEFI returns the firmware's code, and the variables that it starts with. The secure one trusts Microsoft's keys.
func UEFI(secure bool) (code, variables string, err error) {
	kind := map[bool]string{true: ".ms"}[secure]
	code, variables = "/usr/share/OVMF/OVMF_CODE_4M"+kind+".fd", "/usr/share/OVMF/OVMF_VARS_4M"+kind+".fd"
	if _, err := os.Stat(code); err != nil {
		return "", "", errors.New("UEFI firmware is not installed; run: sudo apt-get install ovmf")
	}
	return code, variables, nil
}
