"""Times a small image and a large one from import to a first command. bench.py runs it."""

import io
import os
import subprocess
import tarfile
from pathlib import Path

from common import RANGECTL, own_engine, rangectl, report, timed

DEFINITION = """
range: {name: sized, description: One guest.}
networks: [{name: net, cidr: 10.0.0.0/24, mode: isolated}]
hosts: [{name: box, os: {type: linux}, image: sized, interfaces: [{network: net}]}]
attacker: {entry: operator, host: box}
"""


def write_image(path: Path, mebibytes: int) -> None:
    """Busybox, and ten files of random bytes to the MiB."""
    with tarfile.open(path, "w") as tar:
        for name in ("bin/busybox", "bin/sh", "bin/sleep"):
            tar.add("/bin/busybox", name)
        for i in range(mebibytes * 10):
            info = tarfile.TarInfo(f"data/{i // 100}/{i}")
            info.size = (1 << 20) // 10
            tar.addfile(info, io.BytesIO(os.urandom(info.size)))


def main(folder: Path) -> None:
    (file := folder / "range.yaml").write_text(DEFINITION)
    for label, mebibytes in (("50 MiB", 50), ("3 GiB", 3 << 10)):
        write_image(archive := folder / "image.tar", mebibytes)
        with timed(f"{label}: import"):
            rangectl("images", "import", str(archive), "sized")
        archive.unlink()
        with timed(f"{label}: first build"):
            rangectl("build", str(file))
        for i in range(5):
            with timed(f"{label}: clone start, until a command has returned"):
                rangectl("exec", name := rangectl("up", str(file)), "box", "--", "busybox", "true")
            if i < 2:
                with timed(f"{label}: {('first', 'second')[i]} snapshot"):
                    subprocess.run([RANGECTL, "snapshot", name, f"s{i}"], check=True, capture_output=True)
            rangectl("down", name)
        rangectl("snapshots", "rm", "s0", "s1")
        with timed(f"{label}: rm and prune"):
            rangectl("images", "rm", "sized")
            rangectl("images", "prune")
    report("Images of two sizes")


if __name__ == "__main__":
    with own_engine() as work:
        main(work)
