"""How the engine learns what an in-process rollout had spent when it raised or ran out of time."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

Meter = Callable[[], dict[str, Any]]

# The engine sets an empty list, and a `@task_app` adds the function that gives its usage so far.
meters: ContextVar[list[Meter] | None] = ContextVar("meters", default=None)
