// Package registry owns the way to OCI registries. It runs in the client, so it
// has the user's credentials, certificates and proxy, and the engine has none of them.
// Only a cluster's engines use it too, for their mirror, with the login of their Pods.
package registry

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"

	"github.com/containerd/containerd/v2/core/remotes"
	"github.com/containerd/containerd/v2/core/remotes/docker"
	hosts "github.com/containerd/containerd/v2/core/remotes/docker/config"
	"github.com/containerd/errdefs"
	"github.com/distribution/reference"
	"github.com/docker/cli/cli/config"
	stores "github.com/docker/cli/cli/config/credentials"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"ranges/rangectl/api"
	"ranges/rangectl/settings"
)

// Remote is one reference in a registry.
type Remote struct {
	ref      reference.Named
	resolver remotes.Resolver
	progress func(string)
}

// Open reads a reference as Docker does. It makes no request. progress is told of each retry.
func Open(ctx context.Context, name string, progress func(string)) (*Remote, error) {
	ref, err := reference.ParseDockerRef(name)
	if err != nil {
		return nil, fmt.Errorf("it is not an OCI reference: %w", err)
	}
	hostConfig, err := settings.LoadConfig()
	if err != nil {
		return nil, err
	}
	configureClient := func(_ hosts.HostClientInfo, client *http.Client) error {
		transport := client.Transport.(*http.Transport)
		client.Transport = &retryTransport{next: transport, progress: progress}
		return hostConfig.ResolveDownloadSettings().ConfigureTransport(transport)
	}
	options := hosts.HostOptions{HostDir: hostDir, Credentials: credentials, UpdateHostClient: configureClient}
	// Once only, or each blob would have a connection and a login of its own.
	servers, err := hosts.ConfigureHosts(ctx, options)(reference.Domain(ref))
	if err != nil {
		return nil, err
	}
	getServers := func(string) ([]docker.RegistryHost, error) { return servers, nil }
	return &Remote{ref: ref, resolver: docker.NewResolver(docker.ResolverOptions{Hosts: getServers}), progress: progress}, nil
}

// hostDir finds a registry's certificates and mirrors where Docker and containerd keep them.
func hostDir(host string) (string, error) {
	for _, root := range []string{filepath.Join(config.Dir(), "certs.d"), "/etc/docker/certs.d", "/etc/containerd/certs.d"} {
		if dir, err := hosts.HostDirFromRoot(root)(host); !errdefs.IsNotFound(err) && !errors.Is(err, os.ErrPermission) {
			return dir, err
		}
	}
	return "", nil
}

// credentials is called only when a registry asks for a login.
func credentials(host string) (user, secret string, _ error) {
	file, err := config.Load(config.Dir())
	if err != nil {
		// Not wrapped, since the parser's errors can quote the file.
		return "", "", fmt.Errorf("%s cannot be read as Docker's configuration", filepath.Join(config.Dir(), config.ConfigFileName))
	}
	if !file.ContainsAuth() {
		file.CredentialsStore = stores.DetectDefaultStore(file.CredentialsStore)
	}
	if host == "registry-1.docker.io" {
		host = "https://index.docker.io/v1/"
	}
	auth, err := file.GetAuthConfig(host)
	if err != nil {
		return "", "", fmt.Errorf("get the credentials for %s: %w", host, err)
	}
	if auth.IdentityToken != "" {
		return "", auth.IdentityToken, nil
	}
	return auth.Username, auth.Password, nil
}

// Resolve returns the manifest or index that the reference names now.
func (r *Remote) Resolve(ctx context.Context) (ocispec.Descriptor, error) {
	ctx, _, stop := withIdleTimeout(ctx)
	defer stop()
	_, target, err := r.resolver.Resolve(ctx, r.ref.String())
	if err != nil {
		return target, cmp.Or(context.Cause(ctx), r.explain(err))
	}
	return target, nil
}

// Fetch writes a blob from an offset on, and resumes it if the connection is lost. It does not check the digest.
func (r *Remote) Fetch(ctx context.Context, blob ocispec.Descriptor, offset int64, to io.Writer) error {
	for attempt := 1; ; attempt++ {
		var writeErr error
		written, err := r.fetchOnce(ctx, blob, offset, WriterFunc(func(p []byte) (n int, _ error) {
			n, writeErr = to.Write(p)
			return n, writeErr
		}))
		if err == nil || writeErr != nil || !isConnectionLost(err) {
			return err
		}
		offset += written
		if written > 0 {
			attempt = 1
		}
		if attempt == maxAttempts {
			return fmt.Errorf("the registry sent only %d of the %d bytes of %s: %w", offset, blob.Size, blob.Digest, err)
		}
		r.progress(fmt.Sprintf("  the connection was lost; resuming %.19s at byte %d", blob.Digest, offset))
		if err := sleep(ctx, computeBackoff(attempt)); err != nil {
			return err
		}
	}
}

func (r *Remote) fetchOnce(ctx context.Context, blob ocispec.Descriptor, offset int64, to io.Writer) (int64, error) {
	ctx, idleTimer, stop := withIdleTimeout(ctx)
	defer stop()
	fetcher, err := r.resolver.Fetcher(ctx, r.ref.String())
	if err != nil {
		return 0, err
	}
	// Without its URLs, which would let a manifest send us to any address.
	body, err := fetcher.Fetch(ctx, ocispec.Descriptor{MediaType: blob.MediaType, Digest: blob.Digest, Size: blob.Size})
	if err != nil {
		return 0, r.explain(err)
	}
	defer body.Close()
	if _, err := body.(io.Seeker).Seek(offset, io.SeekStart); err != nil {
		return 0, err
	}
	written, err := io.CopyN(WriterFunc(func(p []byte) (int, error) {
		idleTimer.Stop()
		defer idleTimer.Reset(idleTimeout)
		return to.Write(p)
	}), body, blob.Size-offset)
	if err != nil {
		return written, cmp.Or(context.Cause(ctx), r.explain(err))
	}
	return written, nil
}

// FetchChecked writes a whole blob, and then fails if that was not what its digest says.
func (r *Remote) FetchChecked(ctx context.Context, blob ocispec.Descriptor, to io.Writer) error {
	if err := blob.Digest.Validate(); err != nil {
		return err
	}
	verifier := blob.Digest.Verifier()
	err := r.Fetch(ctx, blob, 0, io.MultiWriter(to, verifier))
	if err == nil && !verifier.Verified() {
		return fmt.Errorf("its part %s does not match its digest", blob.Digest)
	}
	return err
}

// FetchDocument returns a manifest or a configuration.
func (r *Remote) FetchDocument(ctx context.Context, blob ocispec.Descriptor) ([]byte, error) {
	if blob.Size > api.MaxDocument {
		return nil, fmt.Errorf("its part %.80s has %d bytes; the limit is %d", blob.Digest, blob.Size, api.MaxDocument)
	}
	var data bytes.Buffer
	err := r.FetchChecked(ctx, blob, &data)
	return data.Bytes(), err
}

// WriterFunc makes a function an [io.Writer].
type WriterFunc func([]byte) (int, error)

func (f WriterFunc) Write(p []byte) (int, error) { return f(p) }
