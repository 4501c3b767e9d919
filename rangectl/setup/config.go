package setup

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"slices"

	"ranges/images"
	"ranges/rangectl/settings"
	shim "ranges/shim/api"
)

const (
	// unsetValue, as the value of a flag, removes the setting.
	unsetValue = "none"
	// caPath is root's copy of the certificates that setup was given.
	caPath = "/etc/rangectl/ca.pem"
)

// mergeConfig returns the stored configuration with the changes that are not empty, or an error if that is invalid.
func mergeConfig(changes settings.Config) (settings.Config, error) {
	config, err := settings.LoadConfig()
	if err != nil {
		return config, err
	}
	if !slices.Contains([]string{"", shim.KVM, shim.TCG}, changes.Accelerator) {
		return config, fmt.Errorf("--accel is %q; it must be %s or %s", changes.Accelerator, shim.KVM, shim.TCG)
	}
	config.Accelerator = cmp.Or(changes.Accelerator, config.Accelerator)
	config.Uplink = mergeSetting(config.Uplink, changes.Uplink)
	config.DebianMirror = mergeSetting(config.DebianMirror, changes.DebianMirror)
	config.Proxy = mergeSetting(config.Proxy, changes.Proxy)
	config.CAFile = mergeSetting(config.CAFile, changes.CAFile)
	return config, config.Validate()
}

func mergeSetting(stored, change string) string {
	if change == unsetValue {
		return ""
	}
	return cmp.Or(change, stored)
}

// saveConfig writes the configuration for root and the group only, since the proxy's URL may contain a password.
func saveConfig(config settings.Config, groupID int) error {
	if config.CAFile != "" {
		certificates, err := images.ReadCertificates(config.CAFile)
		if err != nil {
			return err
		}
		if err := write(caPath, bytes.NewReader(certificates), 0o644); err != nil {
			return err
		}
		config.CAFile = caPath
	}
	encoded, err := json.Marshal(config)
	if err != nil {
		return err
	}
	if err := write(settings.ConfigFile, bytes.NewReader(encoded), 0o640); err != nil {
		return err
	}
	return os.Chown(settings.ConfigFile, 0, groupID)
}
