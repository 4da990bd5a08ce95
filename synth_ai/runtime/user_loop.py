"""Running users' coroutines on an event loop other than the engine's, under a deadline.

A coroutine that blocks stalls only that loop. A watchdog on the engine's loop sees which call
holds it, stops the clocks of the others meanwhile, and breaks into the call once its time is up.
"""

import asyncio
import contextlib
import contextvars
import logging
import math
import signal
import threading
import time
import weakref
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from synth_ai.runtime.mailbox import Mailbox
from synth_ai.runtime.turns import turn_taking_loop

log = logging.getLogger(__name__)

T = TypeVar("T")

# Ignored by default and almost never used, so one that arrives late does no harm.
_BREAK_IN = signal.SIGURG
_TICK_SECONDS = 0.05
_WARN_AFTER_SECONDS = 2
_STUCK_AFTER_SECONDS = 10
_MAX_EXECUTOR_THREADS = 10_000


class DeadlinePassed(Exception):
    """The call ran out of time. Not TimeoutError, which the call may raise by itself."""


class LoopStuck(Exception):
    """A call whose time is up still blocks the loop, and cannot be interrupted."""


class Attendant(Protocol):
    """What works on a call's behalf."""

    @property
    def extra_seconds(self) -> float:
        """By how much the deadline has moved."""

    def close(self) -> None:
        """Called when the call is given up, before it can know."""


@dataclass(eq=False, slots=True)
class _Call:
    result: asyncio.Future[Any]
    deadline: float
    attendant: Attendant | None
    task: asyncio.Task[None] | None = None
    abandoned_at: float | None = None


_current_call: contextvars.ContextVar[_Call | None] = contextvars.ContextVar("call", default=None)


class UserLoop:
    """`run` is called from the engine's loop; what it is given runs on `loop`."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._inbox = Mailbox(loop)
        self._outbox: Mailbox | None = None
        self._calls: set[_Call] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        self._owners: weakref.WeakKeyDictionary[Any, _Call] = weakref.WeakKeyDictionary()
        self._thread_to_signal: int | None = None
        self._has_answered = True
        self._holder: _Call | None = None
        self._held_since = 0.0
        self._has_warned = False
        self.is_stuck = False

    @classmethod
    def on_new_thread(cls) -> "UserLoop":
        loop = new_loop()
        self = cls(loop)

        def serve() -> None:
            with self.attached():
                run_until_stopped(loop)

        threading.Thread(target=serve, name="synth-ai-user-loop", daemon=True).start()
        return self

    def stop(self) -> None:
        self._inbox.post(self._loop.stop)

    @contextlib.contextmanager
    def attached(self) -> Iterator[None]:
        """Enter this on the loop's own thread, for as long as calls are made."""
        earlier: Any = self._loop.get_task_factory()

        def make_task(loop: Any, coroutine: Any, **options: Any) -> Any:
            if earlier:
                task = earlier(loop, coroutine, **options)
            else:
                task = asyncio.Task(coroutine, loop=loop, **options)
            if call := _current_call.get():
                self._owners[task] = call
            return task

        with contextlib.ExitStack() as undo:
            self._loop.set_task_factory(make_task)
            undo.callback(self._loop.set_task_factory, earlier)
            if threading.current_thread() is threading.main_thread():
                undo.callback(signal.signal, _BREAK_IN, signal.signal(_BREAK_IN, _break_in))
                self._thread_to_signal = threading.get_ident()
            yield

    async def run(
        self,
        start: Callable[[], Awaitable[T]],
        timeout: float | None,
        attendant: Attendant | None = None,
    ) -> T:
        """What `start()` gives or raises. Raises DeadlinePassed or LoopStuck in its place."""
        if self.is_stuck:
            raise LoopStuck
        engine = asyncio.get_running_loop()
        if self._outbox is None:
            self._outbox = Mailbox(engine)
            engine.call_later(_TICK_SECONDS, self._watch, time.monotonic())
        call = _Call(engine.create_future(), time.monotonic() + (timeout or math.inf), attendant)
        self._calls.add(call)
        self._inbox.post_with_others(self._begin, call, start)
        try:
            value, error = await call.result
        except asyncio.CancelledError:
            self._abandon(call)
            raise
        finally:
            self._calls.discard(call)
        if error is not None:
            raise error
        return value  # type: ignore[no-any-return]

    def _begin(self, call: _Call, start: Callable[[], Awaitable[Any]]) -> None:
        if call.abandoned_at is None:
            call.task = asyncio.Task(self._perform(call, start), loop=self._loop)
            self._owners[call.task] = call
            self._tasks.add(call.task)

    async def _perform(self, call: _Call, start: Callable[[], Awaitable[Any]]) -> None:
        _current_call.set(call)
        value, error = None, None
        try:
            value = await start()
        except Exception as raised:
            error = raised
        except (
            SystemExit,
            KeyboardInterrupt,
            asyncio.CancelledError,
            BaseExceptionGroup,
        ) as raised:
            error = RuntimeError(f"the call raised {raised!r}")
            error.__cause__ = raised
        assert self._outbox and call.task
        self._tasks.discard(call.task)
        del self._owners[call.task]
        call.task = None
        self._outbox.post_with_others(_settle, call, value, error)

    def _abandon(self, call: _Call) -> None:
        call.abandoned_at = time.monotonic()
        if call.attendant:
            call.attendant.close()
        self._inbox.post(lambda: call.task and call.task.cancel())

    def _watch(self, last_tick: float) -> None:
        assert self._outbox
        self._outbox.deliver()  # Results must not wait behind a call that blocks.
        now = time.monotonic()
        holder = None if self._has_answered else self._running_call()
        if holder is None or holder is not self._holder:
            self._holder, self._held_since = holder, now
        else:
            self._handle_blocking(holder, now, now - last_tick)
        # While a call holds the loop only its own clock runs, also before it is seen twice.
        for call in list(self._calls):
            is_late = now > call.deadline + (call.attendant.extra_seconds if call.attendant else 0)
            if is_late and not call.result.done() and holder in (None, call):
                self._abandon(call)
                _settle(call, None, DeadlinePassed())
        if self._has_answered:
            self._has_answered = False
            self._inbox.post(setattr, self, "_has_answered", True)
        asyncio.get_running_loop().call_later(_TICK_SECONDS, self._watch, now)

    def _running_call(self) -> _Call | None:
        task = asyncio.current_task(self._loop)
        call = self._owners.get(task) if task else None
        # A call with no deadline could otherwise stop every clock for good.
        return call if call and (call.deadline < math.inf or call.abandoned_at) else None

    def _handle_blocking(self, holder: _Call, now: float, seconds: float) -> None:
        for call in self._calls:
            if call is not holder:
                call.deadline += seconds
        if now - self._held_since > _WARN_AFTER_SECONDS and not self._has_warned:
            self._has_warned = True
            log.warning(
                "An `async def` is blocking its event loop, so others wait for it. "
                "A plain `def` would get a thread of its own."
            )
        if holder.abandoned_at is None and holder not in self._calls:
            # The call has ended, and this is a task that it left behind.
            holder.abandoned_at = now if now > holder.deadline else None
        if holder.abandoned_at is None:
            return
        if self._thread_to_signal is not None:
            signal.pthread_kill(self._thread_to_signal, _BREAK_IN)
        if now - max(holder.abandoned_at, self._held_since) > _STUCK_AFTER_SECONDS:
            self.is_stuck = True
            for call in self._calls:
                self._abandon(call)
                _settle(call, None, LoopStuck())


def new_loop() -> asyncio.AbstractEventLoop:
    """A loop on which `asyncio.to_thread` does not cap the concurrency at a few threads."""
    loop = turn_taking_loop()
    loop.set_default_executor(ThreadPoolExecutor(_MAX_EXECUTOR_THREADS))
    return loop


def run_until_stopped(loop: asyncio.AbstractEventLoop) -> None:
    """Run the loop, then give its remaining tasks a moment to end, and close it."""
    asyncio.set_event_loop(loop)
    try:
        while True:
            # asyncio lets a `sys.exit()` in any task end the loop.
            with contextlib.suppress(SystemExit):
                loop.run_forever()
                break
        if tasks := asyncio.all_tasks(loop):
            for task in tasks:
                task.cancel()
            loop.run_until_complete(asyncio.wait(tasks, timeout=1))
    finally:
        asyncio.set_event_loop(None)
        loop.close()


def _settle(call: _Call, value: Any, error: Exception | None) -> None:
    if not call.result.done():
        call.result.set_result((value, error))


def _break_in(*_: Any) -> None:
    call = _current_call.get()
    if call and call.abandoned_at is not None:
        raise asyncio.CancelledError
