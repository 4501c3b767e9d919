package provider

import (
	"os"
	"path/filepath"
	"strings"

	"al.essio.dev/pkg/shellescape"

	"ranges/rangectl/settings"
)

// command is a line that runs rangectl against this eval's engine, from any shell.
func command(args ...string) string {
	self, err := os.Executable()
	if err != nil {
		self = "rangectl"
	}
	return environment() + shellescape.QuoteCommand(append([]string{self}, args...))
}

// environment is the start of such a line: the variables that select the engine.
func environment() (prefix string) {
	if host := os.Getenv(settings.HostVariable); host != "" {
		prefix += shellescape.Quote(settings.HostVariable+"="+host) + " "
	}
	if _, cluster := settings.Cluster(); cluster && os.Getenv("KUBECONFIG") != "" {
		paths := filepath.SplitList(os.Getenv("KUBECONFIG"))
		for i := range paths {
			paths[i], _ = filepath.Abs(paths[i])
		}
		prefix += shellescape.Quote("KUBECONFIG="+strings.Join(paths, ":")) + " "
	}
	if state := os.Getenv(settings.StateVariable); state != "" {
		state, _ = filepath.Abs(state)
		prefix += shellescape.Quote(settings.StateVariable+"="+state) + " "
	}
	if prefix == "" {
		return ""
	}
	return "env " + prefix
}
