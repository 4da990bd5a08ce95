"""The hook for a kind of run that times the model's server, which our work must not disturb."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext

from synth_ai.targets.replies import Reply


class Stopwatch:
    """This one times nothing."""

    is_on = False  # Judges and trace rows then wait for the last request.

    def running(self) -> AbstractContextManager[None]:
        """Entered around all of a sitting's rollouts."""
        return nullcontext()

    async def before_wave(self, arm: str, warm_up: Callable[[int], Awaitable[None]]) -> None:
        """`warm_up` sends so many rollouts that count for nothing."""

    def may_run_ahead(self, awaiting_grades: int) -> bool:
        """Whether the next request may go once the server has answered this one."""
        return False

    def latency_of(self, reply: Reply, whole_s: float | None) -> float | None:
        return whole_s


UNTIMED = Stopwatch()
