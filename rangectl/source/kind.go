package source

import (
	"context"
	"os"
	"path/filepath"
	"regexp"

	"go.yaml.in/yaml/v4"

	"ranges/rangectl/compose"
	"ranges/rangectl/spec"
)

// Kind is the language of a definition.
type Kind int

// The kinds of definition.
const (
	Range Kind = iota
	Compose
	Dockerfile
)

// DefaultFiles are the definitions that are looked for, in order, when none is given.
var DefaultFiles = []string{"range.yaml", "compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml", "Dockerfile"}

// Find returns the path of the first of DefaultFiles that a folder has, if any.
func Find(dir string) string {
	for _, name := range DefaultFiles {
		if info, err := os.Stat(filepath.Join(dir, name)); err == nil && !info.IsDir() {
			return filepath.Join(dir, name)
		}
	}
	return ""
}

var (
	dockerfile  = regexp.MustCompile(`(?i)^\x{feff}?(\s*#.*\n)*\s*(FROM|ARG)\s+[^:\s]`)
	rangeFile   = regexp.MustCompile(`(?m)^(\x{feff})?["']?(range|meta|hosts|attacker)["']?\s*:`)
	composeFile = regexp.MustCompile(`(?m)^(\x{feff})?(\{\s*)?["']?(services|include)["']?\s*:`)
)

// KindOf goes by content, since Inspect passes paths of any name.
func KindOf(content []byte) Kind {
	var top struct{ Services, Include yaml.Node }
	switch {
	case dockerfile.Match(content):
		return Dockerfile
	case rangeFile.Match(content):
		return Range
	case composeFile.Match(content) || (yaml.Unmarshal(content, &top) == nil && top.Services.Kind+top.Include.Kind != 0):
		return Compose
	}
	return Range
}

// ProjectFindings compiles a compose file or a Dockerfile. The latter has a network only if asked.
func ProjectFindings(ctx context.Context, file compose.File, network bool) (*compose.Project, []spec.Finding) {
	if KindOf(file.Content) == Dockerfile {
		file = compose.Dockerfile(file.Path, network)
	}
	return compose.Compile(ctx, file)
}

// Project is ProjectFindings, passing any warnings to warn.
func Project(ctx context.Context, file compose.File, network bool, warn func(string)) (*compose.Project, error) {
	project, findings := ProjectFindings(ctx, file, network)
	return project, tell(file.Path, findings, warn)
}
