"""Times Inspect's Docker sandbox and rangectl's, turn by turn, on the same image and the same work. bench.py runs it.

It calls their hooks as Inspect does, which leaves out the random delay that Inspect puts before each Docker sample.
"""

import contextlib
import os
import random
import subprocess
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import NamedTuple

import anyio
from chart import draw
from common import (
    LAB,
    RANGECTL,
    RESULTS,
    cut_off,
    is_cut_off,
    own_engine,
    rangectl,
    record,
    run,
    summary,
    timed,
    timings,
)
from inspect_ai.tool import bash
from inspect_ai.util import SandboxEnvironment
from inspect_ai.util._sandbox.context import sandbox_default_context_var, sandbox_environments_context_var
from inspect_ai.util._sandbox.docker.docker import DockerSandboxEnvironment
from inspect_rangectl import RangeSandboxEnvironment

PROJECT = """
x-service: &service {image: bench, x-local: true, init: true, command: tail -f /dev/null}
services: {default: *service, web: *service}
"""
# A fifth of a sample's commands each.
COMMANDS = ("ls /", "cat /etc/hostname", "id", "grep root /etc/passwd", "uname -a")
SETTLE_SECONDS = 1
SMALL, LARGE = random.randbytes(1 << 10), random.randbytes(100 << 20)

Box = SandboxEnvironment


class Side(NamedTuple):
    name: str
    provider: type[SandboxEnvironment]
    config: str

    @contextlib.asynccontextmanager
    async def sample(self, ready: str = "", teardown: str = "") -> AsyncIterator[Box]:
        """A sample is ready once a command in it has returned."""
        with self.timed(ready):
            sandboxes = await self.provider.sample_init("bench", self.config, {})
            await run(box := next(iter(sandboxes.values())), "true")
        yield box
        with self.timed(teardown):
            await self.provider.sample_cleanup("bench", self.config, sandboxes, False)

    def timed(self, row: str) -> contextlib.AbstractContextManager[None]:
        return timed(f"{row}\t{self.name}") if row else contextlib.nullcontext()

    async def whole_sample(self) -> None:
        async with self.sample() as box:  # whose first command is one of the twenty
            for i in range(19):
                await run(box, *COMMANDS[i % len(COMMANDS)].split())
            for i in range(4):
                await round_trip(box, SMALL, f"/tmp/file{i}")


async def round_trip(box: Box, content: bytes, path: str = "/tmp/file") -> None:
    await box.write_file(path, content)
    if await box.read_file(path, text=False) != content:
        raise RuntimeError("the file came back changed")


async def bash_tool(box: Box) -> None:
    sandbox_environments_context_var.set({"default": box})
    sandbox_default_context_var.set("default")
    await bash()("ls")


async def starts(docker: Side, checkpoint: Side, afresh: Side) -> None:
    """Each start has the machine to itself, as it does when samples spend their time waiting for a model."""
    for row, ours in (("Two guests ready, from a checkpoint", checkpoint), ("Two services ready, afresh", afresh)):
        for spare in (True, False):
            for _ in range(12):
                for side in (docker, ours):
                    await anyio.sleep(SETTLE_SECONDS)
                    if not spare:
                        drop_spares()
                    async with side.sample(row if spare else f"{row}, with no spare", "Teardown"):
                        pass


def drop_spares() -> None:
    rangectl("down", "--all")


async def calls(docker: Side, ours: Side) -> None:
    """Each case has a number of turns, and of calls in a turn. A lone call finds the CPU's caches cold."""
    busy = ("python3", "-c", "sum(i * i for i in range(5_000_000))")
    cases: list[tuple[str, int, int, Callable[[Box], Awaitable[None]]]] = [
        ("Exec of true, 20 in a row", 10, 20, lambda box: run(box, "true")),
        ("Exec of true, one at a time", 100, 1, lambda box: run(box, "true")),
        ("Write and read of 1 KiB", 50, 1, lambda box: round_trip(box, SMALL)),
        ("Write and read of 100 MiB", 3, 1, lambda box: round_trip(box, LARGE)),
        ("Inspect's bash tool running ls", 20, 1, bash_tool),
        ("CPU-bound work in Python", 3, 1, lambda box: run(box, *busy)),
    ]
    async with docker.sample() as theirs, ours.sample() as own:
        for row, turns, length, call in cases:
            for _ in range(turns):
                for side, box in [(docker, theirs)] * length + [(ours, own)] * length:
                    with side.timed(row):
                        await call(box)


async def series(docker: Side, ours: Side, samples: int) -> None:
    """Ten in a row make a turn. None begins with a spare, so every spare is made within the time that is counted."""
    drop_spares()
    for _ in range(samples // 10):
        for side in (docker, ours):
            for _ in range(10):
                with side.timed(f"Whole sample, {samples} in a row"):
                    await side.whole_sample()
            drop_spares()

    async def worker(side: Side) -> None:
        for _ in range(2):
            await side.whole_sample()

    for _ in range(max(samples // 25, 1)):
        for side in (docker, ours):
            with side.timed("16 whole samples, 8 at a time"):
                async with anyio.create_task_group() as group:
                    for _ in range(8):
                        group.start_soon(worker, side)
            drop_spares()


def report() -> None:
    print(f"\n{'Through the provider, in ms':<54}{'Docker':>9}{'p99':>9}{'rangectl':>10}{'p99':>9}{'sooner':>9}")
    figures, ratios = {}, {}
    for row in dict.fromkeys(name.partition("\t")[0] for name in timings):
        theirs, ours = summary(timings[f"{row}\tDocker"]), summary(timings[f"{row}\trangectl"])
        ratio = ratios[row] = theirs["median"] / ours["median"]
        figures[row] = {"docker": theirs, "rangectl": ours, "ratio": ratio}
        print(
            f"  {row:<52}{theirs['median']:>9.1f}{theirs['p99']:>9.1f}"
            f"{ours['median']:>10.1f}{ours['p99']:>9.1f}{ratio:>8.2f}x"
        )
    record("Against Docker", figures)
    RESULTS.with_name("versus.svg").write_text(draw(ratios))


async def compare(folder: Path, parts: list[str]) -> None:
    rangectl("images", "tag", "debian-12", "bench")
    subprocess.check_call(["sh", "-c", '"$0" images export bench | docker load --quiet', RANGECTL])
    (project := folder / "compose.yaml").write_text(PROJECT)
    docker = Side("Docker", DockerSandboxEnvironment, str(project))
    checkpoint, afresh = (Side("rangectl", RangeSandboxEnvironment, file) for file in (LAB, str(project)))
    async with contextlib.AsyncExitStack() as stack:
        for side in (docker, checkpoint, afresh):
            await side.provider.task_init("bench", side.config)
            stack.push_async_callback(side.provider.task_cleanup, "bench", side.config, True)
            for _ in range(2):  # the first makes what later ones find cached, and the second a spare
                await side.whole_sample()
        if "starts" in parts:
            await starts(docker, checkpoint, afresh)
        if "calls" in parts:
            await calls(docker, checkpoint)
        if "series" in parts:
            await series(docker, checkpoint, int(os.environ.get("SAMPLES", "50")))
    report()


if __name__ == "__main__":
    if is_cut_off():
        with own_engine() as work:
            anyio.run(compare, work, sys.argv[1:] or ["starts", "calls", "series"])
    else:
        cut_off(*sys.argv[1:], docker=True)
