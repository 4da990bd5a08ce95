"""Handing calls and results to an event loop from other threads."""

import asyncio
import contextvars
import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")


class Mailbox:
    """Hands calls to a loop on another thread, waking it once for however many there are.

    With a `call_soon_threadsafe` for each, trivial rollouts took about a quarter more CPU time.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._letters: deque[tuple[Callable[..., Any], tuple[Any, ...]]] = deque()
        self._is_woken = self._is_wake_scheduled = False

    def post(self, function: Callable[..., Any], *args: Any) -> None:
        """From any thread."""
        self._letters.append((function, args))
        self._wake()

    def post_with_others(self, function: Callable[..., Any], *args: Any) -> None:
        """From a loop, which first finishes its round, so the threads trade the GIL less often."""
        self._letters.append((function, args))
        if not self._is_wake_scheduled:
            self._is_wake_scheduled = True
            asyncio.get_running_loop().call_soon(self._wake, context=contextvars.Context())

    def deliver(self) -> None:
        """On the receiving loop."""
        self._is_woken = False
        try:
            for _ in range(len(self._letters)):
                function, args = self._letters.popleft()
                function(*args)
        except BaseException:
            self._wake()  # For the letters behind it.
            raise

    def _wake(self) -> None:
        self._is_wake_scheduled = False
        if not self._is_woken:
            try:
                self._is_woken = True
                self._call_the_loop()
            except BaseException:  # From a signal's handler. No later letter would wake the loop.
                self._call_the_loop()
                raise

    def _call_the_loop(self) -> None:
        try:
            self._loop.call_soon_threadsafe(self.deliver, context=contextvars.Context())
        except RuntimeError:
            if not self._loop.is_closed():
                raise


# Each lives as long as a result is on its way.
_for_results = weakref.WeakValueDictionary[asyncio.AbstractEventLoop, Mailbox]()


def awaitable(source: Future[T]) -> asyncio.Future[T]:
    """`asyncio.wrap_future`, but results that come together wake the loop once."""
    loop = asyncio.get_running_loop()
    if (mailbox := _for_results.get(loop)) is None:
        mailbox = _for_results[loop] = Mailbox(loop)
    copy: asyncio.Future[T] = loop.create_future()
    copy.add_done_callback(lambda done: done.cancelled() and source.cancel())
    source.add_done_callback(partial(mailbox.post, _pass_on, copy))
    return copy


def _pass_on(copy: asyncio.Future[T], source: Future[T]) -> None:
    if copy.done() or source.cancelled():
        copy.cancel()
    elif (error := source.exception()) is not None:
        copy.set_exception(error)
    else:
        copy.set_result(source.result())
