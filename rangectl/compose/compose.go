// Package compose owns the step from a compose file, or a bare Dockerfile, to a
// [plan.Plan] in which every service is a guest that runs as a container.
//
// compose-go reads the file, so interpolation, include, extends and profiles are
// Docker Compose's own. Nothing here needs an engine: what must be built or
// copied is listed beside the plan, for package supply.
package compose

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/cli"
	"github.com/compose-spec/compose-go/v2/loader"
	"github.com/compose-spec/compose-go/v2/template"
	"github.com/compose-spec/compose-go/v2/types"

	"ranges/rangectl/plan"
	"ranges/rangectl/spec"
)

// Project is a plan, and what else a compose file says.
type Project struct {
	Plan *plan.Plan
	// HasDefault is false if no service is marked as the default, and the foothold is merely the last to start.
	HasDefault bool
	// Checkpoint has each sample clone services that are running, instead of starting them.
	Checkpoint bool
	Images     []Image
	Copies     []Copy
	// Ports are the published ports, by guest.
	Ports map[string][]Port
	// Unsupported says where in the file each of the plan's refusals is.
	Unsupported []spec.Finding
}

// Port is a TCP port that Docker would publish on the machine.
type Port struct {
	Target uint16
	// Published is 0 for any that is free.
	Published uint16
}

// File is a definition, and where it is to be understood from.
type File struct {
	// Path need not exist, but its folder is what other paths are relative to.
	Path    string
	Content []byte
	// Env is laid over the process's variables, for interpolation.
	Env map[string]string
}

// Dockerfile returns the compose file that Inspect makes for a bare Dockerfile, with or without a network.
func Dockerfile(path string, network bool) File {
	service := map[string]any{
		"build":   map[string]string{"context": ".", "dockerfile": strings.ReplaceAll(filepath.Base(path), "$", "$$")},
		"command": "tail -f /dev/null", "init": true,
	}
	if !network {
		service["network_mode"] = "none"
	}
	content, _ := json.Marshal(map[string]any{"services": map[string]any{"default": service}}) // maps of plain values
	return File{Path: path, Content: content}
}

// compiler holds what is known while one project is compiled.
type compiler struct {
	*Project
	report
	source *types.Project
	// guests has the guest's name for each service's.
	guests map[string]string
}

// Compile returns the project of a file. The findings are either all errors, and the project is nil, or all warnings.
func Compile(ctx context.Context, file File) (*Project, []spec.Finding) {
	c := &compiler{Project: &Project{Plan: &plan.Plan{}, Ports: map[string][]Port{}}, guests: map[string]string{}}
	c.content = file.Content
	if err := c.load(ctx, file); err != nil {
		c.unloadable(file.Path, err)
	} else {
		c.compile()
	}
	if len(c.errors) > 0 {
		return nil, c.errors
	}
	c.Plan.Refusals = c.refusals
	for _, r := range c.refusals {
		c.Unsupported = append(c.Unsupported, c.finding(spec.Error, r.Path, "unsupported", r.Message))
	}
	return c.Project, append([]spec.Finding{}, c.warnings...)
}

// bare matches a use of a variable that has no default.
var bare = regexp.MustCompile(`\$\$|\$([A-Za-z_]\w*)|\$\{(\w+)\}`)

func (c *compiler) load(ctx context.Context, file File) (err error) {
	if len(file.Content) > spec.MaxFileBytes {
		return fmt.Errorf("the file is longer than %d MiB", spec.MaxFileBytes>>20)
	}
	path, err := filepath.Abs(file.Path)
	if err != nil {
		return err
	}
	env := os.Environ()
	for name, value := range file.Env {
		env = append(env, name+"="+value)
	}
	options, err := cli.NewProjectOptions(nil, cli.WithWorkingDirectory(filepath.Dir(path)), cli.WithEnv(env), cli.WithEnvFiles(), cli.WithDotEnv)
	if err != nil {
		return err
	}
	unset := map[string]bool{}
	details := types.ConfigDetails{WorkingDir: options.WorkingDir, Environment: options.Environment, ConfigFiles: []types.ConfigFile{{Filename: path, Content: file.Content}}}
	// It takes the types of some values for granted before it has checked them.
	defer func() {
		if fault := recover(); fault != nil {
			err = fmt.Errorf("a value has the wrong type: %v", fault)
		}
	}()
	c.source, err = loader.LoadWithContext(ctx, details, func(o *loader.Options) {
		o.SetProjectName(cmp.Or(loader.NormalizeProjectName(filepath.Base(options.WorkingDir)), "compose"), false)
		o.Profiles = strings.FieldsFunc(options.Environment["COMPOSE_PROFILES"], func(r rune) bool { return r == ',' || r == ' ' })
		o.Interpolate.Substitute = func(text string, lookup template.Mapping) (string, error) {
			for _, use := range bare.FindAllStringSubmatch(text, -1) {
				if _, set := lookup(use[1] + use[2]); !set && use[0] != "$$" {
					unset[use[1]+use[2]] = true
				}
			}
			return template.SubstituteWithOptions(text, lookup, template.WithoutLogging)
		}
	})
	for _, name := range slices.Sorted(maps.Keys(unset)) {
		if c.warnf("", "unset-variable", "the variable %s is not set, so it is blank", name); err != nil {
			err = fmt.Errorf("%w (%s is not set)", err, name)
		}
	}
	return err
}

func (c *compiler) compile() {
	c.Plan.Name = fit(c.source.Name, 47, "_-")
	c.only("", c.source, "name services networks volumes secrets configs")
	c.options()
	order := c.order()
	if len(order) == 0 || len(order) > plan.MaxContainers {
		c.errorf("services", "limit-exceeded", "there must be from 1 to %d services", plan.MaxContainers)
		return
	}
	for _, s := range order {
		c.Plan.Guests = append(c.Plan.Guests, c.guest(s))
	}
	c.chooseDefault(order)
	c.connect(order)
	c.mount(order)
	if len(c.errors) == 0 {
		if err := c.Plan.Check(); err != nil {
			c.errorf("", "invalid-value", "%s", strings.TrimPrefix(err.Error(), plan.ErrInvalid.Error()+": "))
		}
	}
}

// options reads x-range.
func (c *compiler) options() {
	given, ok := c.source.Extensions["x-range"].(map[string]any)
	if !ok && c.source.Extensions["x-range"] != nil {
		c.errorf("x-range", "invalid-value", "it must be a mapping, such as {checkpoint: true}")
	}
	for _, key := range slices.Sorted(maps.Keys(given)) {
		if c.Checkpoint, ok = given[key].(bool); key != "checkpoint" || !ok {
			c.errorf("x-range."+key, "invalid-value", "the only option is checkpoint, which is true or false")
		}
	}
}

// order puts each service after those that it depends on, and names its guest. The loader has refused cycles.
func (c *compiler) order() (order []*types.ServiceConfig) {
	taken := map[string]bool{}
	var visit func(name string)
	visit = func(name string) {
		s, enabled := c.source.Services[name]
		if !enabled || c.guests[name] != "" {
			return
		}
		c.guests[name] = unique(taken, name)
		for _, other := range slices.Sorted(maps.Keys(s.DependsOn)) {
			visit(other)
		}
		order = append(order, &s)
	}
	for _, name := range c.source.ServiceNames() {
		visit(name)
	}
	return order
}

// chooseDefault follows Inspect: x-default wins over the name "default", and the last by name over others.
func (c *compiler) chooseDefault(order []*types.ServiceConfig) {
	chosen := c.guests["default"]
	for _, name := range c.source.ServiceNames() {
		if truthy(c.source.Services[name].Extensions["x-default"]) {
			chosen = c.guests[name]
		}
	}
	c.HasDefault, c.Plan.Foothold = chosen != "", cmp.Or(chosen, c.guests[order[len(order)-1].Name])
}

// truthy is as Python has it, since that is what reads an x- key under Docker.
func truthy(value any) bool {
	return value != nil && value != false && value != "" && value != 0
}

// fit makes a name of a plan's out of any text.
func fit(text string, length int, punctuation string) string {
	name := strings.TrimLeft(strings.Map(func(r rune) rune {
		if ('a' <= r && r <= 'z') || ('0' <= r && r <= '9') || strings.ContainsRune(punctuation, r) {
			return r
		}
		return '-'
	}, strings.ToLower(text)), punctuation)
	return cmp.Or(name[:min(len(name), length)], "x")
}

// unique returns a [plan.Name] like the text that is not yet taken, and takes it.
func unique(taken map[string]bool, text string) string {
	name := fit(text, 63, "._-")
	for n := 2; taken[name]; n++ {
		name = fmt.Sprint(fit(text, 56, "._-"), "-", n)
	}
	taken[name] = true
	return name
}
