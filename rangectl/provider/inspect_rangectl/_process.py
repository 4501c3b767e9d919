"""One `rangectl provider` process. Its side of the wire is described in wire.go."""

import io
import json
import logging
import socket
import struct
import subprocess
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import anyio
from inspect_ai.util import SandboxUnavailableError

from ._errors import InfrastructureError, exception
from ._program import RANGECTL

logger = logging.getLogger(__name__)

_LENGTHS = struct.Struct(">QQQ")


class Reply(NamedTuple):
    fields: dict[str, Any]
    stdout: bytes
    stderr: bytes


class Process:
    """Each call has a socket to itself, so nothing here belongs to a task or an event loop."""

    def __init__(self) -> None:
        self.challenge_ranges: set[str] = set()
        self._idle: list[socket.socket] = []
        self._control, theirs = socket.socketpair()
        with theirs:
            # In a session of its own, so that it is still there to clean up after Ctrl-C.
            self._process = subprocess.Popen([RANGECTL, "provider"], stdin=theirs.fileno(), start_new_session=True)

    def has_exited(self) -> bool:
        return self._process.poll() is not None

    def close(self) -> None:
        """End the process, and with it the lease on its ranges."""
        while self._idle:
            self._idle.pop().close()
        self._control.close()
        self._process.wait()

    async def call(
        self, call: str, data: bytes = b"", progress: Callable[[str], None] = logger.info, **fields: Any
    ) -> Reply:
        try:
            reply = await self._exchange(json.dumps({"call": call, **fields}).encode(), data, progress)
        except (OSError, EOFError) as error:
            # Its sockets close a moment before it can be seen to have exited.
            with suppress(subprocess.TimeoutExpired):
                await anyio.to_thread.run_sync(self._process.wait, 1)
            message = f"the connection to the sandbox's provider process was lost: {error!r}"
            # A challenge's scorer marks its sample invalid. Any other sample must error, or it would be scored.
            if fields.get("range") in self.challenge_ranges:
                raise SandboxUnavailableError(message) from error
            raise InfrastructureError(message) from error
        for warning in reply.fields.get("warnings", ()):
            logger.warning(warning)
        if fault := reply.fields.get("fault"):
            if "log" in fault:
                logger.warning(fault["log"])
            raise exception(fault, (reply.stdout + reply.stderr).decode(errors="replace"))
        return reply

    async def _exchange(self, request: bytes, data: bytes, progress: Callable[[str], None]) -> Reply:
        await anyio.lowlevel.checkpoint_if_cancelled()
        line = self._idle.pop() if self._idle else self._open()
        try:
            await _send(line, _LENGTHS.pack(len(request), len(data), 0) + request)
            await _send(line, data)
            while "progress" in (reply := await _receive_reply(line)).fields:
                progress(reply.fields["progress"])
        except BaseException:
            line.close()  # which cancels the call
            raise
        self._idle.append(line)
        return reply

    def _open(self) -> socket.socket:
        ours, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(self._control, [b"\0"], [theirs.fileno()])
        ours.setblocking(False)
        return ours


async def _send(line: socket.socket, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[line.send(rest) :]
        except BlockingIOError:
            await anyio.wait_writable(line)


async def _receive_reply(line: socket.socket) -> Reply:
    await anyio.wait_readable(line)
    fields, stdout, stderr = _LENGTHS.unpack(await _receive(line, _LENGTHS.size))
    return Reply(json.loads(await _receive(line, fields)), await _receive(line, stdout), await _receive(line, stderr))


async def _receive(line: socket.socket, size: int) -> bytes:
    # Unlike a bytearray, this becomes bytes without being copied.
    data, received = io.BytesIO(bytes(size)), 0
    with data.getbuffer() as view:
        while received < size:
            try:
                if (count := line.recv_into(view[received:])) == 0:
                    raise EOFError
                received += count
            except BlockingIOError:
                await anyio.wait_readable(line)
    return data.getvalue()
