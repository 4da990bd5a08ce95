"""Event loops that take turns while the sheer number of rollouts or calls keeps a core busy.

They share the GIL, which each gives up at every read and write. Under load they would trade it, and
their cores, thousands of times a second, which made quick model calls about a tenth slower.
Nothing rests on a turn: a loop that has waited too long for one takes it.

A wait adds to the timings of calls, so an app that is busy with its own work brings no turns about.
"""

import asyncio
import contextlib
import selectors
import threading
import time
from collections.abc import Iterator

PATIENCE_SECONDS = 0.02
_LOOK_SECONDS = 0.1
_BUSY_SHARE = 0.75  # Of one core.
_BUSY_COUNT_A_SECOND = 400
_LULL_SECONDS = 1.5  # Calls come in waves.
_SOCKETS_IN_A_ROUND = 64

Events = list[tuple[selectors.SelectorKey, int]]


class Turns:
    """Safe from any thread. A race costs no more than one wait."""

    def __init__(self) -> None:
        self.holder: object = None
        self.attempts = self.calls = 0  # Since the last look.
        self._lock = threading.Lock()
        self._suspensions: list[None] = []
        self._busy_until = 0.0
        self._last_look = (time.monotonic(), time.process_time())

    @contextlib.contextmanager
    def suspended(self) -> Iterator[None]:
        """For a timed run, whose chunks must be read as they come."""
        self._suspensions.append(None)
        try:
            yield
        finally:
            self._suspensions.pop()

    def take(self, taker: object) -> None:
        if self._are_needed():
            self._lock.acquire(timeout=PATIENCE_SECONDS)
            self.holder = taker

    def give_up(self, taker: object) -> None:
        if self.holder is taker:
            self.holder = None
            with contextlib.suppress(RuntimeError):  # Two loops took it at the same moment.
                self._lock.release()

    def _are_needed(self) -> bool:
        now, (then, used_then) = time.monotonic(), self._last_look
        if now - then > _LOOK_SECONDS:
            self._last_look = (now, used := time.process_time())
            rate = max(self.attempts, self.calls) / (now - then)
            self.attempts = self.calls = 0
            is_loaded = used - used_then > _BUSY_SHARE * (now - then)
            if is_loaded and rate >= _BUSY_COUNT_A_SECOND:
                self._busy_until = now + _LULL_SECONDS
        return now < self._busy_until and not self._suspensions


turns = Turns()


class _Selector(selectors.DefaultSelector):
    """Its loop keeps the turn until it has nothing left to do."""

    def __init__(self) -> None:
        super().__init__()
        self._served: set[int] = set()

    def select(self, timeout: float | None = None) -> Events:
        if turns.holder is self:
            if (events := super().select(0)) or timeout == 0:
                return self._some_of(events)
            turns.give_up(self)
        events = super().select(timeout)
        turns.take(self)
        return self._some_of(events) if turns.holder is self else events

    def _some_of(self, events: Events) -> Events:
        """A call takes several rounds, so with every socket in each, all would end late."""
        if len(events) <= _SOCKETS_IN_A_ROUND:
            self._served.clear()
            return events
        if not (waiting := [event for event in events if event[0].fd not in self._served]):
            self._served.clear()
        chosen = (waiting or events)[:_SOCKETS_IN_A_ROUND]
        self._served.update(key.fd for key, _ in chosen)
        return chosen

    def close(self) -> None:
        turns.give_up(self)
        super().close()


def turn_taking_loop() -> asyncio.AbstractEventLoop:
    """Or a plain one, where the program has chosen another kind of loop than asyncio's."""
    loop = asyncio.new_event_loop()
    if type(loop) is not asyncio.SelectorEventLoop:
        return loop
    loop.close()
    return asyncio.SelectorEventLoop(_Selector())
