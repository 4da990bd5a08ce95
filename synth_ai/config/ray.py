"""The `[eval.ray]` table. `--ray ADDRESS` and `ray = "ADDRESS"` set its `address`."""

import re
from typing import Annotated

from pydantic import Field, field_validator

from synth_ai.config.strict import Strict

_ADDRESS = re.compile(r"local|auto|off|(?:ray://)?(?:[\w.-]+|\[[0-9a-f:]+\]):(\d{1,5})")


class RaySettings(Strict):
    address: str | None = None
    # What each worker reserves.
    cpus: Annotated[float, Field(ge=0.01, le=10_000)] = 1
    gpus: Annotated[float, Field(ge=0, le=10_000)] = 0
    # Patterns of files and folders that are not sent to a cluster.
    exclude: list[str] = []

    @property
    def is_on(self) -> bool:
        return self.address not in (None, "off")

    @property
    def is_local(self) -> bool:
        return self.address == "local"

    @field_validator("address")
    @classmethod
    def _known_form(cls, value: str | None) -> str | None:
        if value is None:
            return None
        match = _ADDRESS.fullmatch(value.strip().lower())
        if not match or int(match[1] or 0) >= 2**16:
            raise ValueError(
                "must be `local`, `auto`, `off`, a cluster's HOST:PORT (usually port 6379, and "
                "not the dashboard's), or ray://HOST:PORT"
            )
        return match[0]

    @field_validator("cpus", "gpus")
    @classmethod
    def _whole_above_one(cls, value: float) -> float:
        if value > 1 and value % 1:
            raise ValueError("must be a whole number, or a fraction below 1")
        return value
