package images

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// EmulatorRelease is the first QEMU that is known to keep a program's translation when the program
// is loaded at another address. Debian 12's does not, and takes three times as long to start one.
const EmulatorRelease = 10

// The paths of the dynamic loader and the libraries in the root of a fetched tool.
const (
	LoaderPath       = "/lib64/ld-linux-x86-64.so.2"
	LibraryDirectory = "/usr/lib/x86_64-linux-gnu"
)

// fetchedSuite supplies the tools that are too old on some hosts.
const fetchedSuite = "trixie"

// FetchedTools are those that [Cache.FetchTool] may be needed for.
var FetchedTools = []Tool{QEMU, mkfsErofs}

// FetchedKey is the key of the tool's cache entry, whose kind is [Kernels].
func (t Tool) FetchedKey() string { return Key(fetchedSuite, t) }

// FetchTool returns a root directory that contains Debian 13's build of tool and its dependencies.
func (c Cache) FetchTool(ctx context.Context, tool Tool) (string, error) {
	directory, err := c.Get(ctx, Kernels, tool.FetchedKey(), func(directory string) error {
		c.Say("fetching Debian 13's %s", tool.Name)
		root := filepath.Join(directory, "root")
		err := c.bootstrap(ctx, c.locateDebianArchive, fetchedSuite, root, "--variant=extract", "--include="+tool.Package)
		if err != nil {
			return err
		}
		// Each use checks every file of an entry.
		for _, unused := range []string{"dev", "var", "usr/share/doc", "usr/share/man", "usr/share/locale"} {
			if err := os.RemoveAll(filepath.Join(root, unused)); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return "", fmt.Errorf("fetch %s: %w", tool.Name, err)
	}
	return filepath.Join(directory, "root"), nil
}

// NewFetchedCommand returns a command that runs program with the libraries in root, which is its working directory.
func NewFetchedCommand(ctx context.Context, root, program string, args ...string) *exec.Cmd {
	// The library path is relative, because the loader would split it at any colon in root.
	args = append([]string{"--library-path", "." + LibraryDirectory, program}, args...)
	cmd := exec.CommandContext(ctx, filepath.Join(root, "usr", LoaderPath), args...)
	cmd.Dir = root
	return cmd
}
