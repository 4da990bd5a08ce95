"""Keeping our own work out of a bench run's timings."""

import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

from synth_ai.engine.stopwatch import Stopwatch
from synth_ai.jsontext import finite
from synth_ai.runtime.turns import turns
from synth_ai.targets.replies import Reply

# So many answers may await their grading before requests wait for it too.
_MOST_AHEAD_OF_GRADING = 256
# By default, the thread that times the model's chunks may wait 5 ms for the interpreter's lock.
_SWITCH_SECONDS = 0.0005


class BenchStopwatch(Stopwatch):
    is_on = True

    def __init__(self, warmup: int) -> None:
        self._warmup = warmup
        self._warmed_arms: set[str] = set()

    @contextmanager
    def running(self) -> Iterator[None]:
        before = sys.getswitchinterval()
        sys.setswitchinterval(_SWITCH_SECONDS)
        try:
            with turns.suspended():
                yield
        finally:
            sys.setswitchinterval(before)

    async def before_wave(self, arm: str, warm_up: Callable[[int], Awaitable[None]]) -> None:
        if arm not in self._warmed_arms:
            self._warmed_arms.add(arm)
            await warm_up(self._warmup)

    def may_run_ahead(self, awaiting_grades: int) -> bool:
        return awaiting_grades <= _MOST_AHEAD_OF_GRADING

    def latency_of(self, reply: Reply, whole_s: float | None) -> float | None:
        """The rest of the rollout is our own grading."""
        return finite(reply.calls[-1].get("e2el_s")) if reply.calls else whole_s
