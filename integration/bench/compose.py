"""Times a two-service task with nginx under Docker Compose and under rangectl. bench.py runs it.

Both get the same image and the same file. It names no network, so this runs in a namespace with no way out.
"""

import statistics
import subprocess
import time
from pathlib import Path

import anyio
from common import RANGECTL, ROOT, cut_off, is_cut_off, own_engine, record
from inspect_ai.util import SandboxEnvironment
from inspect_ai.util._sandbox.docker.docker import DockerSandboxEnvironment
from inspect_rangectl import RangeSandboxEnvironment

IMAGE = ROOT / ".tools/nginx.tar"
RUNS = 9
# The first makes the templates, and in Inspect the second makes a spare.
WARM_UP = 2
PROJECT = """
services:
  default: {image: bench-nginx, x-local: true, init: true, command: tail -f /dev/null}
  web: {image: bench-nginx, x-local: true, command: nginx -g 'daemon off;'}
"""
FETCH = ["busybox", "wget", "-qO-", "http://web/"]

# Each returns the seconds until the task was ready, and until nginx had answered the other service.
Timing = tuple[float, float]


def run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True, stdin=subprocess.DEVNULL).stdout


def docker_compose(file: str) -> Timing:
    compose, start = ["docker", "compose", "-f", file, "-p", "bench"], time.perf_counter()
    run(*compose, "up", "--detach", "--wait")
    ready = time.perf_counter()
    run(*compose, "exec", "default", *FETCH)
    answered = time.perf_counter()
    run(*compose, "down")
    return ready - start, answered - start


def rangectl_up(file: str) -> Timing:
    start = time.perf_counter()
    run(RANGECTL, "up", file, "--name", "bench")
    ready = time.perf_counter()
    run(RANGECTL, "exec", "bench", "default", "--", *FETCH)
    answered = time.perf_counter()
    run(RANGECTL, "down", "bench")
    return ready - start, answered - start


async def samples(provider: type[SandboxEnvironment], file: str) -> list[Timing]:
    timings = []
    await provider.task_init("bench", file)
    try:
        for _ in range(RUNS + WARM_UP):
            await anyio.sleep(1)  # as a sample would for its model, during which a spare is made
            start = time.perf_counter()
            sandboxes = await provider.sample_init("bench", file, {})
            ready = time.perf_counter()
            if "nginx" not in (result := await sandboxes["default"].exec(FETCH)).stdout:
                raise RuntimeError(result)
            timings.append((ready - start, time.perf_counter() - start))
            await provider.sample_cleanup("bench", file, sandboxes, False)
    finally:
        await provider.task_cleanup("bench", file, True)
    return timings


def report(title: str, rows: list[list[Timing]]) -> None:
    print(f"\n{title:<46}{'ready ms':>10}{'sooner':>8}{'answered ms':>13}{'sooner':>8}")
    medians = [[statistics.median(column) * 1000 for column in zip(*row[WARM_UP:], strict=True)] for row in rows]
    record(title, medians)
    for name, (ready, answered) in zip(("Docker", "rangectl", "rangectl, with the checkpoint"), medians, strict=True):
        sooner = medians[0][0] / ready, medians[0][1] / answered
        print(f"  {name:<44}{ready:>10.0f}{sooner[0]:>7.1f}x{answered:>13.0f}{sooner[1]:>7.1f}x")


def compare(folder: Path) -> None:
    run("docker", "import", IMAGE, "bench-nginx")
    run(RANGECTL, "images", "import", IMAGE, "bench-nginx")
    plain, saved = str(folder / "compose.yaml"), str(folder / "saved-compose.yaml")
    Path(plain).write_text(PROJECT)
    Path(saved).write_text(PROJECT + "x-range: {checkpoint: true}\n")
    providers = ((DockerSandboxEnvironment, plain), (RangeSandboxEnvironment, plain), (RangeSandboxEnvironment, saved))
    report("Two services with nginx, a sample in Inspect", [anyio.run(samples, *case) for case in providers])
    commands = ((docker_compose, plain), (rangectl_up, plain), (rangectl_up, saved))
    report("The same, on the command line", [[start(file) for _ in range(RUNS + WARM_UP)] for start, file in commands])


if __name__ == "__main__":
    if is_cut_off():
        with own_engine() as work:
            compare(work)
    else:
        if not IMAGE.exists():
            draft, keyring = IMAGE.with_name("draft.tar"), "--keyring=/usr/share/keyrings/debian-archive-keyring.gpg"
            run("mmdebstrap", "--variant=essential", "--include=nginx,busybox", keyring, "bookworm", draft)
            draft.rename(IMAGE)
        cut_off(docker=True)
