"""Inspect's own conformance checks: as `agent` in a range, and in services with glibc and with busybox alone."""

import json

import anyio
import pytest
from harness import LAB, all_started, busybox, image, rangectl, started
from inspect_ai.util._sandbox import self_check
from inspect_ai.util._sandbox.self_check import *  # noqa: F403

pytestmark = [pytest.mark.anyio, pytest.mark.catalog("debian-12")]

# Debian's BusyBox is built without this.
ADDUSER = b'#!/bin/sh\n[ "$1" = -D ] && echo "$2:x:$(($(wc -l </etc/passwd) + 999)):0::/:" >>/etc/passwd || busybox\n'
# Root is refused nothing, under Docker either.
NOT_FOR_ROOT = ("test_read_file_not_allowed", "without_permissions")


@pytest.fixture(scope="module")
async def sandbox_env(anyio_backend):
    async with started(LAB) as sandbox:
        assert (await sandbox.exec(["whoami"])).stdout == "agent\n"
        yield sandbox


@pytest.fixture(scope="module")
async def services(anyio_backend, tmp_path_factory):
    files = {
        "bin/adduser": ADDUSER,
        "usr/bin/env": "/bin/busybox",
        "etc/passwd": b"root:x:0:0::/:\nnobody:x:99:99::/:\n",
    }
    rangectl("images", "import", "-", "alone", input=image("alone", busybox() | files))
    common = {"command": "tail -f /dev/null", "init": True, "working_dir": "/tmp", "x-default": True}
    each = {f"{i}-{u}": common | {"image": i, "user": u} for i in ("debian-12", "alone") for u in ("root", "nobody")}
    path = tmp_path_factory.mktemp("self-check") / "compose.yaml"
    path.write_text(json.dumps({"services": each}))
    async with all_started(str(path)) as sandboxes:
        assert len(sandboxes) == 4
        for name, sandbox in sandboxes.items():
            assert name.endswith((await sandbox.exec(["whoami"])).stdout.strip())
            await sandbox.exec(["chmod", "644", "/etc/passwd"], user="root")
        yield sandboxes


@pytest.mark.parametrize("check", [name for name in vars(self_check) if name.startswith("test_")])
async def test_in_services(services, check):
    """All at once, since most of the time goes in waiting for timeouts."""

    async def run(name, sandbox):
        try:
            await getattr(self_check, check)(sandbox)
        except AssertionError:
            failed.add(name)

    failed = set()
    async with anyio.create_task_group() as group:
        for name, sandbox in services.items():
            group.start_soon(run, name, sandbox)
    assert failed == {name for name in services if name.endswith("root") and check.endswith(NOT_FOR_ROOT)}
