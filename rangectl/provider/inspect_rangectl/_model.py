"""The base of the configuration models."""

import json
from typing import Any

from pydantic import BaseModel, ConfigDict


class Model(BaseModel):
    """Frozen, and hashable although it holds lists and dicts, as Inspect requires."""

    model_config = ConfigDict(frozen=True, extra="forbid", populate_by_name=True)

    def _given(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True, exclude_defaults=True)

    def __hash__(self) -> int:
        return hash(json.dumps(self._given(), sort_keys=True))

    def __eq__(self, other: object) -> bool:
        # One that is read from a log has every default spelt out, and is still the same.
        return isinstance(other, type(self)) and self._given() == other._given()
