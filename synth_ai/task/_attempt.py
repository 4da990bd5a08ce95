"""One attempt inside the route: what it says of a failure, and when a served one ends."""

import asyncio
import copy
import logging
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from fastapi import HTTPException, Request, Response
from fastapi.responses import PlainTextResponse
from starlette.types import Scope

from synth_ai import jsontext
from synth_ai.inference import background
from synth_ai.inference.call_log import CallLog
from synth_ai.inference.calls import Call
from synth_ai.jsontext import mapping
from synth_ai.redaction import Redactor
from synth_ai.runtime.tracebacks import describe, user_traceback
from synth_ai.task._callbacks import WrongThread
from synth_ai.task._context import RolloutContext, current_context
from synth_ai.task._secrets import _redactor
from synth_ai.task.auth import is_api_key_header_authorized
from synth_ai.task.contracts import RolloutResponse
from synth_ai.task.errors import http_exception
from synth_ai.task.json import _Plain

log = logging.getLogger(__name__)

Play = Callable[[], Awaitable[Any]]

_CATCH_IT = (
    "The app raised an exception after the model had answered, so that rollout is not tried "
    "again. If the answer is the cause, catch the exception and return a score."
)
_CLIENT_GONE = 499  # As nginx logs it. Nobody is there to read it.
_SEE_THE_LOG = "The app raised an exception, which is in its log and goes to a holder of its key."
_CRASH = "synth_ai.crash"  # Where a request's scope holds the reply to an uncaught exception.
_UNWATCHED_SECONDS = 0.02  # A quicker rollout is spared the cost of a task that watches.


async def in_engine(play: Play, context: RolloutContext) -> Any:
    """The engine sees the calls and the exception by itself."""
    try:
        return await play()
    except Exception as error:
        if "retryable" in _error_of(error) or not context.has_model_answered:
            raise
        raise _described(error, context) from None


async def served(play: Play, request: Request) -> Any:
    """The log of calls goes back with the reply. With a failure, only to a holder of the key."""
    context = RolloutContext(calls := _MaskedLog(request.scope))
    try:
        reply = await _while_connected(play, request, context)
    except Exception as error:
        failure = _for_the_caller(error, request, context, await calls.finished())
        if failure is None:
            raise
        if not (context.has_model_answered or isinstance(error, HTTPException)):
            request.scope[_CRASH] = failure  # The app's own handlers and the server see it first.
            raise
        if not isinstance(error, HTTPException):
            log.warning("A rollout failed.\n%s", user_traceback(error))
        raise failure from None
    return _with_log(reply, entries) if (entries := await calls.finished()) else reply


async def answer_a_crash(request: Request, _error: Exception) -> Response:
    """The last word on an exception that nothing caught."""
    if failure := request.scope.get(_CRASH):
        body = jsontext.encode({"detail": failure.detail})
        return Response(body, failure.status_code, media_type="application/json")
    return PlainTextResponse("Internal Server Error", 500)


class _MaskedLog(CallLog):
    """It masks before it packs, which may cut a key in two and counts characters."""

    def __init__(self, scope: Scope) -> None:
        super().__init__()
        self._scope = scope

    async def finished(self) -> list[Any]:
        """The entries, with those of the calls that were still in flight."""
        self.close()
        if self._performing:
            await background.settle()
        return list(self.entries)

    @cached_property
    def _redactor(self) -> Redactor:
        return _redactor(self._scope)

    def _record(self, call: Call) -> None:
        redactor, request, answer = self._redactor, call.request, call.completion
        if redactor.suspects_within(request):
            request = redactor.tree(request)
        if answer:  # The copy also keeps the app's later changes out of the log.
            said = redactor.tree([answer.message, answer.reasoning, answer.document])
            answer = replace(answer, message=said[0], reasoning=said[1], document=said[2])
        super()._record(replace(call, request=request, completion=answer))


async def _while_connected(play: Play, request: Request, context: RolloutContext) -> Any:
    watching: asyncio.TimerHandle | asyncio.Task[None]

    async def watch() -> None:
        if (await request.receive())["type"] != "http.disconnect":
            return  # The body has been read, so this is a host that will never say.
        context.desk.close()  # The app may catch its cancellation, but it can spend no more.
        deadline.reschedule(0)

    def start_watching() -> None:
        nonlocal watching
        watching = asyncio.create_task(watch())

    # Set up before the context is: the server may hand the watcher's on to later requests.
    watching = asyncio.get_running_loop().call_later(_UNWATCHED_SECONDS, start_watching)
    token = current_context.set(context)
    try:
        async with asyncio.timeout(None) as deadline:
            return await play()
    except TimeoutError:
        if not deadline.expired():
            raise
    finally:
        watching.cancel()
        context.desk.close()
        current_context.reset(token)
    extra = {"retryable": True}
    raise http_exception(_CLIENT_GONE, "client_gone", "The client has gone.", extra=extra)


def _with_log(reply: Any, entries: list[Any]) -> Any:
    """A copy, since the app may give the same object again."""
    if isinstance(reply, RolloutResponse):
        metadata = {**reply.pipeline_metadata, "call_log": entries}
        return reply.model_copy(update={"pipeline_metadata": metadata})
    if not isinstance(reply, Mapping):
        return reply
    metadata = {**mapping(reply.get("pipeline_metadata")), "call_log": entries}
    return (_Plain if type(reply) is _Plain else dict)(reply, pipeline_metadata=metadata)


def _for_the_caller(
    error: Exception, request: Request, context: RolloutContext, entries: list[Any]
) -> HTTPException | None:
    """None if the error is to go on as it is, as any does of an app that has no Policy."""
    if not context.meters:
        return None
    is_trusted, is_final = is_api_key_header_authorized(request), context.has_model_answered
    if isinstance(error, HTTPException) and ("retryable" in _error_of(error) or not is_final):
        if not (is_trusted and entries and _error_of(error)):
            return None
        failure = HTTPException(error.status_code, copy.deepcopy(error.detail), error.headers)
    elif is_trusted or is_final:
        failure = _described(error, context)
    else:
        return None
    if not is_trusted:
        del _error_of(failure)["exception"]
        _error_of(failure)["message"] = _SEE_THE_LOG
    elif entries:
        _error_of(failure)["call_log"] = entries
    return failure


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
