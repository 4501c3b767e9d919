"""Inspect's hooks and sandbox calls, passed on to `rangectl provider`."""

import os
import subprocess
from functools import partial
from typing import Any, Literal, overload

from inspect_ai.log import transcript
from inspect_ai.log._samples import sample_active
from inspect_ai.util import (
    ExecResult,
    SandboxConnection,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxUnavailableError,
)
from inspect_ai.util._sandbox.environment import HostMapping, PortMapping
from pydantic import BaseModel

from . import _run
from ._clash import warn_of_clash
from ._config import RangeConfig, RangeSpec, encode
from ._errors import InfrastructureError
from ._program import RANGECTL

_MAX_SANDBOXES = "INSPECT_RANGES_MAX_SANDBOXES"
_UNLIMITED = 2**62


class RangeSandboxEnvironment(SandboxEnvironment):
    """The foothold of one sample's range, or one of its compose services."""

    def __init__(self, run: _run.Run, name: str, service: str) -> None:
        super().__init__()
        self._run = run
        self._process = run.process
        self._call = partial(self._process.call, range=name, service=service)
        self.name = name
        """The range's name, as `rangectl` knows it."""

    @classmethod
    def config_files(cls) -> list[str]:
        return ["range.yaml", "compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml", "Dockerfile"]

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> BaseModel:
        return (RangeSpec if "hosts" in config else RangeConfig).model_validate(config)

    @classmethod
    def default_concurrency(cls) -> int | None:
        value = os.environ.get(_MAX_SANDBOXES)
        if value and not (value.isdecimal() and int(value) > 0):
            raise ValueError(f"{_MAX_SANDBOXES} is {value!r}; it must be a whole number above 0")
        return int(value) if value else None

    def default_polling_interval(self) -> float:
        return 0.2

    @classmethod
    async def task_init_environment(
        cls, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, str]:
        _run.current().expect(config, metadata)
        return {}  # Inspect passes variables on to no task_init but Docker's

    @classmethod
    async def task_init(cls, task_name: str, config: SandboxEnvironmentConfigType | None) -> None:
        warn_of_clash(cls)
        await _run.current().prepare(config)

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, Any]
    ) -> dict[str, SandboxEnvironment]:
        run, sample = _run.current(), sample_active()
        labels = {"task": task_name, "id": str(metadata.get("__sample_id__", ""))}
        if sample is not None:
            labels |= {"run": sample.run_id or "", "epoch": str(sample.epoch)}
        fields = (await run.up(encode(config), metadata, labels, sample)).fields
        if sample is not None:
            transcript().info(fields["record"], source="rangectl")
        return {name: cls(run, fields["range"], name) for name in [fields["foothold"], *fields.get("services", ())]}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        sandboxes = (environment.as_type(cls) for environment in environments.values())
        for name, run in {sandbox.name: sandbox._run for sandbox in sandboxes}.items():
            await run.down(name, interrupted)

    @classmethod
    async def task_cleanup(cls, task_name: str, config: SandboxEnvironmentConfigType | None, cleanup: bool) -> None:
        await _run.current().finish(cleanup)

    @classmethod
    async def cli_cleanup(cls, id: str | None) -> None:
        if status := subprocess.call([RANGECTL, "provider", "cleanup", *(["--", id] if id else [])]):
            raise SystemExit(status)

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        limit = min(SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE, _UNLIMITED)
        fields, stdout, stderr = await self._call(
            "exec", _raw(input), argv=cmd, cwd=cwd, env=env, user=user, timeout=timeout, limit=limit
        )
        code = fields["exit_code"]
        return ExecResult(code == 0, code, stdout.decode(errors="replace"), stderr.decode(errors="replace"))

    async def write_file(self, file: str, contents: str | bytes, *, user: str | None = None) -> None:
        await self._call("write", _raw(contents), path=os.fspath(file), user=user)

    @overload
    async def read_file(self, file: str, text: Literal[True] = True, *, user: str | None = None) -> str: ...

    @overload
    async def read_file(self, file: str, text: Literal[False], *, user: str | None = None) -> bytes: ...

    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> str | bytes:
        limit = min(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE, _UNLIMITED)
        reply = await self._call("read", path=os.fspath(file), user=user, limit=limit)
        return reply.stdout.decode() if text else reply.stdout

    async def snapshot(self, name: str) -> None:
        """Save this sample's whole range, which carries on. `RangeConfig(from_snapshot=name)` starts copies."""
        await self._call("snapshot", path=name)

    async def connection(self, *, user: str | None = None) -> SandboxConnection:
        try:
            reply = await self._call("connection", user=user)
        except (SandboxUnavailableError, InfrastructureError) as error:
            raise ConnectionError(str(error)) from error
        ports = [
            PortMapping(
                container_port=port["target"],
                protocol="tcp",
                mappings=[HostMapping(host_ip="127.0.0.1", host_port=port["published"])],
            )
            for port in reply.fields.get("ports", ())
        ]
        return SandboxConnection(type="range", command=reply.fields["command"], ports=ports or None)


def _raw(data: str | bytes | None) -> bytes:
    return data.encode() if isinstance(data, str) else data or b""
