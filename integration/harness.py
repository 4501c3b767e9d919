"""What the Python tests share."""

import contextlib
import hashlib
import io
import json
import os
import subprocess
import sys
import tarfile
import time
from pathlib import Path

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.solver import solver
from inspect_rangectl import RangeSandboxEnvironment, RangeSpec

ROOT = Path(__file__).parent.parent
LAB = str(ROOT / "examples/lab/range.yaml")
RANGECTL = str(ROOT / "bin/rangectl")
INSPECT = str(Path(sys.executable).with_name("inspect"))
TINY = "test.invalid/tiny:latest"


def rangectl(*args, **options):
    return subprocess.run([RANGECTL, *args], check=True, stdout=subprocess.PIPE, **options).stdout.decode()


def isolate_network():
    """Move this process, and all that it starts, into a network namespace with only loopback."""
    os.unshare(os.CLONE_NEWNET | os.CLONE_NEWNS)
    # The tests must not see the host's own configuration from "rangectl setup".
    script = "mount --make-rprivate /; ip link set lo up; [ ! -d /etc/rangectl ] || mount -t tmpfs tmpfs /etc/rangectl"
    subprocess.run(["sh", "-ec", script], check=True)


def archive(files):
    """A tar in which bytes are a program, text is a link's target, and None is a folder open to all."""
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w") as tar:
        for name, content in files.items():
            info = tarfile.TarInfo(name)
            info.mode = 0o755
            if isinstance(content, str):
                info.type, info.linkname, content = tarfile.SYMTYPE, content, b""
            elif content is None:
                info.type, info.mode, content = tarfile.DIRTYPE, 0o1777, b""
            info.size = len(content)
            tar.addfile(info, io.BytesIO(content))
    return out.getvalue()


def busybox():
    applets = subprocess.check_output(["/bin/busybox", "--list"], text=True).split()
    files = {f"bin/{applet}": "busybox" for applet in applets}
    return {**files, "bin/busybox": Path("/bin/busybox").read_bytes(), "tmp": None}


def image(name, files, **config):
    """An image of one layer, as "docker save" would write it."""
    layer = archive(files)
    rootfs = {"type": "layers", "diff_ids": ["sha256:" + hashlib.sha256(layer).hexdigest()]}
    whole = {"os": "linux", "architecture": "amd64", "config": config, "rootfs": rootfs}
    manifest = [{"Config": "config", "RepoTags": [name], "Layers": ["layer"]}]
    return archive(
        {"layer": layer, "config": json.dumps(whole).encode(), "manifest.json": json.dumps(manifest).encode()}
    )


def ranges():
    return {r["name"]: r for r in json.loads(rangectl("ls", "--json"))}


def qemu(name, guest="attacker"):
    return tasks()[task_of(name, guest)]


def task_of(name, guest):
    return next(g["task"] for g in ranges()[name]["guests"] if g["name"] == guest)


def tasks():
    rows = [line.split() for line in rangectl("ctr", "tasks", "ls").splitlines()[1:]]
    return {task: int(pid) for task, pid, _ in rows}


def sabotage(action, pid):
    return subprocess.run([ROOT / ".tools/saboteur", action, str(pid)], capture_output=True).returncode == 0


def eventually(holds):
    deadline = time.monotonic() + 120
    while not (result := holds()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)
    return result


def tiny(guests=1, name="tiny"):
    """A range of busybox guests, which starts in a moment. Its first host is the foothold."""
    host = {"os": {"type": "linux"}, "image": TINY, "interfaces": [{"network": "net"}]}
    return RangeSpec(
        range={"name": name, "description": "Small guests."},
        networks=[{"name": "net", "cidr": "10.0.0.0/24", "mode": "isolated"}],
        hosts=[{**host, "name": f"h{i}", "resources": {"cpus": 1, "memory_mb": 128}} for i in range(guests)],
        attacker={"entry": "assumed-breach", "host": "h0"},
    )


@contextlib.asynccontextmanager
async def started(config):
    """The default sandbox."""
    async with all_started(config) as sandboxes:
        yield next(iter(sandboxes.values()))


@contextlib.asynccontextmanager
async def all_started(config):
    """A sample's sandboxes, through the hooks in the order in which Inspect calls them."""
    provider = RangeSandboxEnvironment
    await provider.task_init("startup", config)
    try:
        environments = await provider.sample_init("test", config, {})
        yield environments
        await provider.sample_cleanup("test", config, environments, False)
    finally:
        await provider.task_cleanup("shutdown", config, True)


def as_solver(body):
    @solver
    def run_body():
        async def solve(state, generate):
            await body(state)
            return state

        return solve

    return run_body()


def evaluate(body, sandbox, samples=1, **options):
    """Run `body(state)` for each sample of a real eval, and return the log."""
    dataset = [Sample(input="x") for _ in range(samples)] if isinstance(samples, int) else samples
    return eval(Task(dataset=dataset, solver=as_solver(body), sandbox=sandbox), model="mockllm/model", **options)[0]


def succeeded(log):
    assert log.status == "success", log.error.traceback if log.error else log.status
    return log


def engine_pid():
    """The process that holds the engine's lock."""
    inode = os.stat(Path(os.environ["XDG_STATE_HOME"], "rangectl/engine.lock")).st_ino
    locks = [line.split() for line in Path("/proc/locks").read_text().splitlines()]
    return next((int(lock[4]) for lock in locks if lock[5].endswith(f":{inode}")), None)
