"""Each command runs at most once, and a failure of ours never passes for a command's."""

import os
import random
import signal
import threading

import anyio
import pytest
from harness import RANGECTL, engine_pid, eventually, qemu, rangectl, sabotage, started, task_of, tiny
from inspect_ai.util import SandboxUnavailableError
from inspect_rangectl import SessionChangedError, TamperError

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("leaves_nothing")]


@pytest.fixture
async def box():
    async with started(tiny()) as sandbox:
        yield sandbox


async def during_a_command(box, act):
    """Return what a long command gives, or raises, when something is done while it runs."""

    async def later():
        await box.exec(["sh", "-c", "until [ -e running ]; do sleep 0.05; done"])
        await anyio.to_thread.run_sync(act)

    async with anyio.create_task_group() as group:
        group.start_soon(later)
        try:
            return await box.exec(
                ["sh", "-c", "echo x >>running; until [ -e /tmp/end ]; do sleep 0.05; done; wc -l <running"]
            )
        except Exception as error:
            return error


async def test_a_cut_channel_neither_loses_nor_repeats(box):
    pid, rng, stop, cuts = qemu(box.name, "h0"), random.Random(1), threading.Event(), []

    def cut():
        while not stop.wait(rng.uniform(0, 0.15)):
            cuts.append(sabotage("cut", pid))

    async def append(numbers):
        for i in numbers:
            result = await box.exec(["sh", "-c", f"read line; echo $line >>lines; echo done {i}"], input=f"{i}\n")
            assert result.stdout == f"done {i}\n"

    data = rng.randbytes(8 << 20)
    cutter = threading.Thread(target=cut)
    cutter.start()
    try:
        async with anyio.create_task_group() as group:
            for start in range(4):
                group.start_soon(append, range(start, 1000, 4))
        await box.write_file("big", data)
        assert await box.read_file("big", text=False) == data
    finally:
        stop.set()
        cutter.join()
    assert sorted(map(int, (await box.read_file("lines")).split())) == list(range(1000))
    assert sum(cuts) >= 10


async def test_a_restarted_agent_fails_the_sample(box):
    error = await during_a_command(box, lambda: sabotage("restart", qemu(box.name, "h0")))
    assert isinstance(error, SessionChangedError)
    with pytest.raises(SessionChangedError):
        await box.read_file("running")
    assert rangectl("exec", box.name, "h0", "--", "cat", "running") == "x\n"


async def test_nonsense_from_the_guest_is_tampering(box):
    error = await during_a_command(box, lambda: sabotage("garble", qemu(box.name, "h0")))
    assert isinstance(error, TamperError)
    with pytest.raises(TamperError):
        await box.exec(["true"])


async def test_a_command_survives_the_engine(box):
    def restart():
        pid = engine_pid()
        os.kill(pid, signal.SIGKILL)
        eventually(lambda: engine_pid() != pid)
        rangectl("exec", box.name, "h0", "--", "touch", "/tmp/end")

    assert (await during_a_command(box, restart)).stdout == "1\n"


@pytest.mark.parametrize(
    ("end", "cause"),
    [
        (lambda name: os.kill(qemu(name, "h0"), signal.SIGKILL), "its QEMU ended"),
        (lambda name: rangectl("down", name), "removed"),
        (lambda name: rangectl("ctr", "tasks", "kill", "--signal", "9", task_of(name, "h0")), "its task was killed"),
        (lambda name: os.system(f"{RANGECTL} exec {name} h0 --user root -- poweroff -f 2>/dev/null"), "stopped"),
    ],
)
async def test_a_dead_sandbox_is_never_a_result(box, end, cause, caplog):
    error = await during_a_command(box, lambda: end(box.name))
    assert isinstance(error, SandboxUnavailableError)
    assert cause in str(error)
    for call in (box.exec(["true"]), box.read_file("running"), box.write_file("x", "")):
        with pytest.raises(SandboxUnavailableError):
            await call
    with pytest.raises(ConnectionError):
        await box.connection()
    assert [cause in message for message in caplog.messages if box.name in message] == [True], "logged, and once"
