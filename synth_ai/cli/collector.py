"""Keeping Python's collector from walking objects of which it could free none."""

import contextlib
import gc
from collections.abc import Iterator

# The default has it walk a large report again and again.
OBJECTS_BETWEEN_COLLECTIONS = 20_000
_OBJECTS_OF_A_ROLLOUT = 250


@contextlib.contextmanager
def loading_for_good() -> Iterator[None]:
    """Around imports of our own, which stay to the end."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def allow_for(rollouts_in_flight: int) -> None:
    if least := gc.get_threshold()[0]:  # With 0, the app has switched it off.
        gc.set_threshold(max(least, _OBJECTS_OF_A_ROLLOUT * rollouts_in_flight))
