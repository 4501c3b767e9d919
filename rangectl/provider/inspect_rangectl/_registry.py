"""Inspect's entry point."""

from inspect_ai.util import sandboxenv

from . import _task  # noqa: F401  (`inspect score` looks the scorer up by name)
from ._clash import warn_of_clash
from ._sandbox import RangeSandboxEnvironment

sandboxenv(name="range")(RangeSandboxEnvironment)


@sandboxenv(name="rangectl")
class _Alias(RangeSandboxEnvironment):
    """Inspect keeps a name on the class itself, so a second name takes a second class."""


warn_of_clash(RangeSandboxEnvironment)
