import contextlib
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from harness import RANGECTL, TINY, busybox, engine_pid, eventually, image, isolate_network, rangectl, ranges

# A shell's background job ignores Ctrl-C, and so would the evals that these tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


def stop_engine():
    os.kill(engine_pid(), signal.SIGTERM)
    eventually(lambda: engine_pid() is None)


@contextlib.contextmanager
def running_engine(folder, first=None, **variables):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {"XDG_STATE_HOME": str(folder), **variables}.items():
            patch.setenv(name, value)
        try:
            if first:
                first()
            rangectl("images", "import", "-", TINY, input=image(TINY, busybox(), Cmd=["sleep", "1000000"]))
            yield
        finally:
            rangectl("down", "--all")
            stop_engine()
    shutil.rmtree(folder / "rangectl")


@pytest.fixture(scope="session", autouse=True)
def engine(request, tmp_path_factory):
    """An engine of the tests' own. Its cache shares downloads with the user's, and nothing that was booted."""
    folder = tmp_path_factory.mktemp("engine")
    base = Path(os.environ.get("INSPECT_RANGES_IMAGE_CACHE") or Path.home() / ".cache/rangectl").absolute()
    cache = folder / "cache"
    cache.mkdir()
    for kind in ("catalog", "kernel"):
        (base / kind).mkdir(parents=True, exist_ok=True)
        (cache / kind).symlink_to(base / kind)

    def download():
        subprocess.run([RANGECTL, "doctor"], check=True, stdout=sys.stderr)
        for name in {name for test in request.session.items for m in test.iter_markers("catalog") for name in m.args}:
            rangectl("images", "build", name)
        stop_engine()
        isolate_network()

    with running_engine(
        folder,
        download,
        INSPECT_RANGES_IMAGE_CACHE=str(cache),
        INSPECT_RANGES_HOST="local",
        INSPECT_LOG_DIR=str(folder / "logs"),
        INSPECT_DISPLAY="none",
        RANGECTL_CPU_OVERCOMMIT="100",
        RANGECTL_MEMORY_OVERCOMMIT="10",
        RANGECTL_IDLE_S="900",
    ):
        yield
    shutil.rmtree(cache)


@pytest.fixture
def room_for_five(tmp_path):
    """Another engine, which admits five CPUs."""
    with running_engine(tmp_path, RANGECTL_CPU_OVERCOMMIT=str(5.01 / len(os.sched_getaffinity(0)))):
        yield


@pytest.fixture
def leaves_nothing():
    before = set(ranges())
    yield
    assert set(ranges()) == before


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"
