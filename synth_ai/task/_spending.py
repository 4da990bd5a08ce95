"""How the engine and the routes learn what a rollout that gave no reply had done by then."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

# Gives `usage`, `calls` and `warnings`, as a reply's `pipeline_metadata` has them.
Meter = Callable[[], dict[str, Any]]

# Whoever starts a rollout sets an empty list, and each Policy made for it adds its meter.
meters: ContextVar[list[Meter] | None] = ContextVar("meters", default=None)


def has_model_answered() -> bool:
    return any(meter()["calls"] for meter in meters.get() or ())
