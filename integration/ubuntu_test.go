package integration

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"gotest.tools/v3/assert"
	is "gotest.tools/v3/assert/cmp"

	"ranges/images"
)

// mockArchive makes, in the working directory, a signed archive with the suites
// and package names of Ubuntu's. All that is in its packages is the machine's
// dpkg, busybox, and a systemctl that notes its arguments. Its focal is Debian.
const mockArchive = `
export GNUPGHOME=$PWD/gnupg; mkdir -m 700 gnupg; trap 'gpgconf --kill gpg-agent' EXIT
gpg -q --batch --passphrase '' --quick-generate-key archive ed25519 sign; gpg --export >keyring.gpg
deb() {
	mkdir -p $1/DEBIAN $3; printf 'Package: %s\nVersion: 1\nArchitecture: amd64\nMaintainer: none\nDescription: mock\n%b' $1 "$2" >$1/DEBIAN/control
	dpkg-deb -Znone -b $1 $3/$1.deb >/dev/null
	cat $1/DEBIAN/control; printf 'Filename: %s\nSize: %s\nSHA256: %s\n\n' $3/$1.deb $(wc -c <$3/$1.deb) $(sha256sum <$3/$1.deb | cut -c-64)
}
mkdir -p dpkg/bin dpkg/usr/bin dpkg/etc dpkg/tmp dpkg/var/lib/dpkg/info dpkg/var/lib/dpkg/updates dpkg/var/log
for program in dpkg dpkg-deb dpkg-split dpkg-query tar; do
	cp $(command -v $program) dpkg/usr/bin; cp --parents $(ldd $(command -v $program) | grep -o '/[^ ]*') dpkg
done
cp /bin/busybox dpkg/bin; for applet in sh rm diff grep touch start-stop-daemon ldconfig env; do ln -s busybox dpkg/bin/$applet; done
printf '#!/bin/sh\necho systemctl "$@" >>/noted\n' >dpkg/bin/systemctl; chmod +x dpkg/bin/systemctl
deb dpkg 'Essential: yes\nPriority: required\n' pool >main
for name in apt "$@"; do deb $name '' pool; done >universe
for release in noble:ubuntu focal:debian; do
	suite=${release%:*}; mkdir -p base-files/etc; echo ID=${release#*:} >base-files/etc/os-release
	for pocket in $suite $suite-updates $suite-security; do
		mkdir -p dists/$pocket/main/binary-amd64 dists/$pocket/universe/binary-amd64
		{ cat main; deb base-files 'Essential: yes\nPriority: required\n' pool/$pocket; } >dists/$pocket/main/binary-amd64/Packages
		cp universe dists/$pocket/universe/binary-amd64/Packages
		(cd dists/$pocket; {
			printf 'Suite: %s\nCodename: %s\nDate: %s\nArchitectures: amd64\nComponents: main universe\nSHA256:\n' $pocket $suite "$(date -Ru)"
			for list in */*/Packages; do echo " $(sha256sum <$list | cut -c-64) $(wc -c <$list) $list"; done
		} | gpg --clearsign >InRelease)
	done
done
`

func TestUbuntuIsBuiltFromItsOwnArchiveOrNotAtAll(t *testing.T) {
	dir := openFolder(t, nil)
	prepare := exec.Command("sh", append([]string{"-ec", mockArchive, "sh"}, images.Lookup("ubuntu-noble").Packages...)...)
	prepare.Dir = dir
	r := finish(prepare)
	assert.Equal(t, r.code, 0, r.stderr)
	mirror := httptest.NewServer(http.FileServer(http.Dir(dir)))
	defer mirror.Close()
	keyring := filepath.Join(dir, "in-use.gpg")
	// A cache that shares nothing, or the mock would be taken for Ubuntu from then on.
	e := ownEngine(t, images.CacheVariable+"="+filepath.Join(dir, "cache"), images.UbuntuMirrorVariable+"="+mirror.URL, images.UbuntuKeyringVariable+"="+keyring)

	refused(t, e.try("images", "build", "ubuntu-noble"), "ubuntu-keyring", "--image ubuntu-noble=IMAGE")
	assert.NilError(t, os.WriteFile(keyring, nil, 0o644))
	refused(t, e.try("images", "build", "ubuntu-noble"), "NO_PUBKEY")
	assert.NilError(t, os.Rename(filepath.Join(dir, "keyring.gpg"), keyring))
	refused(t, e.try("images", "build", "ubuntu-focal"), "the archive is not Ubuntu's")

	e.must(t, "images", "build", "ubuntu-noble")
	built := e.try("images", "export", "ubuntu-noble").stdout
	for _, want := range []string{
		"ID=ubuntu\n", "Package: nftables\nStatus: install ok installed", "systemctl mask motd-news.timer", "systemctl set-default multi-user.target",
		fmt.Sprintf("deb %s noble-security main universe", mirror.URL), `"Cmd":["/sbin/init"]`,
	} {
		assert.Assert(t, strings.Contains(built, want), want)
	}
	mirror.Close()
	refused(t, e.try("images", "build", "ubuntu-focal"), "reach Ubuntu's archive", images.UbuntuMirrorVariable)
	assert.Assert(t, is.Regexp(`ubuntu-focal +catalog +- +built on first use`, e.must(t, "images", "ls")))
}
