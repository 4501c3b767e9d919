"""The way past the wall, for a task's own code."""

from inspect_ai.util import sandbox

from ._sandbox import RangeSandboxEnvironment


def current() -> RangeSandboxEnvironment:
    return sandbox().as_type(RangeSandboxEnvironment)


class Oracle:
    """One guest of the current sample. The calls are a sandbox's, but are root's by default and in no transcript."""

    def __init__(self, guest: str) -> None:
        foothold = current()
        hidden = RangeSandboxEnvironment(foothold._run, foothold.name, f"oracle:{guest}")
        self.exec = hidden.exec
        self.read_file = hidden.read_file
        self.write_file = hidden.write_file


def oracle(guest: str) -> Oracle:
    """Reach any guest of the current sample, from a set-up solver or a scorer. Never use it in a tool."""
    return Oracle(guest)
