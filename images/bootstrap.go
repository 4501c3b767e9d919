package images

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

const (
	systemCertificatesPath = "/etc/ssl/certs/ca-certificates.crt"
	// archiveRequestTimeout is far shorter than the minutes for which apt retries an unreachable archive.
	archiveRequestTimeout = 15 * time.Second
)

// archive is a source of packages.
type archive struct {
	// keys are the OpenPGP keys that may have signed it.
	keys []byte
	// sources are lines of a sources.list. Without any, mmdebstrap uses Debian's.
	sources []string
}

// locator returns the archive of a suite, or an error if it cannot be used.
type locator func(ctx context.Context, suite string) (archive, error)

// bootstrap runs mmdebstrap with the download settings of the environment.
func (c Cache) bootstrap(ctx context.Context, locate locator, suite, target string, options ...string) error {
	settings := ReadDownloadSettings()
	if err := settings.Validate(); err != nil {
		return err
	}
	source, err := locate(ctx, suite)
	if err != nil {
		return err
	}
	trustDirectory, err := os.MkdirTemp("", "rangectl-apt-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(trustDirectory)
	trustOptions, err := writeTrustFiles(trustDirectory, source.keys, settings.CAFile)
	if err != nil {
		return err
	}
	args := slices.Concat(options, trustOptions, []string{"--mode=root", "--architectures=amd64", suite, target})
	cmd, err := mmdebstrap.newCommand(ctx, append(args, source.sources...)...)
	if err != nil {
		return err
	}
	if settings.Proxy != "" {
		// An apt option would put the proxy's password in the command line and in the image.
		cmd.Env = append(os.Environ(), "http_proxy="+settings.Proxy, "https_proxy="+settings.Proxy)
	}
	// However mmdebstrap exits, its mounts and its children are removed with these namespaces.
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS, Cloneflags: syscall.CLONE_NEWPID}
	return mmdebstrap.runCommand(ctx, cmd, func(line string) {
		if step, ok := strings.CutPrefix(line, "I: "); ok && strings.HasSuffix(step, "...") {
			c.Say("  %s", strings.TrimSuffix(step, "..."))
		}
	})
}

// writeTrustFiles writes the keys and certificates that apt is to trust, and returns mmdebstrap's options for them.
func writeTrustFiles(directory string, keys []byte, caFile string) ([]string, error) {
	// apt downloads and verifies as the user _apt.
	if err := os.Chmod(directory, 0o755); err != nil {
		return nil, err
	}
	keyringPath := filepath.Join(directory, "keyring.gpg")
	if err := os.WriteFile(keyringPath, keys, 0o644); err != nil {
		return nil, err
	}
	options := []string{"--keyring=" + keyringPath}
	if caFile == "" {
		return options, nil
	}
	certificates, err := ReadCertificates(caFile)
	if err != nil {
		return nil, err
	}
	// CaInfo replaces the system's certificates, so the bundle includes them.
	systemCertificates, err := os.ReadFile(systemCertificatesPath)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	bundlePath := filepath.Join(directory, "certificates.pem")
	if err := os.WriteFile(bundlePath, append(certificates, systemCertificates...), 0o644); err != nil {
		return nil, err
	}
	return append(options,
		fmt.Sprintf(`--aptopt=Acquire::https::CaInfo "%s"`, bundlePath),
		// mmdebstrap saves each --aptopt in the image, where this path does not exist.
		`--customize-hook=rm "$1"/etc/apt/apt.conf.d/99mmdebstrap`,
	), nil
}

// errSuiteNotFound means that an archive responds, and does not serve a suite.
var errSuiteNotFound = errors.New("the archive has no such suite")

// checkSuite returns nil if the archive at mirrorURL serves suite.
func checkSuite(ctx context.Context, mirrorURL, suite string) error {
	ctx, cancel := context.WithTimeout(ctx, archiveRequestTimeout)
	defer cancel()
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true}
	if err := ReadDownloadSettings().ConfigureTransport(transport); err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodHead, mirrorURL+"/dists/"+suite+"/InRelease", nil)
	if err != nil {
		return err
	}
	response, err := (&http.Client{Transport: transport}).Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	switch response.StatusCode {
	case http.StatusOK:
		return nil
	case http.StatusNotFound, http.StatusForbidden: // object stores return 403 for a missing file
		return fmt.Errorf("%s: %s: %w", request.URL.Redacted(), response.Status, errSuiteNotFound)
	}
	return fmt.Errorf("%s: %s", request.URL.Redacted(), response.Status)
}
