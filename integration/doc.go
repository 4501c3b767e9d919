// Package integration tests the built programs, on real VMs under a real
// containerd. The tests in Python beside it do the same with the real Inspect.
package integration
