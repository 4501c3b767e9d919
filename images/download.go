package images

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"

	"golang.org/x/net/http/httpproxy"
)

// The environment variables that hold [DownloadSettings].
const (
	DebianMirrorVariable = "RANGECTL_DEBIAN_MIRROR"
	ProxyVariable        = "RANGECTL_PROXY"
	CAFileVariable       = "RANGECTL_CA_FILE"
)

// DownloadSettings say how the host reaches package archives and registries. An empty field means the default.
type DownloadSettings struct {
	// DebianMirror is the URL of the directory that contains dists/.
	DebianMirror string `json:"debian_mirror,omitempty"`
	// Proxy is the URL of an HTTP proxy, which may contain a password.
	Proxy string `json:"proxy,omitempty"`
	// CAFile is the path of PEM certificates to trust in addition to the system's.
	CAFile string `json:"ca_file,omitempty"`
}

// ReadDownloadSettings returns the settings in the environment.
func ReadDownloadSettings() DownloadSettings {
	return DownloadSettings{
		DebianMirror: os.Getenv(DebianMirrorVariable),
		Proxy:        os.Getenv(ProxyVariable),
		CAFile:       os.Getenv(CAFileVariable),
	}
}

// Validate returns an error for the first setting that cannot be used.
func (s DownloadSettings) Validate() error {
	if s.DebianMirror != "" {
		mirror, err := parseHTTPURL("the Debian mirror", s.DebianMirror)
		if err != nil {
			return err
		}
		if mirror.User != nil {
			return fmt.Errorf("the Debian mirror %s contains a login, which guests could read in their sources.list",
				mirror.Redacted())
		}
	}
	if s.Proxy != "" {
		if _, err := parseHTTPURL("the proxy", s.Proxy); err != nil {
			return err
		}
	}
	if s.CAFile != "" {
		_, err := ReadCertificates(s.CAFile)
		return err
	}
	return nil
}

// parseHTTPURL omits text from its error, because text may contain a password.
func parseHTTPURL(setting, text string) (*url.URL, error) {
	parsed, err := url.Parse(text)
	if err != nil || !slices.Contains([]string{"http", "https"}, parsed.Scheme) || parsed.Hostname() == "" ||
		strings.ContainsAny(text, " \"#?") {
		return nil, fmt.Errorf("%s must be an http:// or https:// URL with no space, query or fragment", setting)
	}
	return parsed, nil
}

// String lists the settings that are not empty, without the proxy's password.
func (s DownloadSettings) String() string {
	var parts []string
	if s.DebianMirror != "" {
		parts = append(parts, "mirror "+s.DebianMirror)
	}
	if proxy, err := parseHTTPURL("the proxy", s.Proxy); err == nil {
		parts = append(parts, "proxy "+proxy.Redacted())
	}
	if s.CAFile != "" {
		parts = append(parts, "CA "+s.CAFile)
	}
	return strings.Join(parts, ", ")
}

// ReadCertificates returns the certificates of a PEM file, encoded again without its other content, such as a key.
func ReadCertificates(path string) ([]byte, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("read the CA file: %w", err)
	}
	var certificates []byte
	block, rest := pem.Decode(bytes.TrimPrefix(content, []byte("\uFEFF")))
	for ; block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "CERTIFICATE" {
			continue
		}
		if _, err := x509.ParseCertificate(block.Bytes); err != nil {
			return nil, fmt.Errorf("read the CA file %s: %w", path, err)
		}
		certificates = append(certificates, pem.EncodeToMemory(block)...)
	}
	if len(certificates) == 0 {
		return nil, fmt.Errorf("the CA file %s has no PEM certificate; convert a DER file with: openssl x509 -inform der",
			path)
	}
	return certificates, nil
}

// ConfigureTransport makes transport use the proxy, except for the hosts in NO_PROXY, and trust the CA.
func (s DownloadSettings) ConfigureTransport(transport *http.Transport) error {
	if err := s.Validate(); err != nil {
		return err
	}
	if s.Proxy != "" {
		config := httpproxy.FromEnvironment()
		config.HTTPProxy = s.Proxy
		config.HTTPSProxy = s.Proxy
		selectProxy := config.ProxyFunc()
		transport.Proxy = func(request *http.Request) (*url.URL, error) { return selectProxy(request.URL) }
	}
	if s.CAFile == "" {
		return nil
	}
	certificates, err := ReadCertificates(s.CAFile)
	if err != nil {
		return err
	}
	if transport.TLSClientConfig == nil {
		transport.TLSClientConfig = &tls.Config{}
	}
	if transport.TLSClientConfig.RootCAs == nil {
		transport.TLSClientConfig.RootCAs, err = x509.SystemCertPool()
		if err != nil {
			return err
		}
	}
	transport.TLSClientConfig.RootCAs.AppendCertsFromPEM(certificates)
	return nil
}
