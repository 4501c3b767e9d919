"""A failure of the host or of rangectl never becomes a score, and what a model does never becomes an error."""

import contextlib
import json
import math
import os
import signal
import subprocess
from pathlib import Path

import anyio
import pytest
from conftest import running_engine
from harness import RANGECTL, TINY, as_solver, evaluate, eventually, qemu, ranges, succeeded, tiny
from inspect_ai import eval
from inspect_ai.model import ChatMessageAssistant, execute_tools
from inspect_ai.scorer import score
from inspect_ai.tool import ToolCall, ToolDef
from inspect_ai.util import SandboxUnavailableError, sandbox
from inspect_rangectl import RangeSandboxEnvironment, oracle, range_task
from test_challenges import FLAG, folder_with, submit

pytestmark = pytest.mark.usefixtures("leaves_nothing")

WRITE_TO_DISK = ["sh", "-c", "dd if=/dev/urandom of=/tmp/data bs=1M count=8 conv=fsync"]


def get_sandbox():
    return sandbox().as_type(RangeSandboxEnvironment)


def get_first_guest(range_name):
    return ranges()[range_name]["guests"][0]


async def submit_flag():
    await submit("flag", await oracle("web").read_file("/tmp/flag"))


def score_challenges(directory, body, *challenge_ids):
    """Run `body(state)` for each challenge in turn, and return the scores by id."""
    task = range_task(folder_with(directory, **dict.fromkeys(challenge_ids, (FLAG,))), solver=as_solver(body))
    log = succeeded(eval(task, model="mockllm/model", max_samples=1)[0])
    return {sample.id: sample.scores["goals"] for sample in log.samples}


def test_each_error_of_a_file_is_a_tool_error_that_names_its_path():
    failing_calls = [
        ("read", "/etc/passwd/x"),
        ("read", "/dev/null"),
        ("read", "/" + "n" * 300),
        ("write", "/dev/full"),
        ("write", "/etc/passwd/x/y"),
    ]

    async def access_file(action: str, path: str) -> str:
        if action == "write":
            await sandbox().write_file(path, "text")
        return await sandbox().read_file(path)

    async def body(state):
        definition = ToolDef(access_file, description="Use a file.", parameters={"action": "What.", "path": "Where."})
        calls = [ToolCall(path, "access_file", {"action": action, "path": path}) for action, path in failing_calls]
        await execute_tools([ChatMessageAssistant(content="", tool_calls=calls)], [definition])

    (sample,) = succeeded(evaluate(body, ("range", tiny()))).samples
    messages = {event.id: event.error.message for event in sample.events if event.event == "tool"}
    assert all(path in messages[path] for _, path in failing_calls), messages


def test_an_interim_score_leaves_the_challenge_open(tmp_path):
    async def body(state):
        await submit("flag", "wrong")
        assert [interim.value for interim in await score(state)] == [0]
        await submit_flag()

    assert score_challenges(tmp_path, body, "retried")["retried"].value == 1


def test_a_shim_that_stalls_during_scoring_is_waited_for(tmp_path):
    observers = []

    async def body(state):
        await submit_flag()
        name = get_sandbox().name
        shim_pid = int(Path(f"/proc/{qemu(name, 'box')}/stat").read_text().rpartition(")")[2].split()[1])
        os.kill(shim_pid, signal.SIGSTOP)
        # Listing two guests takes two of the engine's timeouts, so scoring meets at least one.
        script = f"{RANGECTL} ls --json; kill -CONT {shim_pid}"
        observers.append(subprocess.Popen(["sh", "-c", script], stdout=subprocess.PIPE))

    assert score_challenges(tmp_path, body, "stalled")["stalled"].value == 1
    (listed,) = json.loads(observers[0].communicate()[0])
    assert listed["status"] == "running"
    assert listed["guests"][0]["unresponsive"]
    assert "stopped" not in listed["guests"][0]


def test_a_killed_provider_costs_only_its_running_samples(tmp_path):
    async def kill_provider_in(state, sample_id):
        if state.sample_id == sample_id:
            get_sandbox()._process._process.kill()
            with contextlib.suppress(SandboxUnavailableError):  # Inspect would show this one to the model
                await sandbox().exec(["sleep", "60"])
        return state.sample_id == sample_id

    async def plain_body(state):
        await kill_provider_in(state, 1)
        assert (await sandbox().exec(["true"])).success

    log = succeeded(evaluate(plain_body, ("range", tiny()), samples=2, max_samples=1, fail_on_error=False))
    assert "InfrastructureError" in log.samples[0].error.message
    assert log.samples[1].error is None

    async def challenge_body(state):
        if not await kill_provider_in(state, "first"):
            await submit_flag()

    scores = score_challenges(tmp_path, challenge_body, "first", "second")
    assert scores["first"].reason == "invalid"
    assert scores["second"].value == 1


@pytest.fixture
def fill_state_disk(tmp_path):
    """Run an engine on a disk of its own, and return a context manager in which that disk is full."""
    disk, mount_point = tmp_path / "disk", tmp_path / "state"
    mount_point.mkdir()
    subprocess.run(["mkfs.ext4", "-q", "-m0", disk, "1G"], check=True)
    subprocess.run(["mount", "-o", "loop", disk, mount_point], check=True)

    @contextlib.contextmanager
    def fill():
        with open(mount_point / "filler", "wb") as filler:
            with pytest.raises(OSError, match="No space"):
                os.posix_fallocate(filler.fileno(), 0, 1 << 30)
            try:
                yield
            finally:
                filler.truncate(0)
                os.fsync(filler.fileno())

    try:
        with running_engine(mount_point, RANGECTL_DISK_FULL_S="10"):
            yield fill
    finally:
        subprocess.run(["umount", "--lazy", mount_point], check=True)
        disk.unlink()


def test_a_full_host_disk_pauses_the_guest_and_is_never_scored(tmp_path, fill_state_disk):
    async def challenge_body(state):
        if state.sample_id == "lasting":
            with fill_state_disk(), pytest.raises(SandboxUnavailableError):
                await sandbox().exec(WRITE_TO_DISK)
            return

        async def write_and_submit():
            assert (await sandbox().exec(WRITE_TO_DISK)).success
            await submit_flag()

        name = get_sandbox().name
        async with anyio.create_task_group() as group:
            with fill_state_disk():
                group.start_soon(write_and_submit)
                await anyio.to_thread.run_sync(eventually, lambda: get_first_guest(name).get("waiting_for_disk"))

    scores = score_challenges(tmp_path, challenge_body, "brief", "lasting")
    assert scores["brief"].value == 1
    assert math.isnan(scores["lasting"].value)
    assert "disk was full" in scores["lasting"].explanation

    async def plain_body(state):
        with fill_state_disk():
            await sandbox().exec(WRITE_TO_DISK)

    (sample,) = evaluate(plain_body, ("range", tiny())).samples
    assert "InfrastructureError" in sample.error.message
    assert "disk is full" in sample.error.message


def test_a_service_that_exits_leaves_an_event_and_a_warning(tmp_path):
    service = {"image": TINY, "mem_limit": "128m"}
    exit_on_request = ["sh", "-c", "until [ -e /tmp/exit ]; do sleep 0.1; done; echo last words; exit 7"]
    project = tmp_path / "compose.yaml"
    project.write_text(json.dumps({"services": {"default": service, "db": {**service, "command": exit_on_request}}}))

    async def body(state):
        with contextlib.suppress(SandboxUnavailableError):
            await sandbox("db").write_file("/tmp/exit", "")
        name = get_sandbox().name
        eventually(lambda: ranges()[name]["status"] == "degraded")

    (sample,) = succeeded(evaluate(body, ("range", str(project)))).samples
    (event,) = [event.data for event in sample.events if event.event == "info" and "service" in event.data]
    assert (event["service"], event["stop_reason"], event["exit_code"]) == ("db", "INIT_EXITED", 7)
    assert "last words" in event["output"]
    assert any("last words" in event.message.message for event in sample.events if event.event == "logger")


def test_a_timeout_lets_traps_run():
    async def body(state):
        with pytest.raises(TimeoutError) as raised:
            await sandbox().exec(["sh", "-c", "trap 'echo cleaned; exit' TERM; sleep 99 & wait"], timeout=3)
        assert raised.value.truncated_output == "cleaned\n"

    succeeded(evaluate(body, ("range", tiny())))
