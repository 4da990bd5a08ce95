"""Running blocking user code beside an event loop.

The standard pools do not fit: they cap the number of threads, which would cap a run's
concurrency, and they join their threads at exit, so one hung callback would hang Ctrl-C.
"""

import asyncio
import contextvars
import functools
import inspect
import os
import queue
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeVar

from synth_ai.runtime.mailbox import awaitable

T = TypeVar("T")

_IDLE_SECONDS = 10
_RUNAWAY_CPU_SECONDS = 0.5


class _Result(Future[Any]):
    thread = 0  # The one that works on it, once one does.


_jobs: queue.SimpleQueue[tuple[Callable[[], Any], _Result]] = queue.SimpleQueue()
_abandoned: dict[_Result, float] = {}  # With the CPU time of its thread at that moment.
_idle_threads = threading.Semaphore(0)


async def run_in_thread(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Call `function` at once on a daemon thread. Cancelling abandons the call."""
    result = _submit(function, args, kwargs)
    try:
        return await awaitable(result)  # type: ignore[no-any-return]
    except asyncio.CancelledError:
        _abandoned[result] = _cpu_seconds(result)
        result.add_done_callback(lambda _: _abandoned.pop(result, None))
        raise


def start_in_thread(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> asyncio.Future[T]:
    return awaitable(_submit(function, args, kwargs))


def submit_to_thread(function: Callable[[], T]) -> Future[T]:
    """For a caller that may have no event loop."""
    return _submit(function, (), {})


def has_runaway() -> bool:
    """Whether an abandoned call goes on computing. Only Linux can tell."""
    calls = list(_abandoned.items())
    return any(_cpu_seconds(result) - then > _RUNAWAY_CPU_SECONDS for result, then in calls)


def _cpu_seconds(result: _Result) -> float:
    if result.thread and not result.done() and hasattr(time, "pthread_getcpuclockid"):
        return time.clock_gettime(time.pthread_getcpuclockid(result.thread))
    return 0


def _submit(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Result:
    call = functools.partial(contextvars.copy_context().run, function, *args, **kwargs)
    future = _Result()
    if not _idle_threads.acquire(blocking=False):
        threading.Thread(target=_work, name="synth-ai-callback", daemon=True).start()
    _jobs.put((call, future))
    return future


def needs_main_thread(error: BaseException | None) -> bool:
    """Whether code failed because it set a signal handler on another thread."""
    while error is not None:
        if isinstance(error, ValueError) and "main thread" in str(error):
            return True
        error = error.__context__
    return False


def sets_signal_handlers(function: Any) -> bool:
    """Whether its code, or that of a function beside it which it uses, plainly sets one."""
    pending, seen = [function], set()
    while pending:
        each = pending.pop()
        if not isinstance(each, FunctionType) or each in seen:
            continue
        seen.add(each)
        names = _names_in(each.__code__)
        used = [each.__globals__[name] for name in names if name in each.__globals__]
        used += [vars(it).get(name) for it in used if type(it) is ModuleType for name in names]
        # Code that asks which thread it is on, or catches the refusal, can do without.
        if any(it is signal.signal for it in used) and not names & {"main_thread", "ValueError"}:
            return True
        pending.append(getattr(each, "__wrapped__", None))
        for other in (it for it in used if type(it) is FunctionType):
            if inspect.unwrap(other).__module__ == each.__module__:
                pending.append(other)
    return False


def _names_in(code: CodeType) -> set[str]:
    inner = (_names_in(each) for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(*inner)


def _work() -> None:
    while True:
        try:
            _run(*_jobs.get(timeout=_IDLE_SECONDS))
        except queue.Empty:
            if _idle_threads.acquire(blocking=False):
                return


def _run(call: Callable[[], Any], future: _Result) -> None:
    future.thread = threading.get_ident()
    if not future.set_running_or_notify_cancel():
        _idle_threads.release()
        return
    try:
        settle = functools.partial(future.set_result, call())
    except BaseException as error:
        # An asyncio future cannot carry these, and SystemExit would end the caller's loop.
        if isinstance(error, StopIteration) or not isinstance(error, Exception):
            wrapped = RuntimeError(f"the call raised {error!r}")
            wrapped.__cause__ = error
            error = wrapped
        settle = functools.partial(future.set_exception, error)
    _idle_threads.release()  # First, or the caller's next call would start another thread.
    settle()


def _forget_threads() -> None:
    """A forked child has none of its parent's threads, and would wait for them for ever."""
    global _jobs, _idle_threads
    _jobs, _idle_threads = queue.SimpleQueue(), threading.Semaphore(0)
    _abandoned.clear()


os.register_at_fork(after_in_child=_forget_threads)
