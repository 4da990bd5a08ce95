"""One pace for all the calls to a server. Everything here runs on the loop of `background`.

A refusal narrows the calls allowed in flight to those that the server still has: none, in an
outage. Answers widen that again, and so does time, by one call at first, which is the probe.
"""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from synth_ai.inference.backoff import backoff_seconds
from synth_ai.inference.errors import ModelError

_MOST_BACKOFF_ROUNDS = 4  # Probes are 2 to 4 s apart by then.
_WIDEN_SECONDS = 1.0  # A probe that is not refused may take minutes to be answered.
_ACCEPTED_SECONDS = 0.2  # A try that has lasted so long is being worked on.
_FORGIVEN_IN_A_CROWD = 8
_MOST_BAD_TASKS = 2  # If more than these fail together, it is the server.


@dataclass(eq=False, slots=True)
class Caller:
    """A call, over all its tries. Times are monotonic."""

    task: Hashable  # Calls for one task may share a fault.
    retries: int
    failures: int = 0
    strikes: int = 0  # The failures that count against its retries.
    witnessed: int = 0  # Those that came although the server had answered another since the last.
    is_paced: bool = False  # Until the server has shown that it works, retries are plain ones.
    sent_at: float = 0.0
    failed_at: float = math.inf


class Pace:
    def __init__(
        self,
        outage_seconds: float,
        on_wait: Callable[[ModelError | None], None],
        on_outage: Callable[[ModelError], None],
    ) -> None:
        """`on_wait` is told why calls wait, and None once none does."""
        self._outage_seconds, self._on_wait, self._on_outage = outage_seconds, on_wait, on_outage
        self._in_flight: dict[Caller, None] = {}  # The oldest first.
        self._delayed: set[Caller] = set()
        self._next: deque[tuple[Caller, asyncio.Future[None]]] = deque()
        # Those refused since the last answer go last, so that a bad request is not every probe.
        self._suspects: deque[tuple[Caller, asyncio.Future[None]]] = deque()
        self._window, self._step, self._widens_at = math.inf, 1, 0.0
        self._answers_in_a_row = self._rounds = 0
        self._answered_up_to = -math.inf  # When the latest request to be answered was sent.
        self._refused_at = -math.inf
        self._gives_up_at = math.inf
        self._error: ModelError | None = None
        self._has_given_up = False
        self._timer: asyncio.TimerHandle | None = None

    @property
    def lacks_witness(self) -> bool:
        """Whether no other request is at hand to tell an outage from a bad request."""
        return not (self._in_flight or self._next)

    def enter_at_once(self, caller: Caller) -> bool:
        if self._next or self._suspects or not self._has_room():
            return False
        self._admit(caller)
        return True

    async def enter(self, caller: Caller) -> None:
        """Wait for the call's turn. After an outage that outlasted its limit, none comes."""
        entry = (caller, asyncio.get_running_loop().create_future())
        self._delayed.add(caller)
        if not caller.failures:
            self._next.append(entry)
        elif self._has_answered_since(caller):
            self._next.appendleft(entry)
        else:
            self._suspects.append(entry)
        self._advance()
        await entry[1]

    def answered(self, caller: Caller) -> None:
        del self._in_flight[caller]
        self._answered_up_to = max(self._answered_up_to, caller.sent_at)
        self._rounds, self._gives_up_at = 0, math.inf
        self._widens_at = min(self._widens_at, time.monotonic() + _WIDEN_SECONDS)
        self._answers_in_a_row += 1
        if self._answers_in_a_row >= self._window:
            self._window += 1
        self._next.extendleft(reversed(self._suspects))
        self._suspects.clear()
        self._advance()

    def refused(self, caller: Caller, error: ModelError, *, has_more: bool) -> None:
        """Of a try with a transient error.

        `has_more` says whether other requests can be had, to see how the server treats those.
        """
        del self._in_flight[caller]
        now = time.monotonic()
        oldest = next((each.sent_at for each in self._in_flight), math.inf)
        is_full = error.is_overload and oldest < min(caller.sent_at, now - _ACCEPTED_SECONDS)
        caller.is_paced = self._answered_up_to > -math.inf or is_full
        caller.witnessed += self._has_answered_since(caller)
        caller.strikes += not caller.is_paced or self._is_own_fault(caller, error, has_more)
        caller.failures, caller.failed_at = caller.failures + 1, now
        if caller.is_paced and caller.strikes <= caller.retries:
            self._delayed.add(caller)
            self._narrow(caller, error, now)
            if now >= self._gives_up_at and oldest > caller.sent_at:
                self._give_up()
        self._advance()

    def leave(self, caller: Caller) -> None:
        """The call has ended, in whatever way."""
        self._in_flight.pop(caller, None)
        if caller in self._delayed:
            self._delayed.remove(caller)
            if not self._delayed:
                self._gives_up_at = math.inf
                self._on_wait(None)
        self._advance()

    def _has_answered_since(self, caller: Caller) -> bool:
        # Only later requests tell: a server that is shutting down still finishes the earlier ones.
        return self._answered_up_to > caller.failed_at

    def _is_own_fault(self, caller: Caller, error: ModelError, has_more: bool) -> bool:
        if error.status == 429:
            return False
        if not caller.strikes:
            return True
        if self._has_answered_since(caller):
            may_be_load = error.is_outage and bool(self._in_flight)
            return not may_be_load or caller.witnessed > _FORGIVEN_IN_A_CROWD
        if has_more:
            return False
        if error.is_outage:
            return caller.witnessed > caller.retries and not self._in_flight
        failing = {each.task for each in self._delayed if each.failures}
        return bool(caller.witnessed) or len(failing) <= _MOST_BAD_TASKS

    def _narrow(self, caller: Caller, error: ModelError, now: float) -> None:
        if caller.sent_at > self._refused_at:  # Tries that were sent together fail as one.
            self._rounds = min(self._rounds + 1, _MOST_BACKOFF_ROUNDS)
            self._refused_at, self._widens_at = now, now
        pause = backoff_seconds(self._rounds, error.retry_after)
        self._widens_at = max(self._widens_at, now + pause)
        self._window, self._step, self._answers_in_a_row = len(self._in_flight), 1, 0
        self._gives_up_at = min(self._gives_up_at, now + self._outage_seconds)
        self._error = error
        self._on_wait(error)

    def _has_room(self) -> bool:
        return len(self._in_flight) < self._window and not self._has_given_up

    def _admit(self, caller: Caller) -> None:
        caller.sent_at = time.monotonic()
        self._in_flight[caller] = None

    def _advance(self) -> None:
        """Let through whom there is room for, and set the timer for the next change."""
        if self._timer:
            self._timer.cancel()
        if self._has_given_up or not self._delayed:
            return
        now = time.monotonic()
        if now >= self._gives_up_at and not self._in_flight:
            self._give_up()
            return
        if now >= self._widens_at and (self._next or self._suspects) and not self._has_room():
            self._window, self._step = self._window + self._step, 2 * self._step
            self._widens_at = now + _WIDEN_SECONDS
        while (queue := self._next or self._suspects) and self._has_room():
            caller, turn = queue.popleft()
            if not turn.done():
                self._admit(caller)
                turn.set_result(None)
        due = min(
            self._widens_at if queue else math.inf,
            math.inf if self._in_flight else self._gives_up_at,
        )
        if due < math.inf:
            self._timer = asyncio.get_running_loop().call_later(due - now, self._advance)

    def _give_up(self) -> None:
        assert self._error
        self._has_given_up = True
        self._on_outage(self._error)
