"""What the provider holds for one eval."""

import json
import logging
import os
import sys
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import quote

import anyio
from inspect_ai._util.file import file, filesystem
from inspect_ai.log import transcript
from inspect_ai.log._samples import ActiveSample
from inspect_ai.util._sandbox.environment import sandbox_prebuilt
from inspect_ai.util._sandbox.lifecycle import sandbox_lifecycle_state

from ._config import encode
from ._errors import InfrastructureError
from ._process import Process, Reply

logger = logging.getLogger(__name__)


class Run:
    """One eval's provider process, and the ranges that its samples hold."""

    def __init__(self) -> None:
        self._process: Process | None = None
        self._tasks = 0
        self._samples: dict[str, ActiveSample] = {}
        self._interrupted: list[str] = []
        self._recordings: dict[str, dict[str, str]] = {}
        self._variables: dict[str, list[str]] = {}
        self._directories: dict[str, str] = {}
        self._expected: dict[Hashable, list[dict[str, Any]]] = {}

    @property
    def process(self) -> Process:
        if self._process is not None and self._process.has_exited():
            logger.warning("the sandbox's provider process has exited; starting another for the remaining samples")
            self._process.close()
            self._process = None
            self._variables = {}  # asking again tells the new process each configuration's directory
        if self._process is None:
            self._process = Process()
        return self._process

    def expect(self, config: Hashable, metadata: dict[str, Any]) -> None:
        """Note a sample that is to come, so that its task can be prepared for it."""
        self._expected.setdefault(config, []).append(metadata)

    async def _variables_of(
        self, config: dict[str, Any], metadata: dict[str, Any], directory: str = ""
    ) -> dict[str, str]:
        """The part of a sample's metadata that its compose file refers to."""
        key, process = json.dumps(config), self.process
        if key not in self._variables:
            reply = await process.call("variables", config=config, dir=self._directories.setdefault(key, directory))
            self._variables[key] = reply.fields.get("variables", [])
        if not self._variables[key]:
            return {}
        named = {f"SAMPLE_METADATA_{name.replace(' ', '_').upper()}": value for name, value in metadata.items()}
        return {name: str(named[name]) for name in self._variables[key] if name in named}

    async def prepare(self, given: Hashable) -> None:
        config, directory = encode(given), os.getcwd()
        self._tasks += 1
        try:
            sample_metadata = self._expected.pop(given, [{}])
            envs = [await self._variables_of(config, metadata, directory) for metadata in sample_metadata]
            distinct = list({json.dumps(env): env for env in envs}.values())
            await self.process.call(
                "prepare", config=config, envs=distinct, dir=directory, prebuilt=sandbox_prebuilt(), progress=_show
            )
        except BaseException:
            await self.finish(cleanup=True, started=False)  # Inspect will not ask for it
            raise

    async def up(
        self, config: dict[str, Any], metadata: dict[str, Any], labels: dict[str, str], sample: ActiveSample | None
    ) -> Reply:
        outcome: Reply | Exception
        async with anyio.create_task_group() as group:
            group.start_soon(self._make_room)
            try:
                outcome = await self._start_range(config, metadata, labels)
            except Exception as error:  # a task group would wrap it
                outcome = error
            group.cancel_scope.cancel()
        if isinstance(outcome, Exception):
            raise outcome
        if sample is not None:
            name = outcome.fields["range"]
            self._samples[name] = sample
            self._recordings[name] = {
                network: f"{os.path.splitext(sample.log_location)[0]}-pcap/"
                f"{quote(labels['id'], safe='')[:100]}-epoch{sample.epoch}-{network}-{name[-8:]}.pcap"
                for network in outcome.fields.get("recorded", ())
            }
        return outcome

    async def _start_range(self, config: dict[str, Any], metadata: dict[str, Any], labels: dict[str, str]) -> Reply:
        async def attempt() -> Reply:
            env = await self._variables_of(config, metadata)
            return await self.process.call("up", config=config, env=env, prebuilt=sandbox_prebuilt(), sample=labels)

        try:
            return await attempt()
        except InfrastructureError:  # the provider process has exited, and the sample has not begun
            return await attempt()

    async def _make_room(self) -> None:
        """While a sample waits, deal with the ranges of those that have ended.

        With --no-sandbox-cleanup Inspect calls no hook when a sample ends, so there is no event to wait for.
        """
        while True:
            await anyio.sleep(0.5)
            with anyio.CancelScope(shield=True), suppress(InfrastructureError):
                kept = [name for name, sample in self._samples.items() if sample.completed is not None]
                interrupted, self._interrupted = self._interrupted, []
                for name in kept:
                    del self._samples[name]
                if kept:
                    await self.process.call("keep", ranges=kept)
                for name in interrupted:
                    await self.down(name, interrupted=False, is_current_sample=False)

    async def down(self, name: str, interrupted: bool, is_current_sample: bool = True) -> None:
        self._samples.pop(name, None)
        if interrupted:
            self._interrupted.append(name)
            return
        await _save(self.process, name, self._recordings.pop(name, {}))
        with _warn_on_failure(f"the range {name} is not yet removed"):
            reply = await self.process.call("down", ranges=[name])
            for event in reply.fields.get("events", ()) if is_current_sample else ():
                transcript().info(event, source="rangectl")

    async def finish(self, cleanup: bool, started: bool = True) -> None:
        """Undo one `prepare`. The last to be undone ends the run."""
        self._tasks = max(self._tasks - 1, 0)
        if self._tasks > 0 or self._process is None:
            return
        process, self._process, self._variables, self._directories = self._process, None, {}, {}
        recordings, self._recordings, self._samples, self._interrupted = self._recordings, {}, {}, []
        try:
            for name, paths in recordings.items():
                await _save(process, name, paths)
            with _warn_on_failure("the eval's remaining ranges are left to expire with its lease"):
                if started and (text := (await process.call("finish", cleanup=cleanup)).fields.get("text")):
                    print(text, end="")
        finally:
            process.close()


_outside_an_eval = Run()


def current() -> Run:
    state = sandbox_lifecycle_state()
    return _outside_an_eval if state is None else state.get(Run)


async def _save(process: Process, name: str, paths: dict[str, str]) -> None:
    """Put a range's recordings beside the eval log, which may be in a bucket."""
    for network, path in paths.items():
        with _warn_on_failure(f"the capture {path} could not be saved"):
            if pcap := (await process.call("recording", range=name, path=network)).stdout:
                await anyio.to_thread.run_sync(_write, path, pcap)


@contextmanager
def _warn_on_failure(consequence: str) -> Iterator[None]:
    """Log a failure of the teardown, which must not cost a sample its score."""
    try:
        yield
    except (RuntimeError, OSError) as error:
        logger.warning(f"{consequence}: {error}")


def _write(path: str, content: bytes) -> None:
    filesystem(path).mkdir(os.path.dirname(path), exist_ok=True)
    with file(path, "wb") as out:
        out.write(content)


def _show(step: str) -> None:
    print(step, file=sys.stderr, flush=True)
