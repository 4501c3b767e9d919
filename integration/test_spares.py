"""Ranges that are made ahead of their samples."""

import contextlib
import json
import os
import signal
import time
from pathlib import Path

import anyio
import pytest
from harness import TINY, eventually, qemu, rangectl, ranges, tasks, tiny
from inspect_rangectl import RangeSandboxEnvironment as Provider

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("leaves_nothing")]


@contextlib.asynccontextmanager
async def task(config):
    """Gives a function that starts a sample."""

    async def start():
        return next(iter((await Provider.sample_init("test", config, {})).values()))

    await Provider.task_init("startup", config)
    try:
        yield start
    finally:
        await Provider.task_cleanup("shutdown", config, True)
    assert not tasks()


def spares(status):
    """The process of each guest that is in no range."""
    used = {g["task"] for r in ranges().values() for g in r["guests"]}
    rows = [line.split() for line in rangectl("ctr", "tasks", "ls").splitlines()[1:]]
    return {int(pid) for name, pid, state in rows if name not in used and state == status}


async def said(box, script):
    result = await box.exec(["sh", "-ec", script])
    assert result.success, result.stderr
    return result.stdout.strip()


async def test_a_spare_is_fresh_and_has_not_aged():
    async with task(tiny()) as start:
        first = await start()
        assert len(tasks()) == 1
        second = await start()
        await said(second, "touch /tmp/mark")
        waiting, before = eventually(lambda: spares("PAUSED")), set(ranges())
        await anyio.sleep(4)
        asked = time.time()
        third = await start()
        assert {qemu(name, "h0") for name in set(ranges()) - before} == waiting
        assert int(asked) - 1 <= int(await said(third, "test ! -e /tmp/mark; date +%s")) <= time.time() + 1
        uptimes = [float(await said(box, "cut -d' ' -f1 /proc/uptime")) for box in (third, second)]
        assert uptimes[0] < uptimes[1] - 3
        assert len({await said(box, "cat /proc/sys/kernel/random/uuid") for box in (first, second, third)}) == 3


def cpu_setting(pid, name):
    groups = dict(line.split(":")[1:] for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines())
    folder = next((f"cpu{path}" for kinds, path in groups.items() if "cpu" in kinds.split(",")), groups.get(""))
    return Path(f"/sys/fs/cgroup/{folder}/{name}").read_text().strip()


async def test_a_spare_that_is_taken_at_any_stage_has_the_time_and_its_share_of_the_cpu():
    async with task(tiny()) as start:
        for pause in (0, 0, 0, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 1):
            await anyio.sleep(pause)
            asked = time.time()
            box = await start()
            assert cpu_setting(qemu(box.name, "h0"), "cpu.idle") == "0"
            assert int(asked) - 1 <= int(await said(box, "date +%s")) <= time.time() + 1
            await Provider.sample_cleanup("test", None, {"h0": box}, False)


async def test_an_entrypoint_runs_only_once_its_sample_has_begun(tmp_path):
    service = {"image": TINY, "network_mode": "none", "command": ["sh", "-c", "date +%s >/began; sleep 1000"]}
    (path := tmp_path / "compose.yaml").write_text(json.dumps({"services": {"default": service}}))
    async with task(str(path)) as start:
        await start(), await start()
        waiting, before = eventually(lambda: spares("CREATED")), set(ranges())
        await anyio.sleep(3)
        asked = time.time()
        assert int(await said(await start(), "cat /began")) >= int(asked) - 1
        assert {qemu(name, "default") for name in set(ranges()) - before} == waiting


async def test_a_dead_spare_is_passed_over_and_down_drops_a_live_one():
    async with task(tiny()) as start:
        await start(), await start()
        (pid,) = eventually(lambda: spares("PAUSED"))
        os.kill(pid, signal.SIGKILL)
        eventually(lambda: spares("STOPPED"))
        assert await said(await start(), "echo alive") == "alive"
        eventually(lambda: spares("PAUSED"))
        rangectl("down", "--all")
        assert not tasks()


@pytest.mark.usefixtures("room_for_five")
async def test_a_spare_gives_way_to_any_range(tmp_path):
    (path := tmp_path / "range.yaml").write_text(json.dumps(tiny(3)._given()))
    async with task(tiny()) as start:
        await start(), await start()
        eventually(lambda: spares("PAUSED"))
        name = rangectl("up", path, timeout=120).strip()
        assert len(tasks()) == 5
        assert not spares("PAUSED")
        rangectl("down", name)
