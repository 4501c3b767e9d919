package api

import (
	"errors"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// ExitNoKVM is the exit status of "containerd-shim-range-v2 probe" when KVM is absent or proven unusable.
const ExitNoKVM = 3

const emulationRemedy = "Or accept software emulation, which is slow and is no security boundary: set " +
	AcceleratorVariable + `=tcg, or keep it with "sudo rangectl setup --accel tcg"`

// probeDescriptions has the start of the message, and the remedy, for each reason.
var probeDescriptions = map[ProbeFailure_Reason]struct{ summary, remedy string }{
	ProbeFailure_PREPARATION_FAILED: {
		"the host cannot be prepared for guests",
		"correct the error above. The engine needs Debian's archive or imported assets, and writable cgroups",
	},
	ProbeFailure_KVM_ABSENT: {
		"KVM is not available",
		"enable virtualisation in the firmware or the cloud instance, and load kvm_intel or kvm_amd. " +
			"Give a container /dev/kvm.\n" + emulationRemedy,
	},
	ProbeFailure_KVM_ACCESS_DENIED: {
		"access to KVM is denied",
		"run the engine as root, and allow /dev/kvm in its container or device cgroup.\n" + emulationRemedy,
	},
	ProbeFailure_KVM_UNUSABLE: {
		"KVM does not work here",
		"use a host with hardware virtualisation, or a cloud instance with nested virtualisation turned on.\n" +
			emulationRemedy,
	},
	ProbeFailure_BOOT_TIMEOUT: {
		"the test boot timed out",
		"the host may be overloaded; try again when it is less busy",
	},
	ProbeFailure_BOOT_FAILED: {
		"the test boot failed",
		`report this message with the output of "rangectl version" and "uname -a"`,
	},
}

// NewProbeFailure returns the ProbeFailure that cause wraps or, if there is none, a new one with reason.
func NewProbeFailure(reason ProbeFailure_Reason, cause error) *ProbeFailure {
	if failure, ok := errors.AsType[*ProbeFailure](cause); ok {
		return failure
	}
	description := probeDescriptions[reason]
	// A protobuf string must be UTF-8, which a path or a tool's output need not be.
	message := description.summary + ": " + strings.ToValidUTF8(cause.Error(), "?")
	return &ProbeFailure{Reason: reason, Message: message, Remedy: description.remedy}
}

// Error makes a ProbeFailure an error.
func (f *ProbeFailure) Error() string { return f.GetMessage() + "\nFix: " + f.GetRemedy() }

// GRPCStatus gives a timeout a code that callers retry, and every other reason one that they do not.
func (f *ProbeFailure) GRPCStatus() *status.Status {
	if f.GetReason() == ProbeFailure_BOOT_TIMEOUT {
		return status.New(codes.ResourceExhausted, f.Error())
	}
	return status.New(codes.InvalidArgument, f.Error())
}

// LacksKVM reports whether KVM is absent or proven unusable, so that only emulation can run guests.
func (f *ProbeFailure) LacksKVM() bool {
	return f.GetReason() == ProbeFailure_KVM_ABSENT || f.GetReason() == ProbeFailure_KVM_UNUSABLE
}
