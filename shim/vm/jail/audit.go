package jail

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// Audit reads back from the kernel what the package promises of a program. It describes what it found, or names all that is amiss.
func (p *Process) Audit(group *Cgroup) (string, error) {
	proc := fmt.Sprintf("/proc/%d/", p.Pid())
	var faults []error
	require := func(ok bool, format string, args ...any) {
		if !ok {
			faults = append(faults, fmt.Errorf(format, args...))
		}
	}
	uid, own := fields(proc + "status")["Uid"], fields("/proc/self/status")
	id, _ := strconv.Atoi(append(uid, "")[0])
	inherited, _ := strconv.Atoi(strings.Join(own["Seccomp_filters"], ""))
	threads, _ := filepath.Glob(proc + "task/*/status")
	for _, path := range threads {
		status := fields(path)
		if len(status) == 0 {
			continue // it has just ended
		}
		filters, _ := strconv.Atoi(strings.Join(status["Seccomp_filters"], ""))
		ids := slices.Compact(slices.Concat(uid, status["Uid"], status["Gid"], status["Groups"]))
		require(id >= FirstUID && len(ids) == 1, "it has the ids %s", ids)
		require(strings.Trim(strings.Join(slices.Concat(status["CapPrm"], status["CapBnd"], status["CapAmb"]), ""), "0") == "", "it has capabilities")
		require(slices.Equal(status["NoNewPrivs"], []string{"1"}), "it can gain privileges")
		require(filters >= inherited+2, "it lacks a seccomp filter")
	}
	require(len(threads) > 0, "it is not running")
	for _, link := range []string{"ns/pid", "ns/net", "ns/ipc", "root"} {
		ours, _ := os.Readlink("/proc/self/" + link)
		theirs, err := os.Readlink(proc + link)
		require(err == nil && ours != theirs, "it has the machine's %s", link)
	}
	_ = filepath.Walk(proc+"root/", func(path string, info fs.FileInfo, err error) error {
		safe := err == nil && info.Mode().Perm()&0o022 == 0 && info.Sys().(*syscall.Stat_t).Uid == 0 && (info.IsDir() || info.Mode().IsRegular())
		require(safe, "%s in its root is not a plain file that only root can write", strings.TrimPrefix(path, proc+"root"))
		return nil
	})
	descriptors, _ := filepath.Glob(proc + "fd/*")
	for _, path := range descriptors {
		link, linkErr := os.Lstat(path)
		if file, err := os.Stat(path); linkErr == nil && err == nil {
			target, _ := os.Readlink(path)
			named := strings.HasPrefix(target, "/") && file.Sys().(*syscall.Stat_t).Nlink > 0
			require(!file.IsDir() && (!named || !file.Mode().IsRegular() || link.Mode()&0o200 == 0), "it can write to %s", target)
		}
	}
	var soft, hard int64
	resources, _ := os.ReadFile(proc + "limits")
	_, size, _ := strings.Cut(string(resources), "Max file size")
	_, err := fmt.Sscan(size, &soft, &hard)
	require(err == nil, "its files have no limit")
	limits := map[string]int{}
	for _, s := range (Limits{}).settings(group.Unified) {
		members, _ := os.ReadFile(filepath.Join(group.Dirs[s.controller], "cgroup.procs"))
		value, _ := os.ReadFile(filepath.Join(group.Dirs[s.controller], s.file))
		limit, _ := strconv.Atoi(append(strings.Fields(string(value)), "")[0])
		// With no quota of its own on v1, it has an ancestor's. See Create.
		limited := limit > 0 && limit < 1<<60 || s.file == "cpu.cfs_quota_us"
		require(limited && slices.Contains(strings.Fields(string(members)), strconv.Itoa(p.Pid())), "its %s has no limit", s.controller)
		limits[s.controller] = limit
	}
	return fmt.Sprintf("uid %d, no capabilities or new privileges, seccomp, its own root and namespaces, no named file to write;\n"+
		"at most %d MiB of memory, %d threads and %d GiB of disk", id, limits["memory"]>>20, limits["pids"], hard>>30), errors.Join(faults...)
}

// fields reads a status file.
func fields(path string) map[string][]string {
	text, _ := os.ReadFile(path)
	found := map[string][]string{}
	for line := range strings.Lines(string(text)) {
		key, value, _ := strings.Cut(line, ":")
		found[key] = strings.Fields(value)
	}
	return found
}
