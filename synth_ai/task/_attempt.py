"""One attempt inside the route: what it says of a failure, and when a served one ends."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Any

from fastapi import HTTPException, Request

from synth_ai.inference.call_log import CallLog
from synth_ai.jsontext import mapping
from synth_ai.runtime.tracebacks import describe, user_traceback
from synth_ai.task._callbacks import WrongThread
from synth_ai.task._context import RolloutContext, current_context
from synth_ai.task.contracts import RolloutResponse
from synth_ai.task.errors import http_exception

log = logging.getLogger(__name__)

Play = Callable[[], Awaitable[Any]]

_CATCH_IT = (
    "The app raised an exception after the model had answered, so that rollout is not tried "
    "again. If the answer is the cause, catch the exception and return a score."
)
_CLIENT_GONE = 499  # As nginx logs it. Nobody is there to read it.


async def in_engine(play: Play, context: RolloutContext) -> Any:
    """The engine sees the calls and the exception by itself."""
    try:
        return await play()
    except Exception as error:
        if "retryable" in _error_of(error) or not context.has_model_answered:
            raise
        raise _described(error, context) from None


async def served(play: Play, request: Request, *, is_trusted: bool) -> Any:
    """The log of calls goes back with the reply. With a failure, only to a holder of the key."""
    context = RolloutContext(calls := CallLog())
    token = current_context.set(context)
    try:
        reply = await _while_connected(play, request, calls)
    except Exception as error:
        failure = error
        if context.meters and "retryable" not in _error_of(error):
            if not isinstance(error, HTTPException):
                log.exception("A rollout failed")
            if context.has_model_answered or not isinstance(error, HTTPException):
                failure = _described(error, context)
        if not is_trusted:
            _error_of(failure).pop("exception", None)
        elif calls.entries:
            _error_of(failure)["call_log"] = calls.entries
        if failure is error:
            raise
        raise failure from None
    finally:
        calls.close()
        current_context.reset(token)
    if calls.entries and isinstance(reply, RolloutResponse):
        reply.pipeline_metadata["call_log"] = calls.entries
    elif calls.entries and isinstance(reply, dict):
        metadata = mapping(reply.get("pipeline_metadata"))
        reply["pipeline_metadata"] = {**metadata, "call_log": calls.entries}
    return reply


async def _while_connected(play: Play, request: Request, calls: CallLog) -> Any:
    async def watch() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        calls.close()  # The app may catch its cancellation, but it can spend no more.
        deadline.reschedule(0)

    try:
        async with asyncio.timeout(None) as deadline:
            watching = asyncio.create_task(watch())
            try:
                return await play()
            finally:
                watching.cancel()
    except TimeoutError:
        if not deadline.expired():
            raise
    extra = {"retryable": True}
    raise http_exception(_CLIENT_GONE, "client_gone", "The client has gone.", extra=extra)


def _error_of(error: Exception) -> dict[str, Any]:
    detail: Any = error.detail if isinstance(error, HTTPException) else None
    return mapping(mapping(detail).get("error"))


def _described(error: Exception, context: RolloutContext) -> HTTPException:
    """Once the model has answered, another try would be another chance for it."""
    report, is_final = context.report, context.has_model_answered
    raised = {"type": type(error).__name__, "traceback": user_traceback(error)}
    extra = {"retryable": not is_final, "exception": raised, **report}
    if is_final and not isinstance(error, WrongThread):
        extra["warnings"] = [*report.get("warnings", ()), _CATCH_IT]
    return http_exception(500, "app_error", describe(error), extra=extra)
