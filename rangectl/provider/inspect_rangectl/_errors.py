"""The exception for each kind of fault that `rangectl provider` reports."""

import errno
import os
from typing import Any

from inspect_ai._util.error import PrerequisiteError
from inspect_ai.tool import ToolError
from inspect_ai.util import (
    OutputLimitExceededError,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
)


class SessionChangedError(RuntimeError):
    """The guest's agent restarted, so nobody knows what became of its commands."""


class ResultLostError(RuntimeError):
    """An operation ran but its result is gone (ESTALE). It was not run again."""


class TamperError(RuntimeError):
    """The guest gave a reply that no honest agent could."""


class InfrastructureError(RuntimeError):
    """The host or rangectl failed. Inspect does not show this to the model, so the sample errors and is not scored."""


class GuestFileError(OSError, ToolError):
    """An error of a guest's file for which Inspect has no tool error of its own."""

    @property
    def message(self) -> str:  # type: ignore[override]  # ToolError.__init__, which would assign it, never runs
        return f"{self.strerror}. Filename '{self.filename}'."


class GuestNotADirectoryError(NotADirectoryError, GuestFileError):
    """ENOTDIR in a guest."""


class GuestFileExistsError(FileExistsError, GuestFileError):
    """EEXIST in a guest."""


class GuestFailedError(SandboxUnavailableError):
    """The oracle found a guest out of action, in a way that the agent could have brought about."""


_PLAIN: dict[str, type[Exception]] = {
    "guest-failed": GuestFailedError,
    "infrastructure": InfrastructureError,
    "prerequisite": PrerequisiteError,
    "unavailable": SandboxUnavailableError,
    "session-changed": SessionChangedError,
    "stale": ResultLostError,
    "tampered": TamperError,
    "user": SandboxUserUnsupportedError,
    "value": ValueError,
}


# Inspect shows the model each of these, and would fail the sample for any other OSError.
_FILE_ERRORS: dict[int, type[OSError]] = {
    errno.ENOENT: FileNotFoundError,
    errno.EACCES: PermissionError,
    errno.EPERM: PermissionError,
    errno.EISDIR: IsADirectoryError,
    errno.ETIMEDOUT: TimeoutError,
    errno.ENOTDIR: GuestNotADirectoryError,
    errno.EEXIST: GuestFileExistsError,
}


def exception(fault: dict[str, Any], output: str) -> Exception:
    message: str = fault["message"]
    match fault["kind"]:
        case "os":
            error_class = _FILE_ERRORS.get(fault["errno"], GuestFileError)
            return error_class(fault["errno"], os.strerror(fault["errno"]), fault.get("path", ""))
        case "timeout":
            return SandboxTimeoutError(message, output or None, reason="command")
        case "no-response":
            return SandboxTimeoutError(message, output or None, reason="no_response")
        case "limit":
            return OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None)
        case kind:
            return _PLAIN.get(kind, RuntimeError)(message)
