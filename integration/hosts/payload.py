"""The files that the tests give an emulated host, and the ranges that they start in it."""

import json
import os
import subprocess
from pathlib import Path

from harness import RANGECTL, ROOT, busybox, image
from host_image import CACHE_DIRECTORY

TINY_IMAGE = "tiny"


def write_tiny_image(directory):
    """Write an image that boots in seconds even under nested emulation."""
    (directory / "tiny.tar").write_bytes(image(TINY_IMAGE, busybox(), Cmd=["sleep", "1000000"]))


def export_assets(path, state_directory, *image_names):
    environment = os.environ | {
        "XDG_STATE_HOME": str(state_directory),
        "INSPECT_RANGES_HOST": "local",
        "RANGECTL_IDLE_S": "1",
    }
    command = [RANGECTL, "assets", "export", path, "--image", ",".join(image_names)]
    subprocess.run(command, env=environment, check=True)


def archive_kernel_cache(path, tar_format):
    """Write the guest kernel's cache entry as a tar archive. The format "gnu" rounds times to seconds."""
    # The user's own cache may have an updated kernel, which release 0.1.0 would not find.
    cache = CACHE_DIRECTORY / "cache"
    probe = subprocess.run(
        [ROOT / "bin/containerd-shim-range-v2", "probe"],
        env=os.environ | {"RANGECTL_ACCEL": "tcg", "INSPECT_RANGES_IMAGE_CACHE": str(cache)},
        stdout=subprocess.PIPE,
        text=True,
    )
    assert probe.returncode == 0, probe.stdout
    entry = Path(json.loads(probe.stdout)["host"]["modules"]).parent
    subprocess.run(["tar", f"--format={tar_format}", "-cf", path, "-C", cache, entry.relative_to(cache)], check=True)


def format_range(name, nic_count=1, cpu_count=1):
    """Return a range whose guests a and b are at 10.0.N.10 and 10.0.N.11 on each network N."""
    networks = [{"name": f"n{index}", "cidr": f"10.0.{index}.0/24", "mode": "isolated"} for index in range(nic_count)]
    hosts = [
        {
            "name": guest,
            "os": {"type": "linux"},
            "image": TINY_IMAGE,
            "resources": {"cpus": cpu_count, "memory_mb": 128},
            "interfaces": [{"network": f"n{index}", "ip": f"10.0.{index}.{octet}"} for index in range(nic_count)],
        }
        for guest, octet in (("a", 10), ("b", 11))
    ]
    return json.dumps(
        {
            "range": {"name": name, "description": "Two small guests."},
            "networks": networks,
            "hosts": hosts,
            "attacker": {"entry": "assumed-breach", "host": "a"},
        }
    )
