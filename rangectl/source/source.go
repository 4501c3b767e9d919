// Package source owns the step from a user's file to a plan: telling what kind
// of file it is, and applying what the user asked to have changed.
package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"ranges/rangectl/compose"
	"ranges/rangectl/plan"
	"ranges/rangectl/settings"
	"ranges/rangectl/spec"
)

// Read returns a file's content, or enough of it for the compiler to find it too long.
func Read(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, spec.MaxFileBytes+1))
}

// Findings compiles a range's definition, with the deployment's defaults.
func Findings(content []byte) (*plan.Plan, []spec.Finding) {
	return spec.Compile(content, spec.Options{AttackBox: os.Getenv(settings.AttackBoxVariable)})
}

// Compile returns the plan of a range's definition, passing any warnings to warn. Messages call it by name.
func Compile(name string, content []byte, warn func(string)) (*plan.Plan, error) {
	p, findings := Findings(content)
	return p, tell(name, findings, warn)
}

// tell returns the findings that are errors, and passes the others to warn.
func tell(name string, findings []spec.Finding, warn func(string)) error {
	var faults []error
	for _, finding := range findings {
		if finding.Severity == spec.Error {
			faults = append(faults, errors.New(finding.Format(name)))
		} else {
			warn(finding.Format(name))
		}
	}
	return errors.Join(faults...)
}

// Load reads and compiles a file of any kind. The project is nil for a range.
func Load(ctx context.Context, path string, warn func(string)) (*plan.Plan, *compose.Project, error) {
	content, err := Read(path)
	if err != nil {
		return nil, nil, err
	}
	if KindOf(content) == Range {
		p, err := Compile(path, content, warn)
		return p, nil, err
	}
	project, err := Project(ctx, compose.File{Path: path, Content: content}, false, warn)
	if err != nil {
		return nil, nil, err
	}
	return project.Plan, project, nil
}

// ReplaceImages gives each guest whose image is a key the image that is its value.
func ReplaceImages(p *plan.Plan, replacements map[string]string) error {
	used := map[string]bool{}
	for i := range p.Guests {
		g := &p.Guests[i]
		used[g.Image] = true
		if replacement, ok := replacements[g.Image]; ok {
			g.Image = replacement
		}
		disks := cmp.Or(g.Hardware, &plan.Hardware{}).Disks
		for j, disk := range disks {
			if disk.Image != "" {
				used[disk.Image], disks[j].Image = true, cmp.Or(replacements[disk.Image], disk.Image)
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(replacements)) {
		if !used[name] {
			return fmt.Errorf("no guest has the image %q to replace; they have %s", name, strings.Join(slices.Sorted(maps.Keys(used)), ", "))
		}
	}
	return nil
}
