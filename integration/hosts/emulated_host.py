"""A Debian host with the real KVM module, on a QEMU that emulates AMD-V. Commands reach it over SSH."""

import json
import shlex
import shutil
import socket
import subprocess
import sys
import time

from host_image import create_ext4

# Every operation in the host is emulated, and those of its guests twice.
COMMAND_TIMEOUT_SECONDS = 1800
BOOT_TIMEOUT_SECONDS = 600
CPU_MODEL = "max,svm=on,npt=on,erms=off,fsrm=off,la57=off,pku=off,pks=off,mpx=off"


class EmulatedHost:
    """`payload_directory` is moved to /srv. All writes to the disks are discarded when the host stops."""

    def __init__(self, emulator_root, image_directory, payload_directory, work_directory):
        self.console_path = work_directory / "console.log"
        key_path = work_directory / "key"
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key_path], check=True)
        (payload_directory / "authorized_keys").write_text(key_path.with_suffix(".pub").read_text())
        self._payload_disk = work_directory / "payload.raw"
        create_ext4(payload_directory, self._payload_disk, "10G")

        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        self._ssh = [
            *("ssh", "-F", "none", "-i", key_path, "-p", str(port), "tester@127.0.0.1"),
            *("-oBatchMode=yes", "-oStrictHostKeyChecking=no", "-oUserKnownHostsFile=/dev/null", "-oLogLevel=error"),
            f"-oControlPath={work_directory}/ssh",
        ]
        self._connection = None
        libraries = emulator_root / "usr/lib/x86_64-linux-gnu"
        command = [
            *("setpriv", "--pdeathsig=KILL", libraries / "ld-linux-x86-64.so.2", "--library-path", libraries),
            *(emulator_root / "usr/bin/qemu-system-x86_64", "-nodefaults", "-display", "none"),
            *("-L", emulator_root / "usr/share/qemu", "-L", emulator_root / "usr/share/seabios"),
            *("-machine", "q35", "-accel", "tcg", "-cpu", CPU_MODEL, "-smp", "1", "-m", "6G"),
            *("-kernel", image_directory / "vmlinuz", "-initrd", image_directory / "initrd.img"),
            *("-append", "root=/dev/vda rw console=ttyS0 quiet mitigations=off no_timer_check nowatchdog"),
            *("-serial", f"file:{self.console_path}"),
            *("-drive", f"file={image_directory / 'root.raw'},format=raw,if=virtio,snapshot=on"),
            *("-drive", f"file={self._payload_disk},format=raw,if=virtio,cache=unsafe"),
            # With restrict=on, the forwarded port is the only connection between the host and anything else.
            *("-netdev", f"user,id=nic,restrict=on,hostfwd=tcp:127.0.0.1:{port}-:22"),
            *("-device", "virtio-net-pci,netdev=nic,romfile="),
        ]
        self._qemu = subprocess.Popen(command, stdin=subprocess.DEVNULL)
        shutil.rmtree(payload_directory)

    def __enter__(self):
        try:
            self.log_in()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._log_out()
        self._qemu.kill()
        self._qemu.wait()
        self._payload_disk.unlink()

    def _log_out(self):
        if self._connection is not None:
            self._connection.kill()
            self._connection.communicate()
            self._connection = None

    def log_in(self):
        """Open a new login, which has the user's current groups. Later commands share it."""
        self._log_out()
        deadline = time.monotonic() + BOOT_TIMEOUT_SECONDS
        while self._qemu.poll() is None and time.monotonic() < deadline:
            # The command prints a line once the login has succeeded, and then holds the connection open.
            command = [*self._ssh, "-oControlMaster=auto", "-oConnectTimeout=10", "echo; exec cat"]
            pipe = subprocess.PIPE
            self._connection = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
            if self._connection.stdout.readline():
                return
            self._log_out()
            time.sleep(1)
        raise TimeoutError(f"the host accepted no login; its console ends:\n{self.console_path.read_text()[-4000:]}")

    def reboot(self):
        boot_id = self.run("cat /proc/sys/kernel/random/boot_id")
        self.run_unchecked("sudo systemctl reboot")
        self._connection.wait(BOOT_TIMEOUT_SECONDS)
        self.log_in()
        assert self.run("cat /proc/sys/kernel/random/boot_id") != boot_id

    def run_unchecked(self, script):
        """Run a shell script as the unprivileged user, and return the completed process."""
        start_time = time.monotonic()
        command = [*self._ssh, shlex.join(["bash", "--norc", "-euo", "pipefail", "-c", script])]
        result = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=COMMAND_TIMEOUT_SECONDS
        )
        summary = " ".join(script.split())[:100]
        print(f"[{time.monotonic() - start_time:.0f} s] {summary}\n{result.stderr}", end="", file=sys.stderr)
        return result

    def run(self, script):
        """Run a shell script that must succeed, and return its standard output."""
        result = self.run_unchecked(script)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout.strip()

    def run_in_guest(self, range_name, guest, script):
        return self.run(
            shlex.join(["rangectl", "exec", range_name, guest, "--user", "root", "--", "sh", "-ec", script])
        )

    def list_ranges(self):
        return {item["name"]: item for item in json.loads(self.run("rangectl ls --json"))}

    def list_qemu_pids(self):
        return self.run_unchecked("pgrep qemu-system").stdout.split()

    def write_file(self, path, content):
        self.run(f"printf %s {shlex.quote(content)} >{shlex.quote(path)}")
