package images

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"
)

// The environment variables that move Ubuntu's archive, and the keys that must have signed it.
const (
	UbuntuMirrorVariable  = "RANGECTL_UBUNTU_MIRROR"
	UbuntuKeyringVariable = "RANGECTL_UBUNTU_KEYRING"
)

// quietUbuntu refuses another distribution's packages, and stops what Ubuntu runs beyond Debian.
const quietUbuntu = `
grep -qx ID=ubuntu /etc/os-release || { echo "the archive is not Ubuntu's" >&2; exit 1; }
systemctl mask motd-news.timer ondemand.service systemd-resolved.service systemd-timesyncd.service
rm -f /etc/resolv.conf
`

func ubuntu(suite string) Definition {
	return Definition{
		Name: "ubuntu-" + suite, Suite: suite, Ubuntu: true,
		Packages: basePackages, Script: quietUbuntu + quietSystem, Command: []string{"/sbin/init"},
	}
}

// locateUbuntuArchive returns the archive of an Ubuntu release, after checking that it is reachable.
func locateUbuntuArchive(ctx context.Context, suite string) (archive, error) {
	alternative := fmt.Sprintf(
		"Or use another image in its place with --image ubuntu-%s=IMAGE, or: rangectl images tag IMAGE ubuntu-%[1]s", suite)
	keys, err := os.ReadFile(cmp.Or(os.Getenv(UbuntuKeyringVariable), "/usr/share/keyrings/ubuntu-archive-keyring.gpg"))
	if err != nil {
		return archive{}, fmt.Errorf(
			"read Ubuntu's keyring: %w; install the package ubuntu-keyring, or give the engine %s. %s",
			err, UbuntuKeyringVariable, alternative)
	}
	mirror := strings.TrimSuffix(cmp.Or(os.Getenv(UbuntuMirrorVariable), "http://archive.ubuntu.com/ubuntu"), "/")
	if err := checkSuite(ctx, mirror, suite); err != nil {
		return archive{}, fmt.Errorf("reach Ubuntu's archive: %w; the engine takes another from %s. %s",
			err, UbuntuMirrorVariable, alternative)
	}
	result := archive{keys: keys}
	for _, pocket := range []string{"", "-updates", "-security"} {
		result.sources = append(result.sources, fmt.Sprintf("deb %s %s%s main universe", mirror, suite, pocket))
	}
	return result, nil
}
