"""The thread on which every model call runs.

With a loop of their own, calls from any loop or thread share their connections, and an app that
blocks its loop does not add to the timings of the calls in flight.
"""

import asyncio
import atexit
import contextlib
import os
import threading
import weakref
from collections.abc import Coroutine
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar

from synth_ai.runtime.mailbox import Mailbox
from synth_ai.runtime.turns import turn_taking_loop

T = TypeVar("T")

_CLOSING_SECONDS = 2


class _Background:
    def __init__(self) -> None:
        self.loop = turn_taking_loop()
        self.mailbox = Mailbox(self.loop)
        self.resources = contextlib.AsyncExitStack()
        threading.Thread(target=self.loop.run_forever, name="synth-ai-models", daemon=True).start()

    def begin(self, work: Coroutine[Any, Any, T], result: Future[T]) -> None:
        # Connections and cancelled timers keep their context, so it gets none of the caller's,
        # which holds a whole rollout.
        task = self.loop.create_task(work)
        task.add_done_callback(partial(_report, result))
        result.add_done_callback(partial(self._cancel_with, weakref.ref(task)))

    def _cancel_with(self, task: weakref.ref[asyncio.Task[T]], result: Future[T]) -> None:
        if result.cancelled() and (running := task()):
            self.mailbox.post(running.cancel)

    async def close(self) -> None:
        calls = asyncio.all_tasks() - {asyncio.current_task()}
        for call in calls:
            call.cancel()
        await asyncio.gather(*calls, return_exceptions=True)
        await self.resources.aclose()


# By process id: a forked child has its parent's objects, but not its threads.
_backgrounds: dict[int, _Background] = {}
_starting = threading.Lock()


def submit(work: Coroutine[Any, Any, T]) -> Future[T]:
    """Start the work. Cancelling the future cancels it."""
    result: Future[T] = Future()
    background = _background()
    background.mailbox.post(background.begin, work, result)
    return result


def _report(result: Future[T], task: asyncio.Task[T]) -> None:
    if task.cancelled():
        result.cancel()
    error = None if task.cancelled() else task.exception()
    if result.set_running_or_notify_cancel():
        if error is None:
            result.set_result(task.result())
        else:
            result.set_exception(error)


def resources() -> contextlib.AsyncExitStack:
    """What is put here is closed when the process exits."""
    return _background().resources


def _background() -> _Background:
    process = os.getpid()
    if process not in _backgrounds:
        with _starting:
            if process not in _backgrounds:
                _backgrounds[process] = _Background()
    return _backgrounds[process]


@atexit.register
def _close() -> None:
    if background := _backgrounds.get(os.getpid()):
        with contextlib.suppress(TimeoutError):
            submit(background.close()).result(_CLOSING_SECONDS)


async def settle() -> None:
    """Wait until what was asked of that thread so far, such as a cancellation, has been done."""
    if os.getpid() in _backgrounds:
        await asyncio.wrap_future(submit(asyncio.sleep(0.001)))
