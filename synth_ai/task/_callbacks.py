"""Calling an app's functions, sync or async, without holding up the event loop."""

import inspect
from collections.abc import AsyncIterable, Callable, Iterator
from typing import Any

from synth_ai.threads import needs_main_thread, run_in_thread

# What code says when it was written to run on the loop's thread and finds itself on another.
_WRONG_THREAD = ("no running event loop", "no current event loop", "in that same thread")


class Callback:
    """A function of the app. If it returns an iterator, the caller gets a list."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._on_loop = inspect.iscoroutinefunction(function)
        self._parameters = _parameters(function)

    def keyword(self, name: str, value: Any) -> dict[str, Any]:
        """The keyword argument, if it has a value and the function declares it."""
        return {name: value} if value is not None and name in self._parameters else {}

    async def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._on_loop:
            result = self._call(args, kwargs)
        else:
            try:
                result = await run_in_thread(self._call, args, kwargs)
            except Exception as error:
                if not _needs_the_loop(error):
                    raise
                self._on_loop = True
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
