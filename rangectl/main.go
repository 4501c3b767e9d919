// Command rangectl starts networks of virtual machines, for people and for Inspect.
package main

import (
	"os"
	"runtime"

	_ "ranges/rangectl/ballast"
	"ranges/rangectl/cli"
)

// Other threads enter namespaces and then end, which the main thread cannot.
func init() { runtime.LockOSThread() }

func main() { os.Exit(cli.Main()) }
