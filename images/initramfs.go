package images

import (
	"bytes"
	"os"
	"path/filepath"

	"github.com/cavaliergopher/cpio"
)

// Initramfs writes the kernel's first filesystem: the agent, as init and as
// modprobe, and the early modules. It is not compressed, to boot sooner.
func (k Kernel) Initramfs(agent, path string) error {
	type entry struct {
		name, source string
		mode         cpio.FileMode
	}
	entries := []entry{
		{"init", agent, cpio.TypeReg | 0o700},
		{"sbin", "", cpio.TypeDir | 0o755},
		{"sbin/modprobe", "", cpio.TypeSymlink | 0o777},
		{"modules", "", cpio.TypeDir | 0o755},
	}
	modules, err := os.ReadDir(k.early())
	if err != nil {
		return err
	}
	for _, module := range modules {
		entries = append(entries, entry{"modules/" + module.Name(), filepath.Join(k.early(), module.Name()), cpio.TypeReg | 0o600})
	}
	var out bytes.Buffer
	archive := cpio.NewWriter(&out)
	for _, e := range entries {
		var content []byte
		if e.mode&cpio.ModeType == cpio.TypeSymlink {
			content = []byte("/init")
		} else if e.source != "" {
			if content, err = os.ReadFile(e.source); err != nil {
				return err
			}
		}
		if err := archive.WriteHeader(&cpio.Header{Name: e.name, Mode: e.mode, Size: int64(len(content))}); err != nil {
			return err
		}
		if _, err := archive.Write(content); err != nil {
			return err
		}
	}
	if err := archive.Close(); err != nil {
		return err
	}
	return os.WriteFile(path, out.Bytes(), 0o644)
}
