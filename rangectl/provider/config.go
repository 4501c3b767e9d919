package provider

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/docker/go-units"

	"ranges/rangectl/api"
	"ranges/rangectl/client"
	"ranges/rangectl/compose"
	"ranges/rangectl/plan"
	"ranges/rangectl/provision"
	definition "ranges/rangectl/source"
)

// config is the fields of Python's RangeConfig.
type config struct {
	// Source is a path, or a definition itself.
	Source         json.RawMessage   `json:"source"`
	VCPU           *int              `json:"vcpu"`
	Memory         *megabytes        `json:"memory"`
	FromSnapshot   string            `json:"from_snapshot"`
	FreshBoot      bool              `json:"fresh_boot"`
	Network        bool              `json:"network"`
	WorkingDir     string            `json:"working_dir"`
	Images         map[string]string `json:"images"`
	NamePrefix     string            `json:"name_prefix"`
	Labels         map[string]string `json:"labels"`
	DeleteAfter    duration          `json:"delete_after"`
	ReadyTimeout   duration          `json:"ready_timeout"`
	ComposeTimeout duration          `json:"compose_timeout"`
	Isolated       bool              `json:"isolated"`
}

// megabytes is a number of MiB, or a size such as "2G".
type megabytes int

func (m *megabytes) UnmarshalJSON(data []byte) error {
	if json.Unmarshal(data, (*int)(m)) == nil {
		return nil
	}
	size, err := units.RAMInBytes(strings.Trim(string(data), `"`))
	if err != nil {
		return fmt.Errorf(`memory is %s; it must be a number of MiB or a size such as "2G"`, data)
	}
	*m = megabytes(size >> 20)
	return nil
}

// duration is a number of seconds, or a time such as "90m".
type duration time.Duration

func (d *duration) UnmarshalJSON(data []byte) error {
	var number float64
	if string(data) == "null" {
		return nil
	}
	length, err := time.ParseDuration(strings.Trim(string(data), `"`))
	if json.Unmarshal(data, &number) == nil {
		length, err = seconds(number), nil
	}
	if err != nil || length < time.Millisecond {
		return fmt.Errorf(`%s is not a length of time: give seconds above 0, or a time such as "90m"`, data)
	}
	*d = duration(length)
	return nil
}

// source is a configuration, ready to start ranges from.
type source struct {
	// name says in the log where the definition came from.
	name, prefix string
	request      *api.UpRequest
	warnings     []string
	build        *provision.Build
	// family, if not nil, gives the source that a sample starts from, and there is no request here.
	family *family
	// project is nil unless the guests are services.
	project *compose.Project
	// dir is the folder of the task that gave the configuration.
	dir string
}

func (s *source) warn(warning string) { s.warnings = append(s.warnings, warning) }

// load resolves a configuration. Relative paths in it are taken from dir.
func load(ctx context.Context, encoded []byte, dir string, nested bool) (*source, error) {
	c := config{NamePrefix: "inspect", Isolated: true}
	decoder := json.NewDecoder(bytes.NewReader(encoded))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&c); err != nil {
		return nil, fmt.Errorf("read the sandbox's options: %w", err)
	}
	if err := c.check(); err != nil {
		return nil, err
	}
	s := &source{name: "RangeSpec", prefix: c.NamePrefix}
	if c.FromSnapshot != "" {
		s.name, s.request = "snapshot "+c.FromSnapshot, client.Fork(c.FromSnapshot)
		c.qualify(s.request)
		return s, nil
	}
	if len(c.Source) == 0 || string(c.Source) == "null" {
		found := definition.Find(dir)
		if found == "" {
			s.name, s.family = "the ready-made machine", &family{options: &c, turn: make(chan struct{}, 1)}
			return s, nil
		}
		c.Source, _ = json.Marshal(found) // a string
	}
	content := []byte(c.Source)
	if json.Unmarshal(c.Source, &s.name) == nil {
		if !filepath.IsAbs(s.name) {
			s.name = filepath.Join(dir, s.name)
		}
		dir = filepath.Dir(s.name)
		var err error
		if content, err = definition.Read(s.name); err != nil {
			return nil, err
		}
	}
	if options := bytes.TrimPrefix(content, []byte("\uFEFF")); isOptions(options) {
		var given map[string]any
		if _ = json.Unmarshal(encoded, &given); nested || len(given) > 1 {
			return nil, fmt.Errorf("%s holds options, so it cannot be the source of other options", s.name)
		}
		return load(ctx, options, filepath.Dir(s.name), true)
	}
	kind := definition.KindOf(content)
	if err := c.suits(kind); err != nil {
		return nil, err
	}
	if kind != definition.Range {
		file := &compose.File{Path: s.name, Content: content}
		if c.Source[0] == '{' {
			s.name, file.Path = "ComposeConfig", filepath.Join(dir, "ComposeConfig")
		}
		s.family = &family{options: &c, file: file, turn: make(chan struct{}, 1)}
		return s, nil
	}
	p, err := definition.Compile(s.name, content, s.warn)
	if err != nil {
		return nil, err
	}
	if err := c.apply(p); err != nil {
		return nil, err
	}
	if s.build, err = provision.Load(p, dir); err != nil {
		return nil, err
	}
	return s, s.ask(ctx, &c, p)
}

// ask makes the source's request.
func (s *source) ask(ctx context.Context, c *config, p *plan.Plan) (err error) {
	if s.request, err = client.Request(ctx, p); err != nil {
		return err
	}
	c.qualify(s.request)
	return nil
}

func (c *config) qualify(req *api.UpRequest) {
	req.FreshBoot, req.Labels = c.FreshBoot, c.Labels
	req.TtlMs, req.ReadyTimeoutMs = time.Duration(c.DeleteAfter).Milliseconds(), time.Duration(c.ReadyTimeout).Milliseconds()
}

// isOptions tells a JSON file of options from a definition that is written as JSON.
func isOptions(content []byte) bool {
	var keys map[string]json.RawMessage
	return json.Unmarshal(content, &keys) == nil && keys != nil &&
		keys["hosts"] == nil && keys["networks"] == nil && keys["attacker"] == nil && keys["services"] == nil
}

func (c *config) check() error {
	var errs []error
	refuse := func(asked bool, format string, args ...any) {
		if asked {
			errs = append(errs, fmt.Errorf(format, args...))
		}
	}
	refuse(c.FromSnapshot != "" && (len(c.Source) > 0 && string(c.Source) != "null" || c.VCPU != nil || c.Memory != nil || c.WorkingDir != "" || len(c.Images) > 0 || c.Network || !c.Isolated),
		"from_snapshot: a snapshot has its own source, vcpu, memory, working_dir, images and network")
	refuse(!plan.Name.Allows(c.NamePrefix) || len(c.NamePrefix) > maxPrefix, "name_prefix: use up to %d of a-z, 0-9, ., _ and -, starting with a letter or digit", maxPrefix)
	refuse(c.VCPU != nil && *c.VCPU < 1, "vcpu: it must be at least 1")
	refuse(c.Memory != nil && *c.Memory < plan.MinMemoryMB, "memory: it must be at least %d MiB", plan.MinMemoryMB)
	refuse(c.WorkingDir != "" && !strings.HasPrefix(c.WorkingDir, "/"), "working_dir: %q is not an absolute path", c.WorkingDir)
	for key := range c.Labels {
		refuse(strings.HasPrefix(key, labelPrefix), "labels: %q is one of the provider's own", key)
	}
	return errors.Join(errs...)
}

// suits refuses the options that a kind of definition leaves no room for.
func (c *config) suits(kind definition.Kind) error {
	switch {
	case c.Network && kind == definition.Compose:
		return errors.New("network: a compose file's own networks decide what it can reach")
	case c.Network && kind == definition.Range:
		return errors.New("network: a range's own networks and egress decide what it can reach")
	case !c.Isolated && kind == definition.Range:
		return errors.New("isolated: a range's own networks and egress decide what it can reach")
	}
	return nil
}

// apply sizes the foothold, which is the machine that the options speak of.
func (c *config) apply(p *plan.Plan) error {
	foothold := p.Guest(p.Foothold)
	limits := cmp.Or(foothold.Container, &plan.Container{})
	if c.VCPU != nil {
		foothold.CPUs, limits.AnyCPUs, limits.Millicpus = *c.VCPU, false, 0
	}
	if c.Memory != nil {
		foothold.MemoryMB, limits.AnyMemory = int(*c.Memory), false
	}
	foothold.WorkingDir = cmp.Or(c.WorkingDir, foothold.WorkingDir)
	for i := range p.Segments {
		if s := &p.Segments[i]; s.Outbound != "" && !c.Isolated {
			s.Outbound = plan.Anywhere
		}
	}
	return definition.ReplaceImages(p, c.Images)
}
