"""Which thread does what.

The engine has a thread and an event loop of its own, so that no user code can freeze it. The
caller's thread runs the app, which may need to be on the main thread to use signals.
"""

import asyncio
import contextlib
import os
import signal
import socket
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from os import _exit  # As it is before a watch replaces it.
from typing import Any, TypeVar

from synth_ai.runtime.turns import turn_taking_loop
from synth_ai.runtime.user_loop import UserLoop, new_loop, run_until_stopped

T = TypeVar("T")

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
# Wrappers such as `timeout` deliver one Ctrl-C twice, which must not count as insisting.
_SAME_SIGNAL_SECONDS = 1


class Host:
    """What the engine's coroutine is given: the app's loop, and word of an interrupt."""

    def __init__(self, user_loop: UserLoop) -> None:
        self.user_loop = user_loop
        self.loop = turn_taking_loop()
        self.interrupted_at: float | None = None
        # Until there is work worth saving, an interrupt simply cancels the coroutine.
        self.on_interrupt: Callable[[], Any] = lambda: None

    def interrupt(self) -> None:
        """Safe from any thread and from a signal handler."""
        if self.interrupted_at is None:
            self.interrupted_at = time.monotonic()
            with contextlib.suppress(RuntimeError):  # The engine has ended.
                self.loop.call_soon_threadsafe(lambda: self.on_interrupt())

    def start(self, main: Callable[["Host"], Awaitable[T]]) -> Future[T]:
        result: Future[T] = Future()
        result.set_running_or_notify_cancel()
        task = asyncio.ensure_future(main(self), loop=self.loop)
        task.add_done_callback(lambda _: self.loop.stop())
        self.on_interrupt = task.cancel

        def work() -> None:
            run_until_stopped(self.loop)
            if task.cancelled():
                result.set_exception(KeyboardInterrupt())
            elif error := task.exception():
                result.set_exception(error)
            else:
                result.set_result(task.result())

        threading.Thread(target=work, name="synth-ai-engine", daemon=True).start()
        return result


def run_hosted(main: Callable[[Host], Awaitable[T]]) -> T:
    """Run `main` on the engine's thread, and users' coroutines on this one."""
    if has_running_loop():
        return _run_beside_a_running_loop(main)
    loop = new_loop()
    host = Host(UserLoop(loop))
    with host.user_loop.attached(), _interrupted_by_signals(host):
        result = host.start(main)
        result.add_done_callback(lambda _: host.user_loop.stop())
        run_until_stopped(loop)
        return result.result()


async def arun_hosted(main: Callable[[Host], Awaitable[T]]) -> T:
    """The same on the caller's loop, to which the app's own clients may be bound."""
    host = Host(UserLoop(asyncio.get_running_loop()))
    with host.user_loop.attached():
        result = host.start(main)
        ended = asyncio.Event()
        loop = asyncio.get_running_loop()
        result.add_done_callback(lambda _: loop.call_soon_threadsafe(ended.set))
        try:
            await ended.wait()
        except asyncio.CancelledError:
            host.interrupt()
            await ended.wait()
            raise
        return result.result()


def has_running_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def _run_beside_a_running_loop(main: Callable[[Host], Awaitable[T]]) -> T:
    """For a notebook, whose own loop is waiting for this call to return."""
    host = Host(UserLoop.on_new_thread())
    result = host.start(main)
    try:
        return result.result()
    except KeyboardInterrupt:
        host.interrupt()
        result.exception()
        raise
    finally:
        host.user_loop.stop()


@contextlib.contextmanager
def _interrupted_by_signals(host: Host) -> Iterator[None]:
    """Python's handlers wait for the main thread, so the engine also reads the wake-up socket."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    reader, writer = socket.socketpair()
    writer.setblocking(False)

    def read_signals() -> None:
        if any(number in _STOP_SIGNALS for number in reader.recv(4096)):
            first = host.interrupted_at
            if first is not None and time.monotonic() - first > _SAME_SIGNAL_SECONDS:
                _exit(130)
            host.interrupt()

    with reader, writer, _undo_signals:
        host.loop.add_reader(reader, read_signals)
        earlier = signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)
        _undo_signals.callback(signal.set_wakeup_fd, earlier)
        for number in _STOP_SIGNALS:
            handler = signal.signal(number, lambda *_: host.interrupt())
            _undo_signals.callback(signal.signal, number, handler)
        yield


_undo_signals = contextlib.ExitStack()
# Otherwise a signal to a worker that the app has forked would stop this run, and not the worker.
os.register_at_fork(after_in_child=_undo_signals.close)
