"""The one KVM case that "make test" runs."""

import shutil

from emulated_host import EmulatedHost
from harness import ROOT, isolate_network
from host_image import get_emulator_root, get_host_image
from payload import archive_kernel_cache, format_range, write_tiny_image


def test_a_range_runs_under_kvm_from_a_copied_cache(tmp_path, distribution):
    payload = tmp_path / "payload"
    shutil.copytree(ROOT / "bin", payload / "bin")
    write_tiny_image(payload)
    (payload / "pair.yaml").write_text(format_range("pair"))
    archive_kernel_cache(payload / "cache.tar", "gnu")
    emulator_root, image_directory = get_emulator_root(), get_host_image(distribution)
    isolate_network()

    with EmulatedHost(emulator_root, image_directory, payload, tmp_path) as host:
        # The host has no route to an archive, so it cannot replace a kernel that it considers damaged.
        host.run("sudo mkdir /var/cache/rangectl; sudo tar -xf /srv/cache.tar -C /var/cache/rangectl")
        host.run("sudo /srv/bin/rangectl setup")
        host.log_in()
        host.run("rangectl images import /srv/tiny.tar tiny; rangectl up /srv/pair.yaml")
        assert host.list_ranges()["pair"]["accelerator"] == "kvm"
        assert "Hypervisor detected: KVM" in host.run_in_guest("pair", "a", "ping -c1 -W60 10.0.0.11; dmesg")
        host.run("rangectl down pair")
        assert host.list_qemu_pids() == []
