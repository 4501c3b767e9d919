"""What a member of the group does on each KVM host."""

import json

import pytest
from payload import format_range

PING_PEER = "ping -c1 -W60 10.0.0.11"
# The process and the file in /dev/shm exist only in memory.
CREATE_STATE = "echo disk >/state; echo memory >/dev/shm/state; sleep 99999 >/dev/null 2>&1 & echo $! >/dev/shm/pid"
READ_STATE = "sync; echo 3 >/proc/sys/vm/drop_caches; cat /state /dev/shm/state /proc/$(cat /dev/shm/pid)/comm"
EXPECTED_STATE = "disk\nmemory\nsleep"


def start_range(host, arguments):
    name = host.run(f"rangectl up {arguments}")
    assert host.list_ranges()[name]["accelerator"] == "kvm"
    return name


def test_the_host_is_what_users_have(host):
    assert host.run("stat -fc %T /sys/fs/cgroup; systemctl is-active rangectl") == "cgroup2fs\nactive"
    assert host.run("cat /sys/module/kvm_amd/parameters/npt") == "Y"
    assert host.run("id -un; id -Gn") == "tester\ntester rangectl"


def test_a_busy_host_passes_the_probe(host):
    # The cache is a new one, so that it has no earlier result.
    result = host.run("""
        sudo mkdir /var/tmp/probe; sudo ln -s /var/cache/rangectl/kernel /var/tmp/probe
        sudo timeout 900 sh -c 'while :; do :; done' >/dev/null 2>&1 & load=$!
        trap 'sudo kill $load; sudo rm -r /var/tmp/probe' EXIT
        sudo INSPECT_RANGES_IMAGE_CACHE=/var/tmp/probe /usr/local/lib/rangectl/containerd-shim-range-v2 probe""")
    assert json.loads(result)["host"]["accelerator"] == "kvm"


@pytest.mark.parametrize(
    ("fault", "expected_reason"),
    [
        ("mount --bind /etc/hostname /usr/local/lib/rangectl/range-agent", "BOOT_FAILED"),
        ("mount -o remount,bind,ro /sys/fs/cgroup", "PREPARATION_FAILED"),
    ],
)
def test_another_fault_in_the_probe_is_not_blamed_on_kvm(host, fault, expected_reason):
    result = host.run_unchecked(f"""sudo unshare --mount sh -ec '{fault}
        mount -t tmpfs tmpfs /mnt; ln -s /var/cache/rangectl/kernel /mnt
        INSPECT_RANGES_IMAGE_CACHE=/mnt /usr/local/lib/rangectl/containerd-shim-range-v2 probe'""")
    assert json.loads(result.stdout)["failure"]["reason"] == expected_reason
    assert result.returncode == 1


def test_cold_boot_has_an_rtc_and_no_legacy_interrupt_controller(host):
    name = start_range(host, "/srv/pair.yaml --cold")
    kernel_log = host.run_in_guest(name, "a", f"{PING_PEER}; dmesg")
    assert "Hypervisor detected: KVM" in kernel_log
    assert "Unable to read current time from RTC" not in kernel_log
    assert "registered as rtc0" in kernel_log
    # QEMU's saved state has a named section for each device.
    sections = host.run(f"""rangectl snapshot {name} devices >&2
        sudo grep -aoE 'i8259|i8254|mc146818rtc|kvmclock' /var/lib/rangectl/snapshots/$(id -u)/devices/guests/a/state
        rangectl snapshots rm devices""")
    assert set(sections.split()) == {"mc146818rtc", "kvmclock"}


def test_clones_have_two_cpus_and_their_own_state(host):
    host.write_file("dual.yaml", format_range("dual", cpu_count=2))
    first, second = start_range(host, "dual.yaml"), start_range(host, "dual.yaml")
    script = f"{PING_PEER} >&2; test ! -e /written; touch /written; nproc; taskset 2 cat /proc/sys/kernel/random/uuid"
    outputs = [host.run_in_guest(name, "a", script).split() for name in (first, second)]
    assert [cpu_count for cpu_count, _ in outputs] == ["2", "2"]
    assert outputs[0][1] != outputs[1][1]
    # Two separate boots would not log the same timestamps.
    assert len({host.run_in_guest(name, "a", "dmesg | grep EXT4") for name in (first, second)}) == 1


# Ten is the most on virtio-mmio, and twenty the most on PCI.
@pytest.mark.parametrize("nic_count", [10, 20])
def test_every_nic_and_the_console_get_their_interrupts(host, nic_count):
    host.write_file("nics.yaml", format_range("nics", nic_count=nic_count))
    name = start_range(host, "nics.yaml")
    # A write to the serial port that is larger than its buffer finishes only if its interrupt arrives.
    script = f"""for index in $(seq 0 {nic_count - 1}); do ping -c2 -i0.1 -W60 -I eth$index 10.0.$index.11; done
        mknod /dev/serial c 4 64; seq 1000 | timeout 120 dd of=/dev/serial; dmesg"""
    output = host.run_in_guest(name, "a", script)
    assert output.count(" 0% packet loss") == nic_count
    assert "nobody cared" not in output
    assert "999\n1000" in host.run(f"rangectl logs {name} a")


def test_a_large_stream_passes_exactly(host):
    name = start_range(host, "/srv/pair.yaml")
    # It is larger than the guest's declared memory.
    host.run(f"""head -c 160M /dev/urandom >stream
        rangectl exec {name} a --user root -- sh -c 'cat >/stream' <stream
        rangectl exec {name} a -- cat /stream | cmp - stream; rm stream""")


def test_self_test_passes_with_a_paused_range_and_the_jail_audit(host):
    report = host.run("""
        while sleep 5; do sudo rangectl ctr tasks ls; done >tasks 2>&1 & observer=$!
        trap 'kill $observer' EXIT
        rangectl doctor --self-test --json""")
    checks = {check["name"]: check for check in json.loads(report)}
    assert checks["accelerator"]["detail"].startswith("kvm")
    assert {"jail", "clone", "pause", "snapshot", "fork", "upload", "download"} <= checks.keys()
    assert all(check["ok"] for check in checks.values())
    assert "PAUSED" in host.run("cat tasks")
    assert host.run("rangectl ls --json; rangectl snapshots ls --json") == "[]\n[]"


def test_a_range_outlives_a_restart_of_the_service(host):
    name = start_range(host, "/srv/pair.yaml")
    host.run_in_guest(name, "a", CREATE_STATE)
    get_engine_pid = "systemctl show --value --property MainPID rangectl"
    engine_pid, qemu_pids = host.run(get_engine_pid), host.list_qemu_pids()
    host.run("sudo systemctl restart rangectl")
    assert host.run(get_engine_pid) != engine_pid
    assert host.list_qemu_pids() == qemu_pids
    assert host.run_in_guest(name, "a", READ_STATE) == EXPECTED_STATE


def test_a_snapshot_forks_before_and_after_a_reboot(host):
    name = start_range(host, "/srv/pair.yaml")
    host.run_in_guest(name, "a", CREATE_STATE)
    host.run(f"rangectl snapshot {name} saved")
    host.run_in_guest(name, "a", "rm /state")
    assert host.run_in_guest(start_range(host, "--from saved"), "a", READ_STATE) == EXPECTED_STATE

    host.reboot()
    host.run("systemctl is-system-running --wait")
    assert host.list_ranges() == {}
    assert host.run("sudo rangectl ctr containers ls --quiet; sudo ls /var/lib/rangectl/ranges") == ""
    fork = start_range(host, "--from saved")
    assert host.run_in_guest(fork, "a", f"{PING_PEER} >&2; {READ_STATE}") == EXPECTED_STATE
    earliest, guest_time, latest = host.run(f"date +%s; rangectl exec {fork} a -- date +%s; date +%s").split()
    assert int(earliest) - 1 <= int(guest_time) <= int(latest) + 1
    host.run_in_guest(start_range(host, "/srv/pair.yaml"), "a", PING_PEER)
    host.run("rangectl snapshots rm saved")
