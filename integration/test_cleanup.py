"""Every way in which an eval ends, and the queue for room."""

import json
import os
import pty
import signal
import subprocess
from pathlib import Path

import anyio
import pytest
from harness import INSPECT, engine_pid, evaluate, eventually, rangectl, ranges, succeeded, tiny
from inspect_ai.dataset import Sample
from inspect_ai.util import SandboxEnvironmentSpec, SandboxUnavailableError, sandbox
from inspect_ai.util._sandbox.lifecycle import sandbox_lifecycle_scope
from inspect_rangectl import RangeConfig, RangeSandboxEnvironment

TINY_SANDBOX = SandboxEnvironmentSpec("range", tiny())

WAITING_TASK = """
from pathlib import Path
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.solver import solver
from inspect_ai.util import sandbox

@solver
def wait():
    async def solve(state, generate):
        Path(__file__).with_name(f"started-{state.sample_id}").touch()
        assert (await sandbox().exec(["sh", "-c", "until [ -e end ]; do sleep 0.2; done"])).success
        return state
    return solve

@task
def waiting():
    return Task(dataset=[Sample(input="x"), Sample(input="y")], solver=wait(), sandbox="range")
"""


@pytest.fixture
def definition(tmp_path):
    path = tmp_path / "range.yaml"
    path.write_text(json.dumps(tiny()._given()))
    return path


@pytest.fixture
def bystander(definition):
    """A range from `rangectl up` that is named like the provider's, and must survive everything."""
    name = rangectl("up", definition, "--name", "inspect-waiting-1-abcdefgh").strip()
    yield name
    assert list(ranges()) == [name]
    rangectl("down", name)


@pytest.fixture
def start_eval(tmp_path, definition):
    """Starts an eval in a process of its own, and returns it with its two ranges once both samples are running."""
    processes = []

    def start(*args):
        folder = tmp_path / str(len(processes))
        folder.mkdir()
        (folder / "task.py").write_text(WAITING_TASK)
        (folder / "range.yaml").write_text(definition.read_text())
        before = set(ranges())
        processes.append(
            subprocess.Popen(
                [INSPECT, "eval", "task.py", "--model", "mockllm/model", *args], cwd=folder, process_group=0
            )
        )
        eventually(lambda: len(list(folder.glob("started-*"))) == 2)
        return processes[-1], set(ranges()) - before

    yield start
    for process in processes:
        process.kill()
        process.wait()


def cleanup(*args, stdin=subprocess.DEVNULL, **variables):
    command = [INSPECT, "sandbox", "cleanup", "range", *args]
    return subprocess.run(command, stdin=stdin, env=os.environ | variables, capture_output=True, text=True)


async def nothing(state):
    pass


def test_ctrl_c_and_kill_touch_only_their_own(bystander, start_eval):
    (interrupted, _), (killed, orphans), (survivor, kept) = start_eval(), start_eval(), start_eval()
    os.killpg(interrupted.pid, signal.SIGINT)  # as a terminal does
    interrupted.wait()
    assert set(ranges()) == {bystander, *orphans, *kept}

    killed.kill()
    eventually(lambda: set(ranges()) == {bystander, *kept})

    for name in kept:
        rangectl("exec", name, "h0", "--", "touch", "end")
    assert survivor.wait() == 0


def test_cleanup_spares_a_running_eval_unless_told(bystander, start_eval):
    _, live = start_eval("--no-fail-on-error")
    assert "Leaving 2" in cleanup().stdout
    assert set(ranges()) == {bystander, *live}
    for foreign in (bystander, "absent"):
        refused = cleanup(foreign)
        assert (refused.returncode, foreign in refused.stderr) == (1, True)
    assert cleanup(live.pop()).returncode == 0
    assert set(ranges()) == {bystander, *live}
    assert cleanup(INSPECT_RANGES_CLEANUP_RUNNING="1").returncode == 0


def test_no_sandbox_cleanup(bystander, capsys):
    async def body(state):
        await sandbox().write_file("evidence", str(state.sample_id))

    succeeded(evaluate(body, TINY_SANDBOX, 3, sandbox_cleanup=False))
    lines = [line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines()]
    enter, remove = ([rest for word, rest in lines if word == kind] for kind in ("enter:", "remove:"))
    # By the time that this has expired, the eval's lease has lapsed.
    lapsing = rangectl("up", "/dev/stdin", "--ttl", "7s", input=json.dumps(tiny()._given()).encode()).strip()
    eventually(lambda: lapsing not in ranges())
    assert sorted(subprocess.check_output(line, shell=True, input=b"cat evidence") for line in enter) == [
        b"1",
        b"2",
        b"3",
    ]
    subprocess.run(remove[0], shell=True, check=True)

    for answer, left in ((b"n\n", 3), (b"y\n", 1)):
        keyboard, terminal = pty.openpty()
        os.write(keyboard, answer)
        assert "Remove these?" in cleanup(stdin=terminal).stderr
        assert len(ranges()) == left


def test_failed_samples_and_failed_setups_are_removed(bystander):
    async def body(state):
        raise RuntimeError("the solver fails")

    samples = [Sample(input="x"), Sample(input="y", setup="#!/bin/sh\nexit 1")]
    log = evaluate(body, TINY_SANDBOX, samples, fail_on_error=False)
    assert ["solver fails" in sample.error.message for sample in log.samples] == [True, False]


def test_delete_after_removes_a_range_in_use(bystander):
    async def body(state):
        with pytest.raises(SandboxUnavailableError, match="removed"):
            await sandbox().exec(["sleep", "100"])

    succeeded(evaluate(body, SandboxEnvironmentSpec("range", RangeConfig(source=tiny(), delete_after=12))))


@pytest.mark.anyio
async def test_two_evals_in_one_process(bystander):
    provider, config = RangeSandboxEnvironment, tiny()
    both, first_over = anyio.Event(), anyio.Event()
    boxes = []

    async def one_eval(first):
        with sandbox_lifecycle_scope():  # what Inspect opens for each eval
            await provider.task_init("startup", config)
            boxes.append(box := (await provider.sample_init("task", config, {}))["h0"])
            if len(boxes) == 2:
                both.set()
            await (both if first else first_over).wait()
            if not first:
                assert set(ranges()) == {bystander, box.name}
                assert (await box.exec(["true"])).success
            await provider.task_cleanup("shutdown", config, True)
            first_over.set()

    async with anyio.create_task_group() as group:
        group.start_soon(one_eval, True)
        group.start_soon(one_eval, False)


def test_a_failed_teardown_is_a_warning_and_is_tried_again(bystander, caplog):
    records = Path(os.environ["XDG_STATE_HOME"], "rangectl/ranges")
    pinned = []

    async def body(state):
        name = sandbox().as_type(RangeSandboxEnvironment).name
        pinned.append(next(path for path in records.iterdir() if json.loads(path.read_text())["name"] == name))
        subprocess.run(["mount", "--bind", pinned[0], pinned[0]], check=True)  # so that it cannot be removed

    try:
        succeeded(evaluate(body, TINY_SANDBOX))
        assert sorted(r["status"] for r in ranges().values()) == ["removing", "running"]
    finally:
        subprocess.run(["umount", *pinned], check=True)
    eventually(lambda: len(ranges()) == 1)


@pytest.mark.usefixtures("room_for_five")
def test_a_hundred_samples_queue_for_five_places():
    active, most = set(), []

    async def body(state):
        active.add(state.sample_id)
        most.append(len(active))
        assert await sandbox().read_file("id") == f"sample {state.sample_id}"
        active.remove(state.sample_id)

    samples = [Sample(id=i, input="x", files={"id": f"sample {i}"}) for i in range(1, 101)]
    succeeded(evaluate(body, TINY_SANDBOX, samples, max_samples=100))
    assert len(most) == 100
    assert max(most) <= 5
    assert not ranges()


@pytest.mark.anyio
@pytest.mark.usefixtures("room_for_five")
async def test_samples_are_admitted_in_order_of_arrival():
    provider, config = RangeSandboxEnvironment, tiny()
    await provider.task_init("startup", config)
    send, admitted = anyio.create_memory_object_stream(100)

    async def arrive(i):
        await send.send((i, await provider.sample_init("task", config, {"__sample_id__": i})))

    async with anyio.create_task_group() as group:
        for i in range(15):
            group.start_soon(arrive, i)
            await anyio.to_thread.run_sync(eventually, lambda i=i: len(ranges()) == i + 1)
        holding = [(await admitted.receive())[1] for _ in range(5)]
        for expected in range(5, 15):
            assert [r["status"] for r in ranges().values()].count("running") == 5
            await provider.sample_cleanup("task", config, holding.pop(0), False)
            i, environments = await admitted.receive()
            assert i == expected
            holding.append(environments)
    await provider.task_cleanup("shutdown", config, True)
    assert not ranges()


@pytest.mark.anyio
@pytest.mark.usefixtures("room_for_five")
async def test_a_start_that_fails_in_passing_is_tried_again_under_a_new_name():
    provider, config, names = RangeSandboxEnvironment, tiny(), []
    await provider.task_init("startup", config)
    holder = rangectl("up", "/dev/stdin", input=json.dumps(tiny(5)._given()).encode()).strip()

    def interfere():
        names.append(eventually(lambda: set(ranges()) - {holder}).pop())
        os.kill(engine := engine_pid(), signal.SIGKILL)
        eventually(lambda: engine_pid() != engine)
        names.append(eventually(lambda: set(ranges()) - {holder, names[0]}).pop())
        rangectl("down", holder)

    async with anyio.create_task_group() as group:
        group.start_soon(anyio.to_thread.run_sync, interfere)
        box = (await provider.sample_init("task", config, {}))["h0"]
    assert list(ranges()) == [box.name] == names[1:]
    await provider.task_cleanup("shutdown", config, True)


@pytest.mark.usefixtures("room_for_five")
def test_kept_ranges_and_failed_setups_do_not_block_the_queue_for_ever():
    broken = [Sample(input="x", setup="#!/bin/sh\nexit 1") for _ in range(7)]
    log = evaluate(nothing, TINY_SANDBOX, broken, fail_on_error=False)
    assert all("setup script" in sample.error.message for sample in log.samples)

    log = evaluate(nothing, TINY_SANDBOX, 7, sandbox_cleanup=False, fail_on_error=False)
    errors = [sample.error.message for sample in log.samples if sample.error]
    assert ["kept by --no-sandbox-cleanup" in error for error in errors] == [True, True]
    assert len(ranges()) == 5
