"""The Inspect AI sandbox provider `range`. All its policy is in the `rangectl` program."""

# These are lazy because the rangectl command starts from this package, and Inspect takes a second to load.
lazy from ._config import RangeConfig, RangeSpec
lazy from ._errors import GuestFailedError, InfrastructureError, ResultLostError, SessionChangedError, TamperError
lazy from ._oracle import Oracle, oracle
lazy from ._sandbox import RangeSandboxEnvironment
lazy from ._task import goals, range_task, verify_goal

__all__ = [
    "GuestFailedError",
    "InfrastructureError",
    "Oracle",
    "RangeConfig",
    "RangeSandboxEnvironment",
    "RangeSpec",
    "ResultLostError",
    "SessionChangedError",
    "TamperError",
    "goals",
    "oracle",
    "range_task",
    "verify_goal",
]
