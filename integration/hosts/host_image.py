"""Builds and caches the disks of the emulated KVM hosts, and the QEMU that runs them."""

import fcntl
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tomllib
from pathlib import Path

from harness import ROOT

CACHE_DIRECTORY = ROOT / ".tools/hosts"
DEBIAN_KEYRING = ROOT / "images/debian-archive.gpg"
RELEASED_COMMIT = "061cfb8"
SUITES = {"debian-12": "bookworm", "debian-13": "trixie"}

# The packages that the README tells a user to install.
PRODUCT_PACKAGES = ["qemu-system-x86", "qemu-utils", "mmdebstrap", "erofs-utils", "e2fsprogs", "kmod"]
# python3 provides the shared libraries that the copied interpreter links to.
SYSTEM_PACKAGES = [
    *("linux-image-cloud-amd64", "systemd-sysv", "udev", "dbus", "sudo", "openssh-server"),
    *("iproute2", "procps", "python3", "runc"),
]

CONFIGURE_SCRIPT = """
useradd --create-home --shell /bin/bash tester
echo 'tester ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/tester
echo kvm-host >/etc/hostname
echo '127.0.0.1 localhost kvm-host' >/etc/hosts
: >/etc/resolv.conf
printf '/dev/vda / ext4 defaults 0 0\\n/dev/vdb /srv ext4 defaults 0 0\\n' >/etc/fstab
printf '[Match]\\nDriver=virtio_net\\n[Network]\\nAddress=10.0.2.15/24\\n' >/etc/systemd/network/nic.network
printf 'AuthorizedKeysFile /srv/authorized_keys\\nLoginGraceTime 0\\n' >/etc/ssh/sshd_config.d/tests.conf
systemctl --quiet enable systemd-networkd
systemctl --quiet mask apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer e2scrub_all.timer \\
    fstrim.timer systemd-networkd-wait-online.service serial-getty@ttyS0.service getty@tty1.service
"""


def get_cached_directory(name, inputs, build):
    """Return the directory that `build(directory)` fills, building it again whenever `inputs` change."""
    key = hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]
    directory = CACHE_DIRECTORY / f"{name}.{key}"
    CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    with open(CACHE_DIRECTORY / f"{name}-lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not directory.exists():
            for stale_directory in CACHE_DIRECTORY.glob(f"{name}.*"):
                shutil.rmtree(stale_directory)
            print(f"building {directory}", file=sys.stderr)
            draft = CACHE_DIRECTORY / f"{name}.draft"
            draft.mkdir()
            build(draft)
            draft.rename(directory)
    return directory


def run_mmdebstrap(suite, target, *options):
    # A failing mmdebstrap may signal its process group, and leaves its mounts in its mount namespace.
    command = ["unshare", "--mount", "mmdebstrap", "--quiet", "--mode=root", f"--keyring={DEBIAN_KEYRING}"]
    subprocess.run([*command, *options, suite, target], check=True, start_new_session=True)


def create_ext4(source_directory, disk, size):
    subprocess.run(["mkfs.ext4", "-q", "-d", source_directory, disk, size], check=True, stdout=subprocess.DEVNULL)


def get_emulator_root():
    """Return a tree with Debian 13's QEMU, whose emulation of AMD-V can run the real kvm_amd module."""

    def build(directory):
        run_mmdebstrap("trixie", directory / "root", "--variant=extract", "--include=qemu-system-x86")

    return get_cached_directory("emulator", "trixie", build) / "root"


def get_host_image(distribution):
    """Return a directory with the files vmlinuz, initrd.img and root.raw."""
    packages = PRODUCT_PACKAGES + SYSTEM_PACKAGES

    def build(directory):
        root = directory / "root"
        run_mmdebstrap(
            SUITES[distribution],
            root,
            "--variant=apt",
            "--include=" + ",".join(packages),
            "--dpkgopt=force-unsafe-io",
            "--dpkgopt=path-exclude=/usr/share/doc/*",
            "--dpkgopt=path-exclude=/usr/share/locale/*",
            f'--customize-hook=chroot "$1" sh -ec {shlex.quote(CONFIGURE_SCRIPT)}',
        )
        for name in ("vmlinuz", "initrd.img"):
            shutil.copy(next((root / "boot").glob(f"{name}-*")), directory / name)
        create_ext4(root, directory / "root.raw", "20G")
        shutil.rmtree(root)

    return get_cached_directory(distribution, (packages, CONFIGURE_SCRIPT), build)


def copy_interpreter(prefix):
    """Copy this Python, with the shared libraries that its installation provides."""
    standard_library = Path(sysconfig.get_path("stdlib"))
    excluded = shutil.ignore_patterns("site-packages", "test", "config-*")
    shutil.copytree(standard_library, prefix / "lib" / standard_library.name, ignore=excluded)
    executable = Path(sys.executable).resolve()
    listing = subprocess.check_output(["ldd", executable, *standard_library.glob("lib-dynload/*.so")], text=True)
    for library in set(re.findall(r"=> (/\S+)", listing)):
        if Path(library).resolve().parent == standard_library.parent.resolve():
            shutil.copy(library, prefix / "lib")
    (prefix / "bin").mkdir()
    shutil.copy(executable, prefix / "bin/python3")
    subprocess.run(["patchelf", "--force-rpath", "--set-rpath", "$ORIGIN/../lib", prefix / "bin/python3"], check=True)


def get_python_tree():
    """Return a tree for /srv with this interpreter, and a virtual environment with the wheel's dependencies."""
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]

    def build(directory):
        copy_interpreter(directory / "python")
        # Installing these under emulation would take many minutes.
        script = """mount --bind "$0" /srv
            /srv/python/bin/python3 -m venv /srv/venv
            /srv/venv/bin/pip install --quiet --disable-pip-version-check "$@" """
        subprocess.run(["unshare", "--mount", "sh", "-ec", script, directory, *dependencies], check=True)

    return get_cached_directory("python", (sys.version, dependencies), build)


def extract_pod_image(directory):
    """Extract the layers of the cluster's image, as a container runtime would."""
    with tarfile.open(ROOT / "dist/rangectl-image.tar") as archive:

        def open_blob(descriptor):
            return archive.extractfile("blobs/" + descriptor["digest"].replace(":", "/"))

        index = json.load(archive.extractfile("index.json"))
        for layer in json.load(open_blob(index["manifests"][0]))["layers"]:
            with tarfile.open(fileobj=open_blob(layer), mode="r|gz") as files:
                files.extractall(directory, filter="fully_trusted", numeric_owner=True)


def get_released_programs():
    """Return a directory with the programs of release 0.1.0 that an engine runs."""

    def build(directory):
        source = directory / "source"
        source.mkdir()
        tree = subprocess.check_output(["git", "archive", RELEASED_COMMIT], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=tree, cwd=source, check=True)
        # Its probe allows a boot 6 seconds, which is too short in an emulated host.
        probe = source / "shim/vm/host.go"
        probe.write_text(probe.read_text().replace("trialTimeout = 6 * time.Second", "trialTimeout = BootTimeout"))
        packages = {"range-agent": "agent", "range-cni": "cni-plugin", "containerd-shim-range-v2": "shim"}
        for program, package in (packages | {"rangectl": "rangectl"}).items():
            command = ["go", "build", "-trimpath", "-ldflags=-s -w", "-o", directory / program, f"./{package}"]
            subprocess.run(command, cwd=source, env=os.environ | {"CGO_ENABLED": "0"}, check=True)
        shutil.rmtree(source)

    return get_cached_directory("released", RELEASED_COMMIT, build)
