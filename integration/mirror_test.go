package integration

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/pem"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pierrec/lz4/v4"
	"gotest.tools/v3/assert"

	"ranges/images"
)

const (
	// mirrorURL has a name that httptest's certificate covers. Only the mock proxy can reach it.
	mirrorURL     = "https://example.com/debian"
	proxyPassword = "secret-7f3a"
)

// mockMirror is a signed Debian archive that serves one kernel package over HTTPS, behind a proxy with a login.
type mockMirror struct {
	directory, proxyURL, caFile string
	kernel                      images.Kernel
}

func startMockMirror(t *testing.T) *mockMirror {
	t.Helper()
	kernel, err := images.Cache{Dir: shared.cache}.Kernel(t.Context())
	assert.NilError(t, err)
	m := &mockMirror{directory: openFolder(t, nil), kernel: kernel}
	server := httptest.NewUnstartedServer(http.FileServer(http.Dir(m.directory)))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	m.caFile = write(t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	proxy := httptest.NewServer(newTunnelHandler(t, server.Listener.Addr().String()))
	t.Cleanup(proxy.Close)
	m.proxyURL = strings.Replace(proxy.URL, "//", "//user:"+proxyPassword+"@", 1)
	m.runScript(t, `mkdir -m 700 gnupg
		gpg -q --batch --passphrase '' --quick-generate-key archive ed25519 sign; gpg --export >keyring.gpg`)
	return m
}

// newTunnelHandler returns a proxy that connects each authorized CONNECT request to address.
func newTunnelHandler(t *testing.T, address string) http.HandlerFunc {
	expectedLogin := "Basic " + base64.StdEncoding.EncodeToString([]byte("user:"+proxyPassword))
	return func(w http.ResponseWriter, request *http.Request) {
		if request.Method != http.MethodConnect || request.Header.Get("Proxy-Authorization") != expectedLogin {
			w.WriteHeader(http.StatusProxyAuthRequired)
			return
		}
		upstream, err := net.Dial("tcp", address)
		if !assert.Check(t, err) {
			return
		}
		defer upstream.Close()
		client, _, err := http.NewResponseController(w).Hijack()
		if !assert.Check(t, err) {
			return
		}
		defer client.Close()
		_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(client, upstream) }()
		_, _ = io.Copy(upstream, client)
	}
}

func (m *mockMirror) listVariables() []string {
	return []string{
		images.DebianMirrorVariable + "=" + mirrorURL,
		images.DebianKeyringVariable + "=" + filepath.Join(m.directory, "keyring.gpg"),
		images.ProxyVariable + "=" + m.proxyURL,
		images.CAFileVariable + "=" + m.caFile,
	}
}

func (m *mockMirror) runScript(t *testing.T, script string, args ...string) {
	t.Helper()
	script = `export GNUPGHOME=$PWD/gnupg; trap 'gpgconf --kill gpg-agent' EXIT; ` + script
	cmd := exec.Command("sh", append([]string{"-ec", script, "sh"}, args...)...)
	cmd.Dir = m.directory
	r := finish(cmd)
	assert.Equal(t, r.code, 0, r.stderr)
}

// publishKernel serves the cached kernel with buildHost in /proc/version, and without the module removedModule.
func (m *mockMirror) publishKernel(t *testing.T, buildHost, removedModule string) {
	t.Helper()
	const originalBuildHost = "@lists.debian.org"
	elf, err := os.ReadFile(m.kernel.ELF())
	assert.NilError(t, err)
	replacement := "@" + buildHost + strings.Repeat(".", len(originalBuildHost)-len(buildHost)-1)
	elf = bytes.ReplaceAll(elf, []byte(originalBuildHost), []byte(replacement))
	assert.NilError(t, os.WriteFile(filepath.Join(m.directory, "vmlinuz"), createBzImage(t, elf), 0o644))
	m.runScript(t, `rm -rf package; mkdir -p package/DEBIAN package/boot package/lib
		fsck.erofs --extract=package/lib/modules "$1"
		mv vmlinuz package/boot/vmlinuz-$(ls package/lib/modules)
		find package -name "$2.ko" -delete
		printf 'Package: linux-image-cloud-amd64\nVersion: 1\nArchitecture: amd64\n' >package/DEBIAN/control
		printf 'Maintainer: none\nDescription: mock\n' >>package/DEBIAN/control
		mkdir -p debian/dists/bookworm/main/binary-amd64; cd debian
		dpkg-deb -Znone --build ../package kernel.deb
		{ cat ../package/DEBIAN/control; echo Filename: kernel.deb; echo Size: $(wc -c <kernel.deb)
			echo SHA256: $(sha256sum <kernel.deb | cut -c-64); } >dists/bookworm/main/binary-amd64/Packages
		cd dists/bookworm; list=main/binary-amd64/Packages
		{ printf 'Codename: bookworm\nDate: %s\nArchitectures: amd64\nComponents: main\nSHA256:\n' "$(date -Ru)"
			echo " $(sha256sum <$list | cut -c-64) $(wc -c <$list) $list"; } | gpg --clearsign >InRelease`,
		m.kernel.Modules(), removedModule)
}

// createBzImage returns elf compressed behind those fields of the x86 boot protocol's header that locate it.
func createBzImage(t *testing.T, elf []byte) []byte {
	t.Helper()
	var payload bytes.Buffer
	compressor := lz4.NewWriter(&payload)
	_, err := compressor.Write(elf)
	assert.NilError(t, err)
	assert.NilError(t, compressor.Close())
	payload.Write(binary.LittleEndian.AppendUint32(nil, uint32(len(elf))))
	header := make([]byte, 1024)
	header[0x1f1] = 1 // setup_sects
	copy(header[0x202:], "HdrS")
	binary.LittleEndian.PutUint32(header[0x24c:], uint32(payload.Len())) // payload_length
	return append(header, payload.Bytes()...)
}
