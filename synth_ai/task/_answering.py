"""What passes between the engine and the built-in app in a run that times the model server."""

from collections.abc import Callable
from contextvars import ContextVar

# In the environment's config, it marks a rollout that only warms the server up.
WARMUP_KEY = "_warmup"

# To be called, from any thread, once the server has answered: the next request need not wait for
# this one's grading.
on_answered: ContextVar[Callable[[], object] | None] = ContextVar("on_answered", default=None)
