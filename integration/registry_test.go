package integration

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/crypto/bcrypt"
	"gotest.tools/v3/assert"
)

const registryUser, registryPassword = "reader", "pass:word 7f3a"

// registry is Docker's, with a login, behind a proxy that notes requests and can spoil them.
type registry struct {
	host string

	mu       sync.Mutex
	requests []string
	// spoil, if not nil, may replace the body of an answer.
	spoil func(*http.Response)
}

// newRegistry starts a registry that takes a password with each request or, as the public ones do, trades it for a token.
func newRegistry(t *testing.T, tokens bool) *registry {
	t.Helper()
	dir, err := os.MkdirTemp(scratch, "registry")
	assert.NilError(t, err)
	hash, err := bcrypt.GenerateFromPassword([]byte(registryPassword), bcrypt.MinCost)
	assert.NilError(t, err)
	socket := filepath.Join(dir, "socket")
	cmd := exec.Command("../.tools/peers/bin/docker-registry", "serve", write(t, fmt.Sprintf(`
version: 0.1
log: {level: error, accesslog: {disabled: true}}
storage: {filesystem: {rootdirectory: %q}}
http: {net: unix, addr: %q, relativeurls: true}
auth: {htpasswd: {realm: test, path: %q}}
`, dir, socket, write(t, registryUser+":"+string(hash)))))
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	assert.NilError(t, cmd.Start(), "run: make .tools/peers")
	r := &registry{}
	routes := http.NewServeMux()
	routes.HandleFunc("GET /token", func(w http.ResponseWriter, req *http.Request) {
		_, _ = fmt.Fprintf(w, `{"token": %q}`, cmp.Or(strings.TrimPrefix(req.Header.Get("Authorization"), "Basic "), "anonymous"))
	})
	routes.Handle("/v2/", &httputil.ReverseProxy{
		Rewrite: func(req *httputil.ProxyRequest) {
			req.Out.URL.Scheme, req.Out.URL.Host = "http", "registry"
			req.Out.Header.Set("Authorization", strings.Replace(req.In.Header.Get("Authorization"), "Bearer ", "Basic ", 1))
		},
		Transport: &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
			return net.Dial("unix", socket)
		}},
		FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0),
		ModifyResponse: func(resp *http.Response) error {
			r.mu.Lock()
			defer r.mu.Unlock()
			if req := resp.Request; resp.StatusCode != http.StatusUnauthorized {
				r.requests = append(r.requests, req.Method+" "+req.URL.Path+" "+req.Header.Get("Range"))
			} else if tokens {
				resp.Header.Set("WWW-Authenticate", fmt.Sprintf(`Bearer realm="http://%s/token",service="test"`, r.host))
			}
			if r.spoil != nil && resp.StatusCode == http.StatusOK && resp.Request.Method == http.MethodGet {
				r.spoil(resp)
			}
			return nil
		},
	})
	front := httptest.NewServer(routes)
	r.host = front.Listener.Addr().String()
	t.Cleanup(func() {
		front.Close()
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		assert.NilError(t, os.RemoveAll(dir))
	})
	eventually(t, "the registry serves", func() bool {
		_, err := os.Stat(socket)
		return err == nil
	})
	return r
}

// seen returns the requests since it was last called.
func (r *registry) seen() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	requests := strings.Join(r.requests, "\n")
	r.requests = nil
	return requests
}

// spoilBlob has change alter the body of each whole download of a blob.
func (r *registry) spoilBlob(blob digest.Digest, change func(req *http.Request, body []byte) io.Reader) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.spoil = func(resp *http.Response) {
		if blob != "" && strings.HasSuffix(resp.Request.URL.Path, blob.String()) {
			body, _ := io.ReadAll(resp.Body)
			_ = resp.Body.Close()
			resp.Body = io.NopCloser(change(resp.Request, body))
		}
	}
}

// login returns the variable that gives a client Docker's configuration with the registry's password.
func (r *registry) login(t *testing.T) string {
	auth := base64.StdEncoding.EncodeToString([]byte(registryUser + ":" + registryPassword))
	return "DOCKER_CONFIG=" + openFolder(t, map[string]string{"config.json": fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`, r.host, auth)})
}

// openFolder makes a folder of files that anyone may read and run.
func openFolder(t *testing.T, files map[string]string) string {
	t.Helper()
	dir, err := os.MkdirTemp(scratch, "folder")
	assert.NilError(t, err)
	assert.NilError(t, os.Chmod(dir, 0o755))
	for name, content := range files {
		assert.NilError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		assert.NilError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o755))
	}
	t.Cleanup(func() { assert.NilError(t, os.RemoveAll(dir)) })
	return dir
}

func (r *registry) send(t *testing.T, method, path, mediaType, body string) (http.Header, []byte) {
	t.Helper()
	req, err := http.NewRequest(method, "http://"+r.host+path, strings.NewReader(body))
	assert.NilError(t, err)
	req.SetBasicAuth(registryUser, registryPassword)
	req.Header.Set("Content-Type", mediaType)
	req.Header.Set("Accept", mediaType)
	resp, err := http.DefaultClient.Do(req)
	assert.NilError(t, err)
	defer resp.Body.Close()
	answer, err := io.ReadAll(resp.Body)
	assert.NilError(t, err)
	assert.Assert(t, resp.StatusCode < 300, "%s %s: %s", method, path, answer)
	return resp.Header, answer
}

// push uploads all of a layout, and tags the last thing that was added to it.
func (r *registry) push(t *testing.T, repository, tag string, l *layout) string {
	t.Helper()
	for _, blob := range l.order {
		if blob.MediaType == ocispec.MediaTypeImageManifest || blob.MediaType == ocispec.MediaTypeImageIndex {
			r.send(t, http.MethodPut, "/v2/"+repository+"/manifests/"+blob.Digest.String(), blob.MediaType, l.blobs[blob.Digest])
			continue
		}
		started, _ := r.send(t, http.MethodPost, "/v2/"+repository+"/blobs/uploads/", "", "")
		r.send(t, http.MethodPut, started.Get("Location")+"&digest="+blob.Digest.String(), "application/octet-stream", l.blobs[blob.Digest])
	}
	r.send(t, http.MethodPut, "/v2/"+repository+"/manifests/"+tag, l.top().MediaType, l.blobs[l.top().Digest])
	r.seen()
	return r.host + "/" + repository + ":" + tag
}

// layout is an image in the making.
type layout struct {
	blobs map[digest.Digest]string
	order []ocispec.Descriptor
}

func (l *layout) top() ocispec.Descriptor { return l.order[len(l.order)-1] }

func (l *layout) add(mediaType, content string) ocispec.Descriptor {
	if l.blobs == nil {
		l.blobs = map[digest.Digest]string{}
	}
	blob := ocispec.Descriptor{MediaType: mediaType, Digest: digest.FromString(content), Size: int64(len(content))}
	l.blobs[blob.Digest], l.order = content, append(l.order, blob)
	return blob
}

func toJSON(value any) string {
	encoded, _ := json.Marshal(value)
	return string(encoded)
}

func gzipped(content string) string {
	var out bytes.Buffer
	w, _ := gzip.NewWriterLevel(&out, gzip.BestSpeed)
	_, _ = io.WriteString(w, content)
	_ = w.Close()
	return out.String()
}

func zstded(content string) string {
	w, _ := zstd.NewWriter(nil)
	return string(w.EncodeAll([]byte(content), nil))
}

// image adds an image whose layers are compressed with gzip and zstd by turns, and returns them.
func (l *layout) image(architecture string, config ocispec.ImageConfig, archives ...string) (layers []ocispec.Descriptor) {
	var diffs []digest.Digest
	for i, content := range archives {
		if diffs = append(diffs, digest.FromString(content)); i%2 == 0 {
			layers = append(layers, l.add(ocispec.MediaTypeImageLayerGzip, gzipped(content)))
		} else {
			layers = append(layers, l.add(ocispec.MediaTypeImageLayerZstd, zstded(content)))
		}
	}
	l.manifest(architecture, config, diffs, layers)
	return layers
}

func (l *layout) manifest(architecture string, config ocispec.ImageConfig, diffs []digest.Digest, layers []ocispec.Descriptor) {
	l.add(ocispec.MediaTypeImageManifest, toJSON(ocispec.Manifest{
		SchemaVersion: 2, MediaType: ocispec.MediaTypeImageManifest, Layers: layers,
		Config: l.add(ocispec.MediaTypeImageConfig, toJSON(ocispec.Image{
			OS: "linux", Architecture: architecture, Config: config, RootFS: ocispec.RootFS{Type: "layers", DiffIDs: diffs},
		})),
	}))
	l.order[len(l.order)-1].Platform = &ocispec.Platform{OS: "linux", Architecture: architecture}
}

func indexOf(manifests ...ocispec.Descriptor) string {
	return toJSON(ocispec.Index{SchemaVersion: 2, MediaType: ocispec.MediaTypeImageIndex, Manifests: manifests})
}

// archive returns the layout as an OCI archive.
func (l *layout) archive(t *testing.T) string {
	files := map[string]string{"oci-layout": `{"imageLayoutVersion": "1.0.0"}`, "index.json": indexOf(l.top())}
	for sum, content := range l.blobs {
		files["blobs/sha256/"+sum.Encoded()] = content
	}
	return archive(t, files)
}
