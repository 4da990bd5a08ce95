"""A task app in this process."""

import asyncio
import contextlib
import logging
import os
import secrets
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from concurrent.futures import Future
from dataclasses import replace
from typing import Any
from urllib.parse import urlencode

from fastapi import FastAPI

from synth_ai import jsontext
from synth_ai.errors import AppError
from synth_ai.runtime.sandbox.settings import Confinement
from synth_ai.runtime.tracebacks import describe, user_traceback
from synth_ai.runtime.user_loop import DeadlinePassed, LoopStuck, UserLoop
from synth_ai.targets.asgi_request import AsgiRequest
from synth_ai.targets.outcomes import (
    Failure,
    Outcome,
    Spend,
    timed_out,
)
from synth_ai.targets.target import AppTarget
from synth_ai.task._context import RolloutContext, current_context
from synth_ai.task.auth import normalize_environment_api_key

log = logging.getLogger(__name__)

_KEY_VARIABLE = "ENVIRONMENT_API_KEY"
_ONE_OFF_KEY = secrets.token_hex(16)
_one_off_users: list[None] = []


class AsgiTarget(AppTarget):
    def __init__(
        self,
        app: FastAPI,
        name: str,
        loop: UserLoop,
        keys: Mapping[str, Mapping[str, str]],
        confinement: Confinement | None = None,
    ) -> None:
        """`keys` are those of model servers, which reach the app beside the request."""
        self.name = name
        self._app = app
        self._loop = loop
        self._keys, self._confinement = keys, confinement
        key = (normalize_environment_api_key() or "").encode(errors="surrogateescape")
        self._headers = [(b"x-api-key", key), (b"content-type", b"application/json")]

    async def rollout(
        self, request: dict[str, Any], timeout: float, context: RolloutContext
    ) -> Outcome:
        sent = AsgiRequest("POST", "/rollout", body=jsontext.encode(request))
        context.keys = self._keys
        outcome = await self._call(sent, timeout, context)
        if isinstance(outcome.result, Failure) and (report := context.report):
            usage, report = Spend.read(report["usage"]), report | outcome.result.report
            failure = replace(outcome.result, usage=usage, report=report)
            if context.commands:  # For its transcript.
                so_far = {"calls": report["calls"], "commands": list(map(dict, context.commands))}
                failure = replace(failure, reply=jsontext.dumps({"pipeline_metadata": so_far}))
            return outcome._replace(result=failure)
        return outcome

    async def get(self, path: str, query: list[tuple[str, Any]], timeout: float) -> str | Failure:
        # Nearly all are seeds, which need no quoting.
        pairs = (f"{k}={v}" if type(v) is int else urlencode({k: v}) for k, v in query)
        sent = AsgiRequest("GET", path, "&".join(pairs))
        return (await self._call(sent, timeout, RolloutContext(keys=self._keys))).result

    async def _call(self, request: AsgiRequest, timeout: float, context: RolloutContext) -> Outcome:
        queued_at = time.time()
        try:
            return await self._loop.run(lambda: self._send(request, context), timeout, context.desk)
        except DeadlinePassed:
            return Outcome(queued_at, timeout, timed_out(timeout))
        except LoopStuck:
            raise AppError(
                f"Stopped, since {self.name} blocks its event loop with a call that cannot be "
                "interrupted. Make the callback a plain `def`, or use --processes 1, as `resume` "
                "will by itself."
            ) from None
        except Exception as error:
            return Outcome(queued_at, None, _raised(error))

    async def _send(self, request: AsgiRequest, context: RolloutContext) -> Outcome:
        context.confinement = self._confinement
        current_context.set(context)
        started_at, started = time.time(), time.perf_counter()
        try:
            result = await request.send_to(self._app, self._headers)
        except Exception as error:
            result = _raised(error)
        return Outcome(started_at, time.perf_counter() - started, result)


@contextlib.contextmanager
def environment_key() -> Iterator[None]:
    """Make sure that the app has a key, with a one-off one if none is set."""
    if normalize_environment_api_key() not in (None, _ONE_OFF_KEY):
        yield
        return
    os.environ[_KEY_VARIABLE] = _ONE_OFF_KEY
    _one_off_users.append(None)
    try:
        yield
    finally:
        _one_off_users.pop()
        if not _one_off_users and os.environ.get(_KEY_VARIABLE) == _ONE_OFF_KEY:
            del os.environ[_KEY_VARIABLE]


@contextlib.asynccontextmanager
async def lifespan(app: FastAPI, name: str, loop: UserLoop, timeout: float) -> AsyncIterator[None]:
    """Run the app's start-up, and its shutdown on leaving."""
    has_started: Future[None] = Future()
    may_end: Future[None] = Future()
    has_started.set_running_or_notify_cancel()
    may_end.set_running_or_notify_cancel()

    async def live() -> None:
        async with app.router.lifespan_context(app):
            has_started.set_result(None)
            await asyncio.wrap_future(may_end)

    life = asyncio.ensure_future(loop.run(live, None))
    try:
        waits = (life, asyncio.wrap_future(has_started))
        await asyncio.wait(waits, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        if life.done() and (error := life.exception()):
            raise AppError(f"{name} failed to start.\n{user_traceback(error)}")
        if not has_started.done():
            raise AppError(f"{name} did not start within {timeout:g} s (see --timeout).")
        try:
            yield
        finally:
            may_end.set_result(None)
            await asyncio.wait([life], timeout=timeout)
            if not life.done():
                log.warning("The shutdown of %s took over %g s and was cut off.", name, timeout)
            elif (error := life.exception()) and not isinstance(error, LoopStuck):
                log.warning("The shutdown of %s failed: %s", name, describe(error))
    finally:
        life.cancel()


def _raised(error: Exception) -> Failure:
    # Over a network this is a 500, so it is retried as one.
    return Failure(type(error).__name__, describe(error), user_traceback(error), retryable=True)
