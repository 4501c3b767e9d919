"""Evals on the cluster, and each way in which one loses its Pod or a Pod its eval."""

import json
import os
import signal
import subprocess
from pathlib import Path

import anyio
import pytest
from harness import INSPECT, evaluate, eventually, rangectl, ranges, started, succeeded, tiny
from inspect_ai.util import SandboxEnvironmentSpec, SandboxUnavailableError, sandbox
from node import kubectl, pid, pods
from test_cleanup import WAITING_TASK
from test_faults import during_a_command

pytestmark = pytest.mark.usefixtures("leaves_nothing")

# Two of these fill the node.
HALF = tiny(max(len(os.sched_getaffinity(0)) // 2, 1))


def test_twenty_samples_queue_and_each_is_fresh():
    seen, reasons = set(), set()

    async def body(state):
        result = await sandbox().exec(["sh", "-ec", "test ! -e used; touch used; cat /proc/sys/kernel/random/uuid"])
        assert result.success
        seen.add(result.stdout)
        if len(seen) == 1:
            reasons.update(r.get("reason") for r in ranges().values())
            command = (await sandbox().connection()).command
            assert subprocess.check_output(command, shell=True, input=b"ls", env={}).strip() == b"used"

    succeeded(evaluate(body, SandboxEnvironmentSpec("range", HALF), samples=20, max_samples=20))
    assert len(seen) == 20
    assert any("Insufficient cpu" in reason for reason in reasons if reason)


def evict(pod):
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
    kubectl("create", "--raw", f"/api/v1/namespaces/ranges/pods/{pod}/eviction", "-f", "-", input=json.dumps(eviction))


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("end", "cause"),
    [
        (lambda pod: kubectl("delete", "pod", pod), "its Pod was deleted"),
        (evict, "its Pod was evicted (EvictionByEvictionAPI)"),
        (lambda pod: kubectl("exec", pod, "--", "sh", "-c", "kill 1"), "its Pod's engine ended"),
    ],
)
async def test_a_lost_pod_is_never_a_result_or_a_new_range(end, cause):
    async with started(tiny()) as box:
        error = await during_a_command(box, lambda: end(ranges()[box.name]["pod"]))
        assert isinstance(error, SandboxUnavailableError)
        assert cause in str(error)
        with pytest.raises(SandboxUnavailableError, match="its Pod"):
            await box.exec(["true"])


@pytest.mark.anyio
async def test_a_command_runs_once_through_a_broken_tunnel():
    def cut():
        script = 'for p in /proc/[0-9]*; do ! grep -qx "tunne[l]" -z $p/cmdline || { kill -9 ${p#*c/}; echo; }; done'
        assert kubectl("exec", ranges()[box.name]["pod"], "--", "sh", "-c", script)
        rangectl("exec", box.name, "h0", "--", "touch", "/tmp/end")

    async with started(tiny()) as box:
        assert (await during_a_command(box, cut)).stdout == "1\n"


@pytest.mark.anyio
async def test_a_lost_node_is_named():
    async with started(tiny()) as box:
        try:
            error = await during_a_command(box, lambda: os.kill(pid("kubelet"), signal.SIGSTOP))
            assert isinstance(error, SandboxUnavailableError)
            assert "its node node has stopped answering" in str(error)
            assert ranges()[box.name]["status"] == "degraded"
        finally:
            os.kill(pid("kubelet"), signal.SIGCONT)
            await anyio.to_thread.run_sync(kubectl, "wait", "--for=condition=Ready", "--timeout=2m", "pods", "--all")


@pytest.fixture
def start_eval(tmp_path):
    """Starts an eval in a process of its own, and returns that once its one sample is running."""
    (tmp_path / "task.py").write_text(WAITING_TASK)
    (tmp_path / "range.yaml").write_text(json.dumps(tiny()._given()))
    processes = []

    def start(*args):
        command = [INSPECT, "eval", "task.py", "--model", "mockllm/model", "--limit", "1", *args]
        processes.append(subprocess.Popen(command, cwd=tmp_path))
        eventually((tmp_path / "started-1").exists)
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()


def descendants(parent):
    children = [int(c) for file in Path(f"/proc/{parent}/task").glob("*/children") for c in file.read_text().split()]
    return children + [further for child in children for further in descendants(child)]


def test_a_killed_client_loses_its_pods(start_eval):
    start_eval().kill()
    eventually(lambda: not pods())


def test_so_does_one_whose_machine_has_died(start_eval):
    client = start_eval()
    everything = [client.pid, *descendants(client.pid)]
    for number in (signal.SIGSTOP, signal.SIGKILL):  # so that none sees another end
        for process in everything:
            os.kill(process, number)
    assert pods()
    eventually(lambda: not pods())


def test_kept_ranges_outlast_their_eval_until_cleanup(start_eval):
    def cleanup():
        return subprocess.check_output([INSPECT, "sandbox", "cleanup", "range"], stdin=subprocess.DEVNULL, text=True)

    client = start_eval("--no-sandbox-cleanup")
    assert "Leaving 1" in cleanup()
    (name,) = ranges()
    rangectl("exec", name, "h0", "--", "touch", "end")
    assert client.wait() == 0
    eventually(lambda: not kubectl("get", "jobs", "--output=name"))
    assert rangectl("exec", name, "h0", "--", "ls") == "end\n"
    assert f"Removed {name}" in cleanup()
