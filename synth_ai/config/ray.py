"""The `[eval.ray]` table. `--ray ADDRESS` and `ray = "ADDRESS"` set its `address`."""

from synth_ai.config.strict import Strict


class RaySettings(Strict):
    address: str | None = None
