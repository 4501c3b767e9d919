package boot

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// ModulesPath is where the disk of kernel modules is mounted.
const ModulesPath = "/lib/modules"

// modules is what depmod wrote about the kernel's modules.
type modules struct {
	dir, deps, softdeps, aliases string
	loaded                       map[string]bool
}

// Modprobe loads modules, given by name or alias, with all that they need. The
// kernel runs the agent for this whenever a workload first uses a feature such
// as nftables, so an image needs no modules of its own.
func Modprobe(names ...string) error {
	var uname unix.Utsname
	if err := unix.Uname(&uname); err != nil {
		return err
	}
	m := &modules{dir: filepath.Join(ModulesPath, unix.ByteSliceToString(uname.Release[:])), loaded: map[string]bool{}}
	for name, text := range map[string]*string{"dep": &m.deps, "softdep": &m.softdeps, "alias": &m.aliases} {
		content, err := os.ReadFile(filepath.Join(m.dir, "modules."+name))
		if err != nil {
			return err
		}
		*text = string(content)
	}
	for _, name := range names {
		if err := m.load(name); err != nil {
			return err
		}
	}
	return nil
}

func (m *modules) load(name string) error {
	if files := m.files(name); files != nil {
		return m.insertAll(files)
	}
	err := fmt.Errorf("there is no module %q", name)
	for line := range strings.Lines(m.aliases) {
		pattern, module, _ := strings.Cut(strings.TrimPrefix(strings.TrimSpace(line), "alias "), " ")
		if len(pattern) > 2 && len(name) > 2 && pattern[:2] != name[:2] {
			continue // matching thousands of patterns is slow under emulation
		}
		// Of several modules for one alias, some may not suit this CPU.
		if ok, _ := path.Match(pattern, name); ok && m.insertAll(m.files(module)) == nil {
			err = nil
		}
	}
	return err
}

// files returns a module's file followed by those it depends on.
func (m *modules) files(name string) []string {
	for line := range strings.Lines(m.deps) {
		file, deps, _ := strings.Cut(line, ":")
		if len(file) > len(name)+3 && file[len(file)-len(name)-4] == '/' && moduleName(file) == moduleName(name) {
			return append([]string{file}, strings.Fields(deps)...)
		}
	}
	return nil
}

func (m *modules) insertAll(files []string) error {
	for _, file := range slices.Backward(files) {
		if m.loaded[file] {
			continue
		}
		m.loaded[file] = true
		if _, rest, ok := strings.Cut(m.softdeps, "\nsoftdep "+moduleName(file)+" pre:"); ok {
			line, _, _ := strings.Cut(rest, "\n")
			before, _, _ := strings.Cut(line, "post:")
			for name := range strings.FieldsSeq(before) {
				_ = m.load(name) // soft: the module may do without
			}
		}
		if err := insert(filepath.Join(m.dir, file)); err != nil {
			return err
		}
	}
	return nil
}

func moduleName(file string) string {
	return strings.ReplaceAll(strings.TrimSuffix(path.Base(file), ".ko"), "-", "_")
}

func insert(path string) error {
	if _, err := os.Stat("/sys/module/" + moduleName(path) + "/initstate"); err == nil {
		return nil
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := unix.FinitModule(int(file.Fd()), "", 0); err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("load %s: %w", path, err)
	}
	return nil
}
