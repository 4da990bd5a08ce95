"""A run's side of waiting for a server: the clocks, the news of it, and giving way to a stop."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Iterator
from functools import partial

from synth_ai.engine.control import Sitting
from synth_ai.inference import background
from synth_ai.inference.errors import ModelError
from synth_ai.inference.pace import Pace
from synth_ai.runtime.mailbox import Mailbox


class Seat:
    """What a desk may ask of whoever schedules its work. This one has nothing to give."""

    @property
    def has_next(self) -> bool:
        """Whether more work is waiting to start. Read from any thread."""
        return False

    async def lend(self) -> None:
        """Let other work have the place, and return once it is back."""

    def overloaded(self) -> None:
        """The server has refused a call for its load."""


class WaitClock:
    """The time in which any call of an attempt waited. It may be read from any thread."""

    def __init__(self) -> None:
        self._waiting = 0
        self._last_ended = 0.0
        self._state: tuple[float, float | None] = (0.0, None)  # The total, and since when it runs.

    @property
    def seconds(self) -> float:
        total, since = self._state
        return total if since is None else total + time.monotonic() - since

    @contextlib.contextmanager
    def running(self, since: float) -> Iterator[None]:
        if not self._waiting:
            self._state = (self.seconds, max(since, self._last_ended))
        self._waiting += 1
        try:
            yield
        finally:
            self._waiting -= 1
            if not self._waiting:
                self._state, self._last_ended = (self.seconds, None), time.monotonic()


class Waits:
    """Of one sitting. It is made on the engine's thread, and used on that of the calls."""

    def __init__(self, sitting: Sitting) -> None:
        self._sitting = sitting
        self._engine = Mailbox(asyncio.get_running_loop())
        self._paces: dict[str, Pace] = {}
        self._open: dict[asyncio.Timeout, bool] = {}
        sitting.control.on_stop = self._on_stop

    def pace_of(self, server: str) -> Pace | None:
        settings = self._sitting.settings
        if not (settings.retries and settings.outage_seconds):
            return None
        if server not in self._paces:
            self._paces[server] = Pace(
                settings.outage_seconds,
                partial(self.to_engine, self._tell, server),
                partial(self.to_engine, self._stop),
            )
        return self._paces[server]

    def to_engine(self, function: Callable[..., None], *arguments: object) -> None:
        self._engine.post(function, *arguments)

    async def unless_stopped(self, wait: Callable[[], Awaitable[None]], *, is_judge: bool) -> bool:
        """False if the wait gave way to the end of the run."""
        if self._must_give_way(is_judge):
            return False
        try:
            async with asyncio.timeout(None) as scope:
                self._open[scope] = is_judge
                try:
                    await wait()
                finally:
                    del self._open[scope]
        except TimeoutError:
            return False
        return True

    def _must_give_way(self, is_judge: bool) -> bool:
        control = self._sitting.control
        # A run that stops for no reason but its decision still needs its replies judged.
        return bool(control.reason or control.error) if is_judge else control.stopping.is_set()

    def _on_stop(self) -> None:
        async def end_waits() -> None:
            for scope, is_judge in self._open.items():
                if self._must_give_way(is_judge) and not scope.expired():
                    scope.reschedule(0)

        if self._paces:
            background.submit(end_waits())

    def _tell(self, server: str, error: ModelError | None) -> None:
        why = self._sitting.redactor.message(str(error)) if error else None
        self._sitting.observer.waiting(server, why)

    def _stop(self, error: ModelError) -> None:
        seconds, said = self._sitting.settings.outage_seconds, str(error).rstrip(".")
        reason = f"Stopped after waiting {seconds:g} s (--outage-seconds). {said}"
        ending = "" if said.endswith("?") else "."
        self._sitting.control.stop(self._sitting.redactor.message(reason) + ending)
