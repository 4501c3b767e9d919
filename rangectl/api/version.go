package api

import "fmt"

// release is also the version of the Python package, whose build reads it from this line.
const release = "0.2.0"

// commit is set by the Makefile.
var commit = "unknown"

// Raise protocol with each change to the engine's contract. Raise a minimum to it if an older peer would misbehave.
const (
	protocol              = 1
	minimumClientProtocol = 0
	minimumEngineProtocol = 1
)

// CurrentVersion returns the version of this build.
func CurrentVersion() *Version {
	return &Version{
		Release:               release,
		Commit:                commit,
		Protocol:              protocol,
		MinimumClientProtocol: minimumClientProtocol,
		MinimumEngineProtocol: minimumEngineProtocol,
	}
}

// Format returns the release and the commit. A nil version is that of release 0.1.0, which reports none.
func (v *Version) Format() string {
	if v == nil {
		return "0.1.0"
	}
	return fmt.Sprintf("%s (commit %s)", v.GetRelease(), v.GetCommit())
}

// CheckEngineVersion returns an error of the class [Refused] if this build cannot use an engine of that version.
// name identifies the engine in the message, and upgradeRemedy says how to upgrade it.
func CheckEngineVersion(engine *Version, name, upgradeRemedy string) error {
	own := CurrentVersion()
	if engine.GetProtocol() < own.GetMinimumEngineProtocol() {
		return Refusef("%s is rangectl %s, which is too old for this client, %s\nFix: %s",
			name, engine.Format(), own.Format(), upgradeRemedy)
	}
	if own.GetProtocol() < engine.GetMinimumClientProtocol() {
		return Refusef("%s is rangectl %s, which is too new for this client, %s\nFix: install inspect-rangectl %s",
			name, engine.Format(), own.Format(), engine.GetRelease())
	}
	return nil
}
