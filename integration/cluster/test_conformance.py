"""Inspect's own conformance checks, in a range on the cluster."""

import pytest
from harness import LAB, started
from inspect_ai.util._sandbox.self_check import *  # noqa: F403

pytestmark = pytest.mark.anyio


@pytest.fixture(scope="module")
async def sandbox_env(anyio_backend):
    async with started(LAB) as sandbox:
        yield sandbox
