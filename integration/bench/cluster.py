"""Times a range on the cluster against a bare Pod and the local engine. Run it with `make bench-cluster`."""

import json
import os
import random
import subprocess
import time
from pathlib import Path

import anyio
from common import LAB, own_engine, rangectl, record, report, run, timed
from inspect_rangectl import RangeSandboxEnvironment as Provider

RUNS = 15
KUBECTL = ["kubectl", "--namespace=ranges"]


def bare_pod() -> None:
    """The same image, with no volume or device of ours. It is timed from when the API server has it."""
    spec = json.loads(subprocess.check_output([*KUBECTL, "get", "podtemplate/rangectl", "--output=json"]))
    image = spec["template"]["spec"]["containers"][0]["image"]
    watch = [*KUBECTL, "get", "pods", "--watch", "--output=jsonpath={.metadata.name} {.status.phase}{'\\n'}"]
    with subprocess.Popen(watch, stdout=subprocess.PIPE, text=True) as states:
        assert states.stdout
        for i in range(RUNS):
            time.sleep(random.random())  # the kubelet works to a clock of one second
            creating = subprocess.Popen(
                [*KUBECTL, "run", f"bare{i}", f"--image={image}", "--", "tini", "sleep", "1d"],
                stdout=subprocess.DEVNULL,
            )
            next(line for line in states.stdout if line == f"bare{i} Pending\n")
            with timed("a bare Pod, until it runs"):
                next(line for line in states.stdout if line == f"bare{i} Running\n")
            creating.wait()
            subprocess.check_output([*KUBECTL, "delete", "pod", f"bare{i}"])
        states.terminate()


def overhead_mib() -> dict[str, float]:
    """The memory of each program that a range's Pod runs, and of those that the node runs for it."""
    sizes: dict[str, float] = {}
    for process in Path("/proc").glob("[0-9]*"):
        if "kubepods" in (process / "cgroup").read_text():
            rollup = (process / "smaps_rollup").read_text().split()
            name = " ".join((process / "cmdline").read_text().split("\0")[:3]).partition(" -")[0].rpartition("/")[2]
            sizes[name] = sizes.get(name, 0) + int(rollup[rollup.index("Pss_Anon:") + 1]) / 1024
    return sizes


async def samples(where: str) -> None:
    await Provider.task_init("bench", LAB)
    small, large = random.randbytes(1 << 10), random.randbytes(100 << 20)
    for i in range(RUNS):
        rangectl("down", "--all")  # and with it any spare
        await anyio.sleep(random.random())
        with timed(f"{where}: start, until a command has returned"):
            with timed(f"{where}: start"):
                sandboxes = await Provider.sample_init("bench", LAB, {})
            await run(box := sandboxes["attacker"], "true")
        if i == 0:
            for _ in range(200):
                with timed(f"{where}: exec of true"):
                    await run(box, "true")
                with timed(f"{where}: write of 1 KiB"):
                    await box.write_file("file", small)
            if where == "cluster":
                record("Anonymous MiB in Pods", sizes := overhead_mib())
                print(*(f"  {mib:6.1f} MiB  {name}" for name, mib in sizes.items()), sep="\n")
            with timed(f"{where}: write and read of 100 MiB"):
                await box.write_file("file", large)
                await box.read_file("file", text=False)
        with timed(f"{where}: teardown"):
            await Provider.sample_cleanup("bench", LAB, sandboxes, False)
    await Provider.task_cleanup("bench", LAB, True)


if __name__ == "__main__":
    bare_pod()
    anyio.run(samples, "cluster")
    with own_engine(INSPECT_RANGES_HOST="local", RANGECTL_ACCEL=os.environ["CLUSTER_ACCEL"]):
        anyio.run(samples, "local")
    report("Two guests, through the provider")
