package workload

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"

	"github.com/moby/sys/user"
	"golang.org/x/sys/unix"

	"ranges/agent/api"
)

const (
	passwdPath = "/etc/passwd"
	groupPath  = "/etc/group"
)

// identity is who an operation acts as.
type identity struct {
	uid, gid          uint32
	groups            []uint32
	name, home, shell string
}

// with returns the identity with more groups.
func (id *identity) with(groups []uint32) *identity {
	if len(groups) == 0 {
		return id
	}
	widened := *id
	widened.groups = slices.Concat(id.groups, groups)
	return &widened
}

// accountCache spares each operation the parsing of the account files, until either changes.
type accountCache struct {
	mu      sync.Mutex
	version [2]fileVersion
	known   map[string]*identity
}

type fileVersion struct {
	inode   uint64
	size    int64
	changed unix.Timespec
}

// lookup resolves "user", "uid" or either with ":group", on a thread in the workload.
func (c *accountCache) lookup(name string) (*identity, error) {
	var version [2]fileVersion
	for i, path := range []string{passwdPath, groupPath} {
		var stat unix.Stat_t
		if unix.Stat(path, &stat) == nil {
			version[i] = fileVersion{stat.Ino, stat.Size, stat.Ctim}
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if version != c.version || c.known == nil {
		c.version, c.known = version, map[string]*identity{}
	}
	if id := c.known[name]; id != nil {
		return id, nil
	}
	id, err := readIdentity(name)
	if err != nil {
		return nil, fail(api.Failure_USER, err)
	}
	c.known[name] = id
	return id, nil
}

func readIdentity(name string) (*identity, error) {
	// An image may have neither file, and then has only numeric users.
	passwd, _ := os.ReadFile(passwdPath)
	group, _ := os.ReadFile(groupPath)
	if name == "root" && len(passwd) == 0 {
		name = "0"
	}
	found, err := user.GetExecUser(name, &user.ExecUser{Home: "/"}, bytes.NewReader(passwd), bytes.NewReader(group))
	if err != nil {
		return nil, err
	}
	id := &identity{uid: uint32(found.Uid), gid: uint32(found.Gid), home: found.Home, name: strconv.Itoa(found.Uid), shell: "/bin/sh"}
	id.groups = []uint32{id.gid}
	for _, gid := range found.Sgids {
		if !slices.Contains(id.groups, uint32(gid)) {
			id.groups = append(id.groups, uint32(gid))
		}
	}
	entries, _ := user.ParsePasswdFilter(bytes.NewReader(passwd), func(u user.User) bool { return u.Uid == found.Uid })
	if len(entries) > 0 {
		entry := entries[max(0, slices.IndexFunc(entries, func(u user.User) bool { return u.Name == name }))]
		id.name, id.shell = entry.Name, cmp.Or(entry.Shell, id.shell)
	}
	return id, nil
}

// addAccount makes an unprivileged account with a home, unless there is one of that name.
func addAccount(name string) error {
	users, _ := user.ParsePasswdFile(passwdPath)
	groups, _ := user.ParseGroupFile(groupPath)
	if slices.ContainsFunc(users, func(u user.User) bool { return u.Name == name }) {
		return nil
	}
	id := 1000
	for slices.ContainsFunc(users, func(u user.User) bool { return u.Uid == id || u.Gid == id }) ||
		slices.ContainsFunc(groups, func(g user.Group) bool { return g.Gid == id }) {
		id++
	}
	shell := "/bin/bash"
	if _, err := os.Stat(shell); err != nil {
		shell = "/bin/sh"
	}
	home := "/home/" + name
	lines := map[string]string{passwdPath: fmt.Sprintf("%s:x:%d:%d::%s:%s", name, id, id, home, shell)}
	if !slices.ContainsFunc(groups, func(g user.Group) bool { return g.Name == name }) {
		lines[groupPath] = fmt.Sprintf("%s:x:%d:", name, id)
	}
	if len(users) == 0 {
		lines[passwdPath] = "root:x:0:0::/root:" + shell + "\n" + lines[passwdPath]
	}
	if _, err := os.Stat("/etc/shadow"); err == nil {
		lines["/etc/shadow"] = name + ":!:::::::" // no password opens it
	}
	for path, line := range lines {
		if err := appendLine(path, line); err != nil {
			return err
		}
	}
	return makeHome(home, id)
}

func appendLine(path, line string) error {
	content, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if len(content) > 0 && !bytes.HasSuffix(content, []byte("\n")) {
		content = append(content, '\n')
	}
	return os.WriteFile(path, append(content, line+"\n"...), 0o644)
}

func makeHome(home string, id int) error {
	if err := os.MkdirAll(home, 0o755); err != nil {
		return err
	}
	if err := os.CopyFS(home, os.DirFS("/etc/skel")); err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return filepath.WalkDir(home, func(path string, _ fs.DirEntry, err error) error {
		return errors.Join(err, os.Lchown(path, id, id))
	})
}
