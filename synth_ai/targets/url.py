"""A task app behind a URL. aiohttp carries it, since httpx's pool collapses under load."""

import asyncio
import contextlib
import logging
import os
import time
from collections.abc import AsyncIterator, Awaitable
from dataclasses import replace
from types import SimpleNamespace
from typing import Annotated, Any, Self

import aiohttp
from aiohttp.connector import Connection
from pydantic import BaseModel, Field, InstanceOf, TypeAdapter, ValidationError, model_validator
from yarl import URL

from synth_ai import jsontext
from synth_ai.errors import ConfigError
from synth_ai.inference.calls import Desk
from synth_ai.redaction import hide_url_secrets
from synth_ai.runtime.http_client import (
    Hop,
    TooManyRedirects,
    follow_redirects,
    proxy_for,
    tls_context,
)
from synth_ai.targets.outcomes import Failure, Outcome, ReplyBody, read_response, timed_out
from synth_ai.targets.target import AppTarget
from synth_ai.task._context import RolloutContext
from synth_ai.task.vendors import _key_or_fallback  # Not `task.auth`, which loads FastAPI.

log = logging.getLogger(__name__)

_MAX_REDIRECTS = 10
_REDIRECTS = (301, 302, 303, 307, 308)
_JSON = {"Content-Type": "application/json"}
_CONNECT_SECONDS = 30
_LEAST_TICK_SECONDS = 0.05
# Below uvicorn's five seconds, so that a connection is not reused just as the server closes it.
_KEEP_ALIVE_SECONDS = 4
_BAD_LOG = "A reply of %s is kept without its calls: its log of calls cannot be read (%s: %s)."

_Text = InstanceOf[str]  # pydantic's own refuses a lone surrogate, which a model may write.
_Seconds = Annotated[float, Field(ge=-1e10, le=1e10)]  # A clock may be set back.


class _Timing(BaseModel, strict=True):
    e2el_s: _Seconds
    ttft_s: _Seconds | None
    itl_s: list[_Seconds]
    tpot_s: _Seconds | None
    hidden_tokens: int


class _Message(BaseModel, strict=True):
    content: _Text | None


class _Answer(BaseModel, strict=True):
    message: _Message
    reasoning: _Text | None
    finish_reason: _Text | None
    timing: _Timing


class _LoggedCall(BaseModel, strict=True):
    """What goes from a served app's log into the store as it is. Requests are read later."""

    role: Annotated[str, Field(min_length=1, pattern=r"^[^\x00]*$")]
    error: _Text | None
    status: Annotated[int, Field(ge=0, le=999)] | None
    started_at: _Seconds
    duration_s: _Seconds
    answer: _Answer | None

    @model_validator(mode="after")
    def _has_one_ending(self) -> Self:
        if (self.answer is None) == (self.error is None):
            raise ValueError("a call has either an answer or an error")
        return self


_CALL_LOG = TypeAdapter(list[_LoggedCall])


class _Deadline:
    """Time in which a rollout's recorded calls waited for a server does not count."""

    def __init__(self, timeout: float, desk: Desk | None) -> None:
        self._loop, self._desk = asyncio.get_running_loop(), desk
        self._due = self._loop.time() + timeout
        self.scope = asyncio.timeout(None)
        self.timer = self._loop.call_at(self._due, self._end_if_due)

    def _end_if_due(self) -> None:
        if self._desk and (left := self._due + self._desk.extra_seconds - self._loop.time()) > 0:
            self.timer = self._loop.call_later(max(left, _LEAST_TICK_SECONDS), self._end_if_due)
        else:
            self.scope.reschedule(0)


class UrlTarget(AppTarget):
    def __init__(self, base: URL, session: aiohttp.ClientSession) -> None:
        self.name = hide_url_secrets(str(base))
        self._base = base
        self._has_warned = False
        self._session = session
        self._rollout_url = self._url("/rollout")
        self._proxy = proxy_for(str(base))
        self._headers = dict(_JSON)
        if key := _key_or_fallback("ENVIRONMENT_API_KEY"):
            if not (key.isascii() and key.isprintable()):
                raise ConfigError("ENVIRONMENT_API_KEY holds characters that no header can carry.")
            self._headers["X-API-Key"] = key

    async def rollout(
        self, request: dict[str, Any], timeout: float, context: RolloutContext
    ) -> Outcome:
        outcome = await self._call(
            self._rollout_url, jsontext.encode(request), timeout, context.desk
        )
        result = outcome.result
        if isinstance(result, Failure) and result.kind in ("HTTP 404", "HTTP 405", "HTTP 501"):
            message = (
                f"POST /rollout gave {result.kind}. Is --url the base URL of a task app? "
                "A model's server goes in --inference-url."
            )
            return outcome._replace(result=replace(result, message=message, misconfigured=True))
        if isinstance(result, Failure):
            self._drop_a_bad_log(result.report)
        elif '"call_log"' in result:
            with contextlib.suppress(ValueError):  # It is reported when the reply is read.
                reply = jsontext.mapping(jsontext.loads(result))
                if self._drop_a_bad_log(jsontext.mapping(reply.get("pipeline_metadata"))):
                    return outcome._replace(result=jsontext.dumps(reply))
        return outcome

    def _drop_a_bad_log(self, report: dict[str, Any]) -> bool:
        try:
            _CALL_LOG.validate_python(report.get("call_log") or [])
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, ["call_log", *first["loc"]]))
            if not self._has_warned:
                log.warning(_BAD_LOG, self.name, place, first["msg"])
            self._has_warned = True
            del report["call_log"]
            return True
        return False

    async def get(self, path: str, query: list[tuple[str, Any]], timeout: float) -> str | Failure:
        return (await self._call(self._url(path).extend_query(query), None, timeout)).result

    def _url(self, path: str) -> URL:
        return self._base.with_path(self._base.path.rstrip("/") + path).with_query(self._base.query)

    async def _call(
        self, url: URL, body: bytes | None, timeout: float, desk: Desk | None = None
    ) -> Outcome:
        started_at, clock = time.time(), SimpleNamespace(sent=time.perf_counter())
        result: str | Failure
        deadline = _Deadline(timeout, desk)
        try:
            async with deadline.scope:
                result = await self._follow(url, body, clock)
        except (aiohttp.ClientError, OSError, ValueError) as error:
            is_deadline = type(error) is TimeoutError and error.errno is None
            result = timed_out(timeout) if is_deadline else _connection_fault(error)
        finally:
            deadline.timer.cancel()
        return Outcome(started_at, time.perf_counter() - clock.sent, result)

    async def _follow(self, url: URL, body: bytes | None, clock: SimpleNamespace) -> str | Failure:
        def send(hop: Hop) -> Awaitable[aiohttp.ClientResponse]:
            data = body if hop.has_body else None
            proxy = self._proxy if hop.is_first else proxy_for(hop.url)
            is_secure = hop.url.startswith("https") or proxy  # Authorities take 0.1 s to load.
            return self._session.request(
                "GET" if data is None else "POST",
                url if hop.is_first else hop.url,
                data=data,
                headers=self._headers if hop.may_carry_key else _JSON,
                proxy=proxy,
                ssl=tls_context() if is_secure else True,
                allow_redirects=False,
                trace_request_ctx=clock if hop.is_first else None,
            )

        try:
            response, _ = await follow_redirects(str(url), send, _REDIRECTS, _MAX_REDIRECTS)
        except TooManyRedirects:
            return Failure("redirects", f"more than {_MAX_REDIRECTS} redirects", misconfigured=True)
        async with response:
            return await _read(response)


class _Response(aiohttp.ClientResponse):
    async def start(self, connection: Connection) -> aiohttp.ClientResponse:
        protocol = connection.protocol
        await super().start(connection)
        # uvicorn closes the connection after a crash without saying so, which would fail the
        # next rollout to be sent on it.
        if self.status == 500 and protocol is not None:
            protocol.force_close()
            if self.connection is None:  # It is back in the pool already.
                protocol.close()
        return self


@contextlib.asynccontextmanager
async def connect(url: str) -> AsyncIterator[UrlTarget]:
    try:
        base = URL(url)
        base.origin()
    except ValueError:
        raise ConfigError(f"{hide_url_secrets(url)} is not a valid URL.") from None
    if base.scheme == "https":
        tls_context()  # Or else the first request would wait for it.
    tracing = aiohttp.TraceConfig()
    tracing.on_connection_create_end.append(_restart_clock)
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS)
    async with aiohttp.ClientSession(
        connector=connector,
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
        response_class=_Response,
        trace_configs=[tracing],
    ) as session:
        yield UrlTarget(base, session)


async def _restart_clock(_session: Any, context: Any, _parameters: Any) -> None:
    """Waiting for a connection is not the app's latency."""
    if context.trace_request_ctx:
        context.trace_request_ctx.sent = time.perf_counter()


async def _read(response: aiohttp.ClientResponse) -> str | Failure:
    body = ReplyBody()
    while chunk := await response.content.readany():
        if failure := body.add(chunk):
            return failure
    return read_response(response.status, body.data, response.headers.get("Retry-After"))


def _connection_fault(error: Exception) -> Failure:
    if isinstance(error, aiohttp.ClientSSLError):
        message = f"{error}. To trust a private certificate authority, set SSL_CERT_FILE"
        return Failure("connection", message, misconfigured=True)
    cause = str(error) or type(error).__name__
    if isinstance(error, aiohttp.ClientConnectorError):
        number = error.errno or 0
        reason = os.strerror(number) if number > 0 else error.strerror
        cause = f"cannot connect to {error.host}:{error.port} ({reason})"
    return Failure("connection", hide_url_secrets(cause), retryable=True, overloaded=True)
