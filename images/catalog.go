package images

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"
	"github.com/opencontainers/go-digest"
)

// CatalogLayers is the kind of entry that holds the root filesystem of a catalog image.
const CatalogLayers = "catalog"

// Definition is how a catalog image is built.
type Definition struct {
	Name  string
	Suite string
	// Ubuntu means that the suite is Ubuntu's, not Debian's.
	Ubuntu   bool `json:",omitempty"`
	Packages []string
	// Script runs in the new root, with sh.
	Script string
	// Command is what the image runs.
	Command []string
}

// quietSystem leaves systemd nothing to do unasked. A clone's clock jumps
// forward, which would set off every timer in every sample.
const quietSystem = `
systemctl mask apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer e2scrub_all.timer \
	e2scrub_reap.service fstrim.timer systemd-tmpfiles-clean.timer console-getty.service getty-static.service \
	systemd-logind.service systemd-firstboot.service systemd-pstore.service systemd-binfmt.service \
	getty@.service kmod-static-nodes.service systemd-modules-load.service proc-sys-fs-binfmt_misc.automount \
	modprobe@.service sys-kernel-debug.mount sys-kernel-tracing.mount sys-kernel-config.mount \
	sys-fs-fuse-connections.mount dev-hugepages.mount
systemctl set-default multi-user.target
touch /etc/.updated /var/.updated
: >/etc/machine-id
: >/etc/resolv.conf
echo localhost >/etc/hostname
`

var basePackages = []string{
	"systemd", "systemd-sysv", "sudo", "adduser", "iproute2", "iputils-ping", "curl", "netcat-openbsd",
	"nftables", "procps", "python3", "openssh-client", "ca-certificates", "netbase",
}

// Catalog lists the images that rangectl builds by itself.
var Catalog = []Definition{{
	Name:     "debian-12",
	Suite:    debianSuite,
	Packages: basePackages,
	Script:   quietSystem,
	Command:  []string{"/sbin/init"},
}, {
	// The agent loads a router's rules, so all of this is only for whoever breaks in.
	Name:     "router",
	Suite:    debianSuite,
	Packages: []string{"tini", "iproute2", "iputils-ping", "nftables", "procps", "tcpdump", "netbase"},
	Script:   ": >/etc/resolv.conf",
	Command:  []string{"tini", "--", "sleep", "infinity"},
}, {
	Name:  "attack",
	Suite: debianSuite,
	Packages: slices.Concat(basePackages, []string{
		"nmap", "tcpdump", "socat", "bind9-dnsutils", "dsniff", "traceroute", "wget", "sshpass", "proxychains4", "smbclient",
		"postgresql-client", "mariadb-client", "redis-tools", "sqlite3", "gcc", "libc6-dev", "make", "git", "jq", "less", "file",
	}),
	Script:  quietSystem,
	Command: []string{"/sbin/init"},
}, ubuntu("noble"), ubuntu("focal")}

// Lookup returns the catalog's definition of that name, or nil.
func Lookup(name string) *Definition {
	if i := slices.IndexFunc(Catalog, func(d Definition) bool { return d.Name == name }); i >= 0 {
		return &Catalog[i]
	}
	return nil
}

// Key changes when the definition does.
func (d *Definition) Key() string { return Key(d) }

// EntryKey is the key of the cache entry that [Cache.Build] makes.
func (d *Definition) EntryKey() string { return d.Name + "-" + d.Key() }

// Layer is an image's root filesystem as a tar archive.
type Layer struct {
	Path   string
	Digest digest.Digest
}

// Build returns the root filesystem of a catalog image.
func (c Cache) Build(ctx context.Context, d *Definition) (Layer, error) {
	dir, err := c.Get(ctx, CatalogLayers, d.EntryKey(), func(dir string) error {
		c.Say("building the image %s", d.Name)
		// In a file, since mmdebstrap repeats a hook that fails, which would bury what the script said.
		rootfs, script := filepath.Join(dir, "rootfs.tar"), filepath.Join(dir, "script")
		if err := os.WriteFile(script, []byte(d.Script), 0o600); err != nil {
			return err
		}
		locate := c.locateDebianArchive
		if d.Ubuntu {
			locate = locateUbuntuArchive
		}
		if err := c.bootstrap(ctx, locate, d.Suite, rootfs, "--variant=minbase", "--include="+strings.Join(d.Packages, ","),
			`--customize-hook=chroot "$1" sh -ec "$(cat `+shellescape.Quote(script)+`)"`); err != nil {
			return fmt.Errorf("build the image %s: %w", d.Name, err)
		}
		sum, err := Digest(rootfs)
		if err != nil {
			return err
		}
		return os.WriteFile(filepath.Join(dir, "digest"), []byte(sum), 0o644)
	})
	if err != nil {
		return Layer{}, err
	}
	sum, err := os.ReadFile(filepath.Join(dir, "digest"))
	return Layer{filepath.Join(dir, "rootfs.tar"), digest.Digest(sum)}, err
}

// Digest returns the SHA-256 of a file.
func Digest(path string) (digest.Digest, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	return digest.FromReader(file)
}
