package store

import (
	agent "ranges/agent/api"

	"path"
	"regexp"
	"slices"
	"strings"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// interpreter matches the programs that base images run to give a person a prompt.
var interpreter = regexp.MustCompile(`^((a|ba|da|k|z|pw)?sh|(python|pypy|perl|php|lua)[0-9.]*|node|irb|jshell|erl|iex|ghci|julia|R)$`)

// idle is for an entrypoint to run. It does nothing for ever but reap orphans. Reading a new terminal blocks, and takes no program but the shell.
var idle = []string{"/bin/sh", "-c", "while :; do read -r _ </dev/ptmx & wait; done"}

// isPrompt reports whether a command is an interpreter with no program to run, which exits when it has no input.
func isPrompt(argv []string) bool {
	return len(argv) > 0 && interpreter.MatchString(path.Base(argv[0])) &&
		!slices.ContainsFunc(argv[1:], func(arg string) bool { return !slices.Contains([]string{"-l", "--login", "-i", "-a", "-de0"}, arg) })
}

// AsMachine returns the configuration with which an image runs as a guest that must stay up, whatever it is an image of.
func AsMachine(config ocispec.ImageConfig) ocispec.ImageConfig {
	switch whole := slices.Concat(config.Entrypoint, config.Cmd); {
	case len(whole) == 0 || isPrompt(whole) || len(whole) == 3 && isPrompt(whole[:1]) && whole[1] == "-c" && isPrompt(strings.Fields(whole[2])):
		config.Entrypoint, config.Cmd = nil, []string{agent.IdleInit}
	case isPrompt(config.Cmd):
		// The entrypoint prepares things, and then runs its arguments.
		config.Cmd = idle
	}
	return config
}
