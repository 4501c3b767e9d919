"""What a task can give as its sandbox's configuration."""

import os
from typing import Any

from inspect_ai.util import ComposeConfig
from pydantic import field_validator

from ._model import Model
from .spec import RangeSpec

__all__ = ["RangeConfig", "RangeSpec", "encode"]


class RangeConfig(Model):
    """A range, with options. It is written to the eval log, so it must hold no credentials."""

    source: str | RangeSpec | ComposeConfig | None = None
    """The path of a range.yaml, a compose file or a Dockerfile, or the definition itself."""
    vcpu: int | None = None
    """The foothold's CPUs, in place of the definition's."""
    memory: int | str | None = None
    """The foothold's memory, in MiB or as a size such as "2G"."""
    from_snapshot: str | None = None
    """A named snapshot to start from."""
    fresh_boot: bool = False
    """Start every guest's services anew for each sample, instead of cloning them."""
    network: bool = False
    """Give the ready-made machine, or a bare Dockerfile, a way out."""
    working_dir: str | None = None
    """Where commands start. It is made if the image lacks it."""
    images: dict[str, str] | None = None
    """Images to use in place of those that the definition names."""
    name_prefix: str = "inspect"
    """The start of each range's name."""
    labels: dict[str, str] | None = None
    """Labels for each range, shown by `rangectl ls --json`."""
    delete_after: float | str | None = None
    """Remove a range after this many seconds, or a time such as "2h", whatever else happens."""
    ready_timeout: float | str | None = None
    """How long the guests have to start their services: by default 180 s, or more for a large range."""
    compose_timeout: float | str = 900
    """How long a compose project has to start."""
    isolated: bool = True
    """Keep a compose project's outbound traffic from the machine and from private addresses."""

    @field_validator("source", mode="before")
    @classmethod
    def _anchor(cls, source: Any) -> Any:
        # Inspect is in the task's folder while the task is being defined, and not afterwards.
        return os.path.abspath(source) if isinstance(source, str | os.PathLike) else source


def encode(config: object) -> dict[str, Any]:
    """Give any configuration as the fields of a RangeConfig."""
    if config is None:
        return {}
    if isinstance(config, str | RangeSpec | ComposeConfig):
        config = RangeConfig(source=config)
    if not isinstance(config, RangeConfig):
        kind = type(config).__name__
        raise TypeError(f"the range sandbox takes a path, a RangeSpec, a ComposeConfig or a RangeConfig, not a {kind}")
    fields = config._given()
    if isinstance(config.source, ComposeConfig):
        fields["source"] = config.source.model_dump(mode="json", by_alias=True, exclude_none=True)
    return fields
