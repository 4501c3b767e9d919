package api

import (
	"fmt"
	"syscall"
)

// Error makes a Failure an error. The text is the guest's, so it is made printable.
func (f *Failure) Error() string { return Printable(f.GetMessage()) }

// ExitCode is the status that a shell gives a command that failed in this way.
func (f *Failure) ExitCode() int {
	if f.GetSubject() == Failure_PROGRAM && syscall.Errno(f.GetErrno()) == syscall.ENOENT {
		return 127
	}
	return 126
}

// Ending says how an init came to its result.
func (r *Result) Ending() string {
	if r.GetOutOfMemory() {
		return "its init was killed for lack of memory"
	}
	return fmt.Sprintf("its init exited with status %d", r.GetExitCode())
}
