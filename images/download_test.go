package images

import (
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"gotest.tools/v3/assert"
)

func TestInvalidDownloadSettingsAreRefusedWithoutTheirPassword(t *testing.T) {
	for _, settings := range []DownloadSettings{
		{DebianMirror: "mirror.invalid/debian"},
		{DebianMirror: "file:///srv/debian"},
		{DebianMirror: "http://mirror.invalid/debian sid main\ndeb http://other.invalid"},
		{DebianMirror: "https://user:hunter2@mirror.invalid/debian"},
		{Proxy: "user:hunter2@proxy.invalid:3128"},
		{Proxy: "http://user:hunter2@proxy.invalid:port"},
		{CAFile: filepath.Join(t.TempDir(), "absent")},
		{CAFile: os.DevNull},
	} {
		err := settings.Validate()
		assert.Assert(t, err != nil, "%#v", settings)
		assert.Assert(t, !strings.Contains(err.Error(), "hunter2"), err)
	}
	valid := DownloadSettings{DebianMirror: "HTTPS://mirror.invalid/debian/", Proxy: "http://user:hunter2@[::1]:3128"}
	assert.NilError(t, valid.Validate())
	assert.Assert(t, !strings.Contains(valid.String(), "hunter2"))
}

func TestCAFileIsTrustedHoweverItWasSaved(t *testing.T) {
	server := httptest.NewTLSServer(http.NotFoundHandler())
	defer server.Close()
	certificate := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	key := string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: []byte("secret")}))
	path := filepath.Join(t.TempDir(), "ca.pem")
	for _, content := range []string{
		certificate,
		"\uFEFF" + strings.ReplaceAll(certificate, "\n", "\r\n"),
		"Subject: a comment\n" + key + strings.TrimSpace(certificate),
	} {
		assert.NilError(t, os.WriteFile(path, []byte(content), 0o600))
		normalized, err := ReadCertificates(path)
		assert.NilError(t, err)
		assert.Equal(t, string(normalized), certificate)

		transport := &http.Transport{}
		assert.NilError(t, DownloadSettings{CAFile: path}.ConfigureTransport(transport))
		response, err := (&http.Client{Transport: transport}).Get(server.URL)
		assert.NilError(t, err)
		assert.NilError(t, response.Body.Close())
	}
}
