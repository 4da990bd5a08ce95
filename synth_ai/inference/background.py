"""The thread on which every model call runs.

With a loop of their own, calls from any loop or thread share their connections, and an app that
blocks its loop does not add to the timings of the calls in flight.
"""

import asyncio
import atexit
import contextlib
import contextvars
import os
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")

_CLOSING_SECONDS = 2


class _Background:
    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self.resources = contextlib.AsyncExitStack()
        threading.Thread(target=self.loop.run_forever, name="synth-ai-models", daemon=True).start()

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
    # Connections and cancelled timers keep their context, and the caller's holds its whole rollout.
    return contextvars.Context().run(asyncio.run_coroutine_threadsafe, work, _background().loop)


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
