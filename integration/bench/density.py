"""Measures what many ranges cost while they are all alive. bench.py runs it."""

import contextlib
import mmap
import statistics
import sys
import time
from pathlib import Path

from common import LAB, own_engine, proc_mib, rangectl, record, report, timed, timings

QUIET_SECONDS = 30
SERIES = 5


def cpu_seconds(pids: set[str]) -> float:
    threads = (path for pid in pids for path in Path("/proc", pid).glob("task/*/schedstat"))
    return sum(int(path.read_text().split()[0]) for path in threads) / 1e9


def start(label: str) -> str:
    """A range is ready once a command in it has returned. `up` alone leaves some of the work to that command."""
    with timed(f"ready, {label}"):
        with timed(f"up, {label}"):
            name = rangectl("up", LAB)
        rangectl("exec", name, "attacker", "--", "true")
    return name


def memory(mebibytes: int) -> mmap.mmap:
    return mmap.mmap(-1, mebibytes << 20, flags=mmap.MAP_PRIVATE | mmap.MAP_POPULATE)


def start_on_each_kind_of_memory(label: str) -> None:
    """A hypervisor may take back memory that lies unused, which is then slow to touch, whatever else is running.
    A start gets that kind once all that was lately in use is held, and otherwise what has just been freed."""
    with contextlib.ExitStack() as held:
        held.enter_context(memory(2048))
        for _ in range(15):
            memory(160).close()
            rangectl("down", start(f"{label}, on memory just freed"))
            held.enter_context(memory(256))
            rangectl("down", start(f"{label}, on memory long unused"))


def processes() -> tuple[set[str], set[str]]:
    qemus = {line.split()[1] for line in rangectl("ctr", "tasks", "ls").splitlines()[1:]}
    return qemus, qemus | {Path("/proc", pid, "stat").read_text().rpartition(")")[2].split()[1] for pid in qemus}


def memory_of_a_guest() -> float:
    qemus, with_shims = processes()
    return sum(proc_mib(f"{pid}/smaps_rollup", "Pss") for pid in with_shims) / len(qemus)


def idle_percent_of_a_core() -> float:
    qemus, with_shims = processes()
    time.sleep(QUIET_SECONDS)  # a clone translates each of its timers once
    before = cpu_seconds(with_shims)
    time.sleep(QUIET_SECONDS)
    return (cpu_seconds(with_shims) - before) / QUIET_SECONDS / len(qemus) * 100


def fill(count: int) -> tuple[list[str], float]:
    """Gives the ranges, and how many times as long the last ten took to be ready as the first ten."""
    rangectl("down", "--all")
    time.sleep(QUIET_SECONDS)  # for the hypervisor to take that memory back
    names = [start("first ten" if i < 10 else "last ten" if i >= count - 10 else "between") for i in range(count)]
    first, last = (statistics.median(timings[f"ready, {place} ten"][-10:]) for place in ("first", "last"))
    return names, last / first


def main(count: int) -> None:
    rangectl("build", LAB)
    for _ in range(count):
        rangectl("up", LAB)
    figures = {"percent of a core for an idle guest": idle_percent_of_a_core()}
    figures["MiB for an idle guest"] = memory_of_a_guest()
    rangectl("down", "--all")
    start_on_each_kind_of_memory("alone")
    for series in range(SERIES):
        names, figures[f"times as long: ready, last ten / first ten, series {series + 1}"] = fill(count)
    start_on_each_kind_of_memory("beside all")
    figures["MiB for a guest, when one of two has run a command"] = memory_of_a_guest()
    for name in names:
        rangectl("exec", name, "attacker", "--", "ping", "-c1", "-w30", "10.91.10.10")
    with timed("teardown of all"):
        rangectl("down", "--all")
    medians = report(f"{count} two-guest ranges alive and answering")
    for slower, quicker in (
        ("last ten", "first ten"),
        ("beside all, on memory just freed", "alone, on memory just freed"),
        ("beside all, on memory long unused", "alone, on memory long unused"),
        ("alone, on memory long unused", "alone, on memory just freed"),
    ):
        for what in ("ready", "up"):
            figures[f"times as long: {what}, {slower} / {quicker}"] = (
                medians[f"{what}, {slower}"] / medians[f"{what}, {quicker}"]
            )
    for name, figure in figures.items():
        print(f"  {figure:6.2f} {name}")
    record("Many ranges", figures)


if __name__ == "__main__":
    ranges = int(sys.argv[1]) if sys.argv[1:] else 100
    with own_engine(RANGECTL_CPU_OVERCOMMIT=str(2 * ranges + 2), RANGECTL_MEMORY_OVERCOMMIT="100"):
        main(ranges)
