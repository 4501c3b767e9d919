package provision

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"ranges/images"
	"ranges/rangectl/plan"
	"ranges/rangectl/spec"
)

// definition is a recipe's folder, with its recipe.yaml.
type definition struct {
	Name        string `yaml:"name"`
	Version     string `yaml:"version"`
	Description string `yaml:"description"`
	Entrypoint  string `yaml:"entrypoint"`
	Mode        string `yaml:"mode"`
	Inputs      map[string]struct {
		Default yaml.Node `yaml:"default"`
	} `yaml:"inputs"`

	dir, digest string
	argv        []string
}

// recipe is a definition with the values of its inputs.
type recipe struct {
	*definition
	name      string
	variables map[string]string
}

// library reads each recipe once, however many guests use it.
type library struct {
	dir  string
	read map[string]*definition
}

func (l library) recipe(step plan.Recipe) (_ *recipe, err error) {
	d := l.read[step.Name]
	if d == nil {
		if d, err = l.find(step.Name); err != nil {
			return nil, err
		}
		l.read[step.Name] = d
	}
	if step.Version != "" && step.Version != d.Version {
		return nil, fmt.Errorf("the range asks for the version %q, and %s has %q", step.Version, d.dir, d.Version)
	}
	r := &recipe{d, step.Name, map[string]string{}}
	maps.Copy(r.variables, step.Vars)
	inputs := slices.Sorted(maps.Keys(d.Inputs))
	for _, name := range slices.Sorted(maps.Keys(step.Vars)) {
		if strings.HasPrefix(name, "IR_") || strings.Contains(step.Vars[name], "\x00") {
			return nil, fmt.Errorf("%s cannot be one of its vars: names that start with IR_ are the build's own, and a value cannot have a null byte", name)
		} else if len(inputs) > 0 && !slices.Contains(inputs, name) {
			return nil, fmt.Errorf("it has no input %s; it has %s", name, strings.Join(inputs, ", "))
		}
	}
	for _, name := range inputs {
		if _, given := r.variables[name]; given {
			continue
		}
		usual := d.Inputs[name].Default
		value, ok := spec.Scalar(&usual)
		if !ok {
			return nil, fmt.Errorf("its input %s has no default, so give it one under vars", name)
		}
		r.variables[name] = value
	}
	return r, nil
}

func (l library) find(name string) (*definition, error) {
	own, err := filepath.Abs(filepath.Join(l.dir, "recipes", name))
	if err != nil {
		return nil, err
	}
	places := []string{own}
	if cache, err := images.DefaultCache(); err == nil {
		places = append(places, filepath.Join(cache.Dir, "recipes", name))
	}
	for _, dir := range places {
		if _, err := os.Stat(dir); err == nil {
			return readDefinition(dir)
		}
	}
	return nil, fmt.Errorf("there is no folder %s", strings.Join(places, " or "))
}

func readDefinition(dir string) (*definition, error) {
	d, path := &definition{dir: dir}, filepath.Join(dir, "recipe.yaml")
	content, err := readSmall(path)
	if err != nil {
		return nil, err
	}
	switch err := yaml.Unmarshal(content, d); {
	case err != nil:
		return nil, fmt.Errorf("read %s: %w", path, err)
	case d.Name != "" && d.Name != filepath.Base(dir):
		return nil, fmt.Errorf("%s gives its name as %q, which is not its folder's", path, d.Name)
	case d.Mode != "" && !strings.EqualFold(d.Mode, "online"):
		return nil, fmt.Errorf("%s has the mode %q, and only online recipes can be run", path, d.Mode)
	case !filepath.IsLocal(d.Entrypoint):
		return nil, fmt.Errorf("%s needs an entrypoint that is a file in its folder", path)
	}
	if d.argv, err = commandFor(filepath.Join(dir, d.Entrypoint)); err != nil {
		return nil, err
	}
	d.digest, err = digestFolder(dir)
	return d, err
}

// commandFor runs a script as the kernel would, whether or not it is marked as executable.
func commandFor(path string) ([]string, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	start, err := io.ReadAll(io.LimitReader(file, 4<<10))
	if err != nil || bytes.HasPrefix(start, []byte("\x7fELF")) {
		return []string{path}, err
	}
	argv, err := interpreter(path, start)
	return append(argv, path), err
}

// interpreter returns what a script's first line says to run it with.
func interpreter(name string, script []byte) ([]string, error) {
	first, _, _ := strings.Cut(string(script), "\n")
	if strings.HasSuffix(first, "\r") || strings.HasPrefix(first, "\uFEFF") {
		return nil, fmt.Errorf("%s has Windows line endings or a byte order mark, which a shell would take for part of its commands; save it with LF and without one", name)
	}
	line, ok := strings.CutPrefix(first, "#!")
	if !ok {
		return []string{"/bin/sh"}, nil
	}
	program, argument, _ := strings.Cut(strings.TrimSpace(line), " ")
	return slices.DeleteFunc([]string{program, strings.TrimSpace(argument)}, func(word string) bool { return word == "" }), nil
}
