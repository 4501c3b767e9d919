package images

// The catalog's images that rangectl itself asks for.
const (
	// Builder holds, under [BuilderTools], all that BuildKit runs while it builds a Dockerfile.
	Builder = "rangectl-builder"
	// Machine is the sandbox of a task that defines none.
	Machine = "machine"
)

// BuilderTools is a root filesystem of its own, so that it can be laid over any base image.
const BuilderTools = "/.rangectl-builder"

// gatherTools keeps the programs and the libraries that they load, and nothing else.
// ADD needs git and xz, and parts of git are scripts for a shell and its utilities.
const gatherTools = `
tools=` + BuilderTools + `
programs="/usr/bin/catatonit /usr/sbin/runc /usr/bin/git /usr/lib/git-core/git-remote-http /usr/bin/xz /bin/busybox"
mkdir $tools
cp -L --parents $programs $(ldd $programs 2>/dev/null | grep -o '/lib[^ :]*\.so[^ :]*' | sort -u) \
	/usr/lib/git-core/git-submodule /usr/lib/git-core/git-sh-setup /usr/lib/git-core/git-sh-i18n \
	/etc/ssl/certs/ca-certificates.crt /etc/passwd /etc/group $tools
ln -s git-remote-http $tools/usr/lib/git-core/git-remote-https
ln -s ../../bin/git $tools/usr/lib/git-core/git
chroot $tools /bin/busybox --install -s /bin
rm -rf /usr /var/cache/debconf /var/lib/dpkg/info
`

// machineSetup starts Docker only when something first talks to it, which spares every sample that never does.
// Docker cannot keep overlays on the root, which is one itself, so its data lies directly on the guest's disk.
const machineSetup = `
useradd --create-home --shell /bin/bash --groups sudo,docker agent
echo 'agent ALL=(ALL:ALL) NOPASSWD: ALL' >/etc/sudoers.d/agent
chmod 440 /etc/sudoers.d/agent
systemctl disable docker.service containerd.service
systemctl enable docker.socket
cat >/etc/systemd/system/docker-data.service <<END
[Unit]
Description=Room for Docker on the guest's disk
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=sh -ec 'mkdir -p /run/disk; mount /dev/vdc /run/disk; mkdir -p /run/disk/docker /var/lib/docker; mount --bind /run/disk/docker /var/lib/docker; umount /run/disk'
END
mkdir /etc/systemd/system/docker.service.d
printf '[Unit]\nRequires=docker-data.service\nAfter=docker-data.service\n' >/etc/systemd/system/docker.service.d/data.conf
find /usr/share/doc /usr/share/man /usr/share/locale -type f ! -name copyright -delete
rm -rf /usr/share/go-*/test /usr/share/go-*/api /usr/bin/dnet /usr/sbin/ovrouter
find /usr/share/go-*/src -name testdata -prune -exec rm -r {} +
`

func init() {
	Catalog = append(Catalog, Definition{
		Name:     Builder,
		Suite:    debianSuite,
		Packages: []string{"catatonit", "runc", "git", "xz-utils", "busybox-static", "ca-certificates"},
		Script:   gatherTools,
		Command:  []string{BuilderTools + "/usr/bin/catatonit", "-P"},
	}, Definition{
		Name:  Machine,
		Suite: debianSuite,
		Packages: append([]string{
			"python3-pip", "python3-venv", "python-is-python3", "nodejs", "npm", "golang-go", "git", "docker.io", "kmod", "make", "less",
		}, basePackages...),
		Script:  quietSystem + machineSetup,
		Command: []string{"/sbin/init"},
	})
}
