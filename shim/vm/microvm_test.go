package vm

import (
	"os"
	"strings"
	"testing"

	"gotest.tools/v3/assert"

	"ranges/shim/api"
)

// No test host has SGX, and only a test of an upgrade under KVM restores device set 1 there.
func TestDeviceSetsSelectTheirHardware(t *testing.T) {
	options := []string{"sgx=off", "pic=off,pit=off", "virtio-net-pci"}
	for _, test := range []struct {
		accelerator string
		deviceSet   uint32
		nicCount    int
		expected    []bool
	}{
		{api.KVM, CurrentDeviceSet, maxMMIONICs, []bool{true, true, false}},
		{api.KVM, CurrentDeviceSet, maxMMIONICs + 1, []bool{true, true, true}},
		{api.KVM, deviceSet1, api.MaxNICs, []bool{false, false, false}},
		{api.TCG, deviceSet1, api.MaxNICs, []bool{false, true, false}},
	} {
		m := &machine{accelerator: test.accelerator, deviceSet: test.deviceSet, state: os.Stdin}
		m.taps = make([]*os.File, test.nicCount)
		arguments := strings.Join(m.commandLine("qemu").args, " ")
		for index, option := range options {
			assert.Equal(t, strings.Contains(arguments, option), test.expected[index], "%s for %+v", option, test)
		}
	}
}
