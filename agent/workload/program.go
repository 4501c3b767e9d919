package workload

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"ranges/agent/api"
)

const (
	rootPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	userPath = "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin"
)

// program is a command with everything about it looked up.
type program struct {
	id              *identity
	directory, path string
	argv, env       []string
}

// situate finds out who an operation acts as, and where.
func (w *Workload) situate(op *api.Operation, d *defaults) (*identity, string, error) {
	id, err := w.accounts.lookup(cmp.Or(op.GetUser(), d.user))
	if err != nil {
		return nil, "", err
	}
	id = id.with(w.extraGroups)
	base := d.directory
	if base == "" {
		if base = id.home; unix.Access(base, unix.F_OK) != nil {
			base = "/"
		}
	}
	return id, within(base, string(op.GetDirectory())), nil
}

// within resolves a path against a directory, leaving links and ".." to the kernel.
func within(directory, path string) string {
	switch {
	case path == "":
		return directory
	case strings.HasPrefix(path, "/"):
		return path
	}
	return strings.TrimSuffix(directory, "/") + "/" + path
}

// resolve runs on a thread in the workload.
func (w *Workload) resolve(op *api.Operation, command *api.Command, d *defaults) (*program, error) {
	id, directory, err := w.situate(op, d)
	if err != nil {
		return nil, err
	}
	id = id.with(command.GetGroups())
	p := &program{id: id, directory: directory, argv: api.Strings(command.GetArgv())}
	p.env = environment(w.spec, id, command)
	if command.GetShell() {
		p.path, p.argv = id.shell, []string{"-" + filepath.Base(id.shell)}
		return p, nil
	}
	if len(p.argv) == 0 {
		return nil, fail(api.Failure_PROGRAM, fmt.Errorf("there is no command to run: %w", unix.ENOENT))
	}
	if p.path, err = p.search(); err != nil {
		return nil, w.blame(p, err)
	}
	return p, nil
}

// environment lays the command's variables over the workload's, and those over the user's.
func environment(spec *api.Workload, id *identity, command *api.Command) []string {
	layers := []string{"PATH=" + rootPath, "HOME=" + id.home}
	if command.GetTerminal() != nil {
		layers = append(layers, "TERM=xterm")
	}
	if spec.GetSetup().GetLogin() {
		if id.uid != 0 {
			layers[0] = "PATH=" + userPath
		}
		layers = append(layers, spec.GetEnv()...)
		layers = append(layers, "HOME="+id.home, "SHELL="+id.shell, "USER="+id.name, "LOGNAME="+id.name)
	} else {
		layers = append(layers, spec.GetEnv()...)
	}
	var env []string
	position := map[string]int{}
	for _, variable := range append(layers, api.Strings(command.GetEnv())...) {
		name, _, _ := strings.Cut(variable, "=")
		if i, ok := position[name]; ok {
			env[i] = variable
		} else {
			position[name] = len(env)
			env = append(env, variable)
		}
	}
	return env
}

// search finds the program on its own PATH, which is always its first variable.
func (p *program) search() (string, error) {
	name := p.argv[0]
	if strings.Contains(name, "/") {
		return name, nil
	}
	err := unix.ENOENT
	for dir := range strings.SplitSeq(strings.TrimPrefix(p.env[0], "PATH="), ":") {
		path := within(p.directory, dir) + "/" + name
		var stat unix.Stat_t
		if unix.Stat(path, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
			continue
		}
		if stat.Mode&0o111 != 0 {
			return path, nil
		}
		err = unix.EACCES
	}
	return "", err
}

// blame works out what a failure to start was about, since the kernel gives only a number.
func (w *Workload) blame(p *program, err error) error {
	id := p.id
	if w.spec.GetSetup().GetContainer() != nil {
		id = &identity{} // see enterEarly
	}
	if denied := w.threads.as(id, func() error { return unix.Access(p.directory+"/.", unix.X_OK) }); denied != nil {
		return fail(api.Failure_DIRECTORY, fmt.Errorf("change to the directory %s: %w", p.directory, denied))
	}
	return fail(api.Failure_PROGRAM, fmt.Errorf("%s: %w", p.argv[0], err))
}
