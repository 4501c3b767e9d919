package images

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
)

const (
	debianSuite = "bookworm"
	// DebianKeyringVariable names a keyring to use instead of the host's, for a mirror that has its own key.
	DebianKeyringVariable = "RANGECTL_DEBIAN_KEYRING"
	hostDebianKeyringPath = "/usr/share/keyrings/debian-archive-keyring.gpg"
)

// debianKeys are the public signing keys of Debian 12 and 13, from the package debian-archive-keyring.
// Ubuntu 22.04's version of that package has none of them.
//
//go:embed debian-archive.gpg
var debianKeys []byte

// locateDebianArchive returns the configured mirror, with those update suites that it serves.
func (c Cache) locateDebianArchive(ctx context.Context, suite string) (archive, error) {
	keyringPath := os.Getenv(DebianKeyringVariable)
	hostKeys, err := os.ReadFile(cmp.Or(keyringPath, hostDebianKeyringPath))
	if err != nil && (keyringPath != "" || !errors.Is(err, fs.ErrNotExist)) {
		return archive{}, fmt.Errorf("read Debian's keyring: %w", err)
	}
	result := archive{keys: slices.Concat(debianKeys, hostKeys)}
	mirror := strings.TrimRight(ReadDownloadSettings().DebianMirror, "/")
	if mirror == "" {
		return result, nil
	}
	for _, candidate := range []struct{ url, suite string }{
		{mirror, suite},
		{mirror, suite + "-updates"},
		{mirror + "-security", suite + "-security"},
	} {
		err := checkSuite(ctx, candidate.url, candidate.suite)
		if errors.Is(err, errSuiteNotFound) && candidate.suite != suite {
			c.Say("  %s does not serve %s, so its packages are not used", candidate.url, candidate.suite)
			continue
		}
		if err != nil {
			return archive{}, fmt.Errorf("reach the Debian mirror: %w", err)
		}
		result.sources = append(result.sources, fmt.Sprintf("deb %s %s main", candidate.url, candidate.suite))
	}
	return result, nil
}

// CheckDebianArchive downloads and verifies the package lists, and resolves the guest kernel's package in them.
func (c Cache) CheckDebianArchive(ctx context.Context) error {
	options := []string{"--simulate", "--variant=extract", "--include=" + kernelPackage}
	return c.bootstrap(ctx, c.locateDebianArchive, debianSuite, os.DevNull, options...)
}
