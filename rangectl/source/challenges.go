package source

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"ranges/rangectl/challenge"
	"ranges/rangectl/settings"
	"ranges/rangectl/spec"
)

// The files of a task's folder.
const (
	RangeFile      = "range.yaml"
	ChallengesFile = "challenges.yaml"
)

var challengesKey = regexp.MustCompile(`(?m)^(\x{feff})?(\{\s*)?["']?challenges["']?\s*:`)

// HoldsChallenges tells a file of challenges by its name or its content.
func HoldsChallenges(path string, content []byte) bool {
	return filepath.Base(path) == ChallengesFile || challengesKey.Match(content) && !rangeFile.Match(content)
}

// ChallengeFindings compiles a file of challenges against a range's, with the deployment's defaults.
func ChallengeFindings(path, rangePath string) ([]challenge.Challenge, []spec.Finding) {
	content, err := Read(path)
	if err != nil {
		return nil, []spec.Finding{{Code: "unreadable-file", Severity: spec.Error, Line: 1, Col: 1, Message: err.Error()}}
	}
	definition, err := Read(rangePath)
	if err != nil {
		return nil, []spec.Finding{{Code: "range-invalid", Severity: spec.Error, Line: 1, Col: 1, Message: err.Error()}}
	}
	return spec.CompileChallenges(content, definition, spec.Options{AttackBox: os.Getenv(settings.AttackBoxVariable)})
}

// Challenges returns those of a folder's challenges that are named, or all, if they can be run.
func Challenges(dir string, only []string, warn func(string)) ([]challenge.Challenge, error) {
	path, rangePath := filepath.Join(dir, ChallengesFile), filepath.Join(dir, RangeFile)
	definition, err := Read(rangePath)
	if err != nil {
		return nil, err
	}
	p, err := Compile(rangePath, definition, func(string) {}) // the sandbox gives these warnings
	if err != nil {
		return nil, err
	}
	all, findings := ChallengeFindings(path, rangePath)
	if err := tell(path, findings, warn); err != nil {
		return nil, err
	}
	var errs []error
	for _, id := range only {
		if !slices.ContainsFunc(all, func(c challenge.Challenge) bool { return c.ID == id }) {
			errs = append(errs, fmt.Errorf("%s has no challenge %q", path, id))
		}
	}
	all = slices.DeleteFunc(all, func(c challenge.Challenge) bool { return len(only) > 0 && !slices.Contains(only, c.ID) })
	for _, c := range all {
		errs = append(errs, c.Refusals(p))
	}
	return all, errors.Join(errs...)
}
