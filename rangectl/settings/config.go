package settings

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"ranges/images"
)

// Config is the content of [ConfigFile].
type Config struct {
	Accelerator string `json:"accelerator,omitempty"`
	Uplink      string `json:"uplink,omitempty"`
	images.DownloadSettings
}

// LoadConfig reads [ConfigFile]. The result is empty if the file is absent, or the caller is outside [SystemGroup].
func LoadConfig() (Config, error) {
	var config Config
	encoded, err := os.ReadFile(ConfigFile)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		return config, nil
	}
	if err != nil {
		return config, err
	}
	if err := json.Unmarshal(encoded, &config); err != nil {
		return config, fmt.Errorf("read %s: %w", ConfigFile, err)
	}
	return config, nil
}

// ResolveDownloadSettings returns the configured settings, each overridden by its environment variable.
func (c Config) ResolveDownloadSettings() images.DownloadSettings {
	environment := images.ReadDownloadSettings()
	return images.DownloadSettings{
		DebianMirror: cmp.Or(environment.DebianMirror, c.DebianMirror),
		Proxy:        cmp.Or(environment.Proxy, c.Proxy),
		CAFile:       cmp.Or(environment.CAFile, c.CAFile),
	}
}

// ExportDownloadSettings puts the resolved settings in the environment, where package images and the shim read them.
func (c Config) ExportDownloadSettings() error {
	resolved := c.ResolveDownloadSettings()
	return errors.Join(
		os.Setenv(images.DebianMirrorVariable, resolved.DebianMirror),
		os.Setenv(images.ProxyVariable, resolved.Proxy),
		os.Setenv(images.CAFileVariable, resolved.CAFile),
	)
}
