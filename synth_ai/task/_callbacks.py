"""Calling an app's functions, sync or async, without holding up the event loop."""

import inspect
from collections.abc import AsyncIterable, Callable, Iterator
from typing import Any

from synth_ai.runtime.threads import needs_main_thread, run_in_thread, sets_signal_handlers
from synth_ai.task._context import current_context

ONE_AT_A_TIME = (
    "The app is a plain `def` that needs the main thread, so its rollouts run one at a time. "
    "An `async def` that awaits its model calls has that thread, and keeps the concurrency."
)
# What code says when it was written to run on the loop's thread and finds itself on another.
_WRONG_THREAD = ("no running event loop", "no current event loop", "in that same thread")


class WrongThread(Exception):
    """The function needed the loop's thread, and found that out too late to be started again."""


class Callback:
    """A function of the app. If it returns an iterator, the caller gets a list."""

    def __init__(self, function: Callable[..., Any], written: Any = None) -> None:
        """`written` is the user's own function, if `function` only leads to it."""
        self._function = function
        self._is_async = inspect.iscoroutinefunction(function)
        self._parameters = _parameters(function)
        self._needs_loop = sets_signal_handlers(written or function)

    @property
    def is_serialised(self) -> bool:
        return self._needs_loop and not self._is_async

    def keep_on_loop(self) -> None:
        self._needs_loop = True

    def keyword(self, name: str, value: Any) -> dict[str, Any]:
        """The keyword argument, if it has a value and the function declares it."""
        return {name: value} if value is not None and name in self._parameters else {}

    async def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._is_async or self._needs_loop:
            result = self._call(args, kwargs)
        else:
            try:
                result = await run_in_thread(self._call, args, kwargs)
            except Exception as error:
                if not _needs_the_loop(error):
                    raise
                self.keep_on_loop()
                if (context := current_context.get()) and context.has_model_answered:
                    raise WrongThread(
                        f"{error}. The model had answered, so the function was not run again. "
                        "Later rollouts get the main thread, as this one will on `resume`"
                    ) from error
                result = self._call(args, kwargs)
        if inspect.isawaitable(result):
            result = await result
        if isinstance(result, AsyncIterable):
            return [item async for item in result]
        return result

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = self._function(*args, **kwargs)
        return list(result) if isinstance(result, Iterator) else result


async def run_hook(hook: Callable[..., Any], app: Any) -> None:
    """Hooks run on the loop, where they may start tasks and set signal handlers."""
    result = hook(app) if _parameters(hook) else hook()
    if inspect.isawaitable(result):
        await result


def _needs_the_loop(error: Exception) -> bool:
    return needs_main_thread(error) or any(text in str(error) for text in _WRONG_THREAD)


def _parameters(function: Callable[..., Any]) -> frozenset[str]:
    try:
        return frozenset(inspect.signature(function).parameters)
    except (TypeError, ValueError):
        return frozenset()
