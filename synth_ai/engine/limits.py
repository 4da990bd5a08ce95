"""How many rollouts run at once, and how fast they start."""

import asyncio
import math
import statistics
import time
from collections import deque

_AUTO_START = 4
_AUTO_MOST = 1024


def most_in_flight(concurrency: int | str) -> int:
    return concurrency if isinstance(concurrency, int) else _AUTO_MOST


class Gate:
    """A first-come, first-served semaphore whose limit may change."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._inside = 0
        self._waiting: deque[asyncio.Future[None]] = deque()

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

    def observe(self, started: float, latency_s: float | None, overloaded: bool) -> None:
        """Word of a finished attempt. `started` is on the monotonic clock."""


class AutoGate(Gate):
    """Climbs while that raises throughput, and backs off when the server refuses or times out."""

    def __init__(self) -> None:
        super().__init__(_AUTO_START)
        self._growth = 2.0
        self._proven_limit = 0
        self._proven_rate = 0.0
        self._rounds_to_hold = 0
        self._set(_AUTO_START)

    def observe(self, started: float, latency_s: float | None, overloaded: bool) -> None:
        if started < self._changed_at:
            return  # It says nothing about the present limit.
        if overloaded:
            fallback = self._proven_limit if self._proven_limit < self.limit else 0
            self._settle(fallback or max(1, int(self.limit * 0.7)))
        elif latency_s is not None:
            self._latencies.append(latency_s)
            # The first to finish are the quickest, so two full rounds are waited for.
            if len(self._latencies) >= max(2 * self.limit, 8):
                self._end_round()

    def _end_round(self) -> None:
        rate = self.limit / max(statistics.median(self._latencies), 1e-6)  # Little's law.
        if self._rounds_to_hold:
            self._rounds_to_hold -= 1
            self._set(self.limit)
            return
        step = self.limit / self._proven_limit if self._proven_limit else 1
        # A step up has paid if it gave a third of the gain that an idle server would.
        if step > 1 and rate < self._proven_rate * (1 + (step - 1) / 3):
            self._settle(self._proven_limit)
        else:
            self._proven_limit, self._proven_rate = self.limit, rate
            self._set(min(math.ceil(self.limit * self._growth), _AUTO_MOST))

    def _settle(self, limit: int) -> None:
        self._growth, self._rounds_to_hold = 1.25, 2
        self._proven_limit = limit
        self._set(limit)

    def _set(self, limit: int) -> None:
        self.limit = limit
        self._changed_at = time.monotonic()
        self._latencies: list[float] = []


class Pace:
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
