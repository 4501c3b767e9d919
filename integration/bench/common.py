"""What the benchmarks share."""

import contextlib
import fcntl
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from inspect_ai.util import SandboxEnvironment

ROOT = Path(__file__).parents[2]
LAB = str(ROOT / "examples/lab/range.yaml")
RANGECTL = str(ROOT / "bin/rangectl")
RESULTS = ROOT / "dist/bench.json"

timings: dict[str, list[float]] = {}


@contextlib.contextmanager
def timed(name: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    timings.setdefault(name, []).append((time.perf_counter() - start) * 1000)


def summary(values: list[float]) -> dict[str, float]:
    p99 = sorted(values)[math.ceil(len(values) * 0.99) - 1]
    return {"median": statistics.median(values), "p99": p99, "runs": len(values)}


def record(title: str, figures: object) -> None:
    RESULTS.parent.mkdir(exist_ok=True)
    earlier = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    RESULTS.write_text(json.dumps({**earlier, title: figures}, indent=1) + "\n")


def report(title: str) -> dict[str, float]:
    figures = {name: summary(values) for name, values in timings.items()}
    timings.clear()
    print(f"\n{title:<58}{'median ms':>10}{'p99 ms':>10}{'runs':>6}")
    for name, figure in figures.items():
        print(f"  {name:<56}{figure['median']:>10.1f}{figure['p99']:>10.1f}{figure['runs']:>6}", flush=True)
    record(title, figures)
    return {name: figure["median"] for name, figure in figures.items()}


def rangectl(*args: str) -> str:
    return subprocess.check_output([RANGECTL, *args], stdin=subprocess.DEVNULL, text=True).strip()


async def run(box: SandboxEnvironment, *cmd: str) -> None:
    result = await box.exec(list(cmd))
    if not result.success:
        raise RuntimeError(result)


def proc_mib(file: str, field: str) -> float:
    lines = Path("/proc", file).read_text().splitlines()
    return next(int(line.split()[1]) / 1024 for line in lines if line.startswith(f"{field}:"))


@contextlib.contextmanager
def own_engine(**variables: str) -> Iterator[Path]:
    """An engine with a state folder of its own, and room for forty guests. Gives a folder to work in."""
    with tempfile.TemporaryDirectory() as state:
        os.environ.update(XDG_STATE_HOME=state, RANGECTL_CPU_OVERCOMMIT="64", RANGECTL_IDLE_S="5")
        os.environ.update({"INSPECT_DISPLAY": "none", **variables})
        try:
            yield Path(state)
        finally:
            rangectl("down", "--all")
            with Path(state, "rangectl/engine.lock").open() as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)  # which the engine holds until it has retired


def is_cut_off() -> bool:
    return "RANGECTL_BENCH_CUT_OFF" in os.environ


def cut_off(*args: str, docker: bool = False) -> None:
    """Run this program again in a network with no way out, beside a Docker daemon if it needs one."""
    isolated = [
        "unshare",
        "--net",
        "sh",
        "-ec",
        'ip link set lo up; exec "$@"',
        "sh",
        sys.executable,
        sys.argv[0],
        *args,
    ]
    beside = [str(ROOT / "integration/with-docker.sh")] if docker else []
    subprocess.check_call([*beside, *isolated], env={**os.environ, "RANGECTL_BENCH_CUT_OFF": "1"})
