"""How many rollouts run at once, and how fast they start."""

import asyncio
import math
import statistics
import time
from collections import deque

from synth_ai.config.settings import MOST_WITH_AUTO

_AUTO_START = 4
_AUTO_STEP = 1.25


class Limit:
    """A first-come, first-served semaphore whose limit may change."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._ceiling = MOST_WITH_AUTO
        self._inside = 0
        self._waiting: deque[asyncio.Future[None]] = deque()

    @property
    def has_queue(self) -> bool:
        return bool(self._waiting)

    async def enter(self) -> None:
        if self._inside < self.limit and not self._waiting:
            self._inside += 1
            return
        self._waiting.append(turn := asyncio.get_running_loop().create_future())
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self.leave()
            raise

    def leave(self) -> None:
        self._inside -= 1
        while self._waiting and self._inside < self.limit:
            if not (turn := self._waiting.popleft()).done():
                self._inside += 1
                turn.set_result(None)

    def cap(self, most: int) -> None:
        """For good."""
        self._ceiling = min(self._ceiling, most)
        self.limit = min(self.limit, most)

    def observe(self, started: float, latency_s: float | None, overloaded: bool) -> None:
        """Word of an attempt, or of a refused call of it. `started` is on the monotonic clock."""


class AutoLimit(Limit):
    """Steps up while that raises throughput, and down when it does not or the server refuses."""

    def __init__(self) -> None:
        super().__init__(_AUTO_START)
        self._growth = 2.0  # Until the first sign of a ceiling.
        self._last_round: tuple[int, float] | None = None
        self._rounds_to_hold = 0
        self._set(_AUTO_START)

    def observe(self, started: float, latency_s: float | None, overloaded: bool) -> None:
        if started < self._changed_at:
            return  # It says nothing about the present limit.
        if overloaded:
            last_good = self._last_round[0] if self._last_round else self.limit
            self._growth, self._rounds_to_hold, self._last_round = _AUTO_STEP, 2, None
            self._set(last_good if last_good < self.limit else int(self.limit * 0.7))
        elif latency_s is not None:
            self._latencies.append(latency_s)
            # The first to finish are the quickest, so two full turns are waited for.
            if len(self._latencies) >= max(2 * self.limit, 8):
                self._end_round()

    def _end_round(self) -> None:
        rate = self.limit / max(statistics.median(self._latencies), 1e-6)  # Little's law.
        this_round, last_round = (self.limit, rate), self._last_round
        self._last_round = this_round
        if self._rounds_to_hold:
            self._rounds_to_hold -= 1
            self._set(self.limit)
        elif last_round is None or _more_paid(*sorted((last_round, this_round))):
            self._set(math.ceil(self.limit * self._growth))
        else:
            self._growth = _AUTO_STEP
            self._set(int(self.limit / _AUTO_STEP))

    def _set(self, limit: int) -> None:
        self.limit = min(max(limit, 1), self._ceiling)
        self._changed_at = time.monotonic()
        self._latencies: list[float] = []


def _more_paid(lower: tuple[int, float], higher: tuple[int, float]) -> bool:
    """Whether the higher limit gave half of the gain in rate that an idle server would."""
    step = higher[0] / lower[0]
    return step == 1 or higher[1] >= lower[1] * (1 + step) / 2


class Spacing:
    """Spaces starts evenly, so that no minute holds more than allowed."""

    def __init__(self, per_minute: float) -> None:
        self._gap = 60 / per_minute
        self._next = 0.0

    def wait_seconds(self) -> float:
        """Reserves the next start, and gives the time until it."""
        now = time.monotonic()
        start = max(now, self._next)
        self._next = start + self._gap
        return start - now
