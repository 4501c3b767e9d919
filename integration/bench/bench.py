"""Times rangectl through the provider, the command line and ctr. Run it alone, with `make bench`."""

import argparse
import contextlib
import json
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path

import anyio
from common import LAB, RESULTS, ROOT, own_engine, proc_mib, rangectl, record, report, run, timed
from inspect_ai.util import SandboxEnvironment
from inspect_rangectl import RangeSandboxEnvironment as Provider

PIVOT = str(ROOT / "examples/pivot/range.yaml")
SCRIPTS = ("versus", "compose", "density", "shop", "planting", "sizes")
STATIC_TRUE = ["/tmp/busybox", "true"]


@contextlib.asynccontextmanager
async def sample(config: str) -> AsyncIterator[SandboxEnvironment]:
    environments = await Provider.sample_init("bench", config, {})
    yield next(iter(environments.values()))
    await Provider.sample_cleanup("bench", config, environments, False)


def command_line() -> None:
    for kind, flags, runs in (("cold start", ["--cold"], 3), ("clone start", [], 15)):
        for _ in range(runs):
            with timed(f"{kind}, until a command has returned"):
                with timed(kind):
                    name = rangectl("up", LAB, *flags)
                rangectl("exec", name, "attacker", "--", "true")
            with timed("teardown"):
                rangectl("down", name)
    name = rangectl("up", LAB)
    for i in range(30):
        with timed("exec of true"):
            rangectl("exec", name, "web", "--", "true")
        with timed("ctr tasks exec of true"):
            rangectl("ctr", "tasks", "exec", "--exec-id", str(i), f"{name}.web", "true")
    with tempfile.TemporaryDirectory() as folder:
        for i in range(10_000):
            Path(folder, str(i)).write_text(str(i))
        with timed("cp of 10,000 small files"):
            rangectl("cp", folder, f"{name}:web:/files")
    rangectl("down", name)
    for _ in range(5):
        with timed("ctr run --rm of true"):
            rangectl("ctr", "run", "--rm", "--runtime", "io.containerd.range.v2", "debian-12", "bench", "true")
    medians = report("Command line, two guests")
    print(f"  A clone starts {medians['cold start'] / medians['clone start']:.0f} times sooner than a cold start.")


def networks() -> None:
    rangectl("build", PIVOT)
    for _ in range(10):
        with timed("pivot example: four guests, one a router"):
            name = rangectl("up", PIVOT)
        rangectl("down", name)
    name = rangectl("up", PIVOT)
    with timed("verify of the pivot example"):
        rangectl("verify", name)
    rangectl("down", name)
    memory = {}
    for count in (1, 10, 20, 40):
        with tempfile.NamedTemporaryFile("w") as file:
            json.dump(flat(count), file)
            file.flush()
            rangectl("build", file.name)
            for _ in range(3):
                with timed(f"{count} small guests"):
                    name = rangectl("up", file.name)
                pids = [line.split()[1] for line in rangectl("ctr", "tasks", "ls").splitlines() if name in line]
                memory[count] = sum(proc_mib(f"{pid}/smaps_rollup", "Pss") for pid in pids)
                with timed(f"{count} small guests, teardown"):
                    rangectl("down", name)
    report("Command line, clone start")
    print("  PSS of their QEMUs:", ", ".join(f"{count}: {mib:.0f} MiB" for count, mib in memory.items()))


def flat(count: int) -> dict[str, object]:
    host = {"os": {"type": "linux"}, "image": "router", "interfaces": [{"network": "net"}]}
    return {
        "range": {"name": "flat", "description": "Many guests."},
        "networks": [{"name": "net", "cidr": "10.0.0.0/24", "mode": "isolated"}],
        "hosts": [{**host, "name": f"h{i}", "resources": {"cpus": 1, "memory_mb": 128}} for i in range(count)],
        "attacker": {"entry": "operator", "host": "h0"},
    }


async def calls() -> None:
    async with sample(LAB) as box:
        await box.write_file(STATIC_TRUE[0], await anyio.Path("/bin/busybox").read_bytes())
        await run(box, "chmod", "+x", STATIC_TRUE[0])
        small, large = random.randbytes(1 << 10), random.randbytes(100 << 20)
        cases: list[tuple[str, int, Callable[[], Awaitable[object]]]] = [
            ("exec of true", 100, lambda: run(box, "true")),
            ("exec of a statically linked true", 100, lambda: run(box, *STATIC_TRUE)),
            ("exec of bash --login -c ls", 20, lambda: run(box, "bash", "--login", "-c", "ls")),
            ("exec with 10 MiB of output", 5, lambda: run(box, "head", "-c", "10M", "/dev/zero")),
            ("write of 1 KiB", 100, lambda: box.write_file("small", small)),
            ("read of 1 KiB", 100, lambda: box.read_file("small", text=False)),
            ("write of 100 MiB", 3, lambda: box.write_file("large", large)),
            ("read of 100 MiB", 3, lambda: box.read_file("large", text=False)),
        ]
        for name, runs, call in cases:
            for _ in range(runs):
                with timed(name):
                    await call()
        report("Provider, two guests")

        async def transfer() -> None:
            await box.write_file("large", large)
            await box.read_file("large", text=False)

        await crowd(box, "alone", anyio.sleep_forever)
        await crowd(box, "beside sleep 600", lambda: run(box, "sleep", "600"))
        await crowd(box, "beside a transfer of 100 MiB", transfer)
        report("Provider, 32 execs at once on one sandbox")


async def crowd(box: SandboxEnvironment, name: str, background: Callable[[], Awaitable[object]]) -> None:
    async def keep_busy() -> None:
        while True:
            await background()

    async with anyio.create_task_group() as busy:
        busy.start_soon(keep_busy)
        for _ in range(10):
            with timed(f"all 32, {name}"):
                async with anyio.create_task_group() as group:
                    for _ in range(32):
                        group.start_soon(run, box, *STATIC_TRUE)
        busy.cancel_scope.cancel()


async def series(samples: int) -> None:
    child = Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()[0]
    print(f"\n{'Provider, memory over a series of samples':<58}{'Python MiB':>10}{'Go MiB':>10}")

    async def one() -> None:
        async with sample(LAB) as box:
            await box.write_file("file", "text")

    for done in range(2, samples + 1, 2):
        async with anyio.create_task_group() as group:
            group.start_soon(one)
            group.start_soon(one)
        if done % max(samples // 10 * 2, 2) == 0:
            python, go = (proc_mib(f"{pid}/status", "RssAnon") for pid in ("self", child))
            print(f"  {f'after {done}':<56}{python:>10.1f}{go:>10.1f}", flush=True)


async def as_task(work: Callable[[], Awaitable[None]]) -> None:
    await Provider.task_init("bench", LAB)
    try:
        await work()
    finally:
        await Provider.task_cleanup("bench", LAB, True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=1000, help="the length of the series that watches memory")
    own: dict[str, Callable[[], object]] = {
        "commands": command_line,
        "networks": networks,
        "calls": lambda: anyio.run(as_task, calls),
        "series": lambda: anyio.run(as_task, lambda: series(args.samples)),
    }
    scripts = {name: Path(__file__).with_name(f"{name}.py") for name in SCRIPTS}
    parser.add_argument("--only", action="append", choices=[*own, *scripts], help="run just this part")
    args = parser.parse_args()
    with own_engine():
        cpu = next(line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name"))
        machine = [f"{os.cpu_count()} cores of{cpu.partition(':')[2]}, Python {sys.version.split()[0]}"]
        machine += [line for line in rangectl("doctor").splitlines() if line.split()[1] in ("accelerator", "qemu")]
        print(*machine, sep="\n", flush=True)
        record("Machine", machine)
        rangectl("images", "build", "router")
        for name in args.only or [*own, *scripts]:
            if name in own:
                rangectl("build", LAB)
                own[name]()
            else:
                subprocess.check_call([sys.executable, scripts[name]])
    print(f"\nThe figures are in {RESULTS}.")


if __name__ == "__main__":
    main()
