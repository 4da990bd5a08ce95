"""The gateway's socket and routes. It serves on the loop of `background`, beside the calls."""

import asyncio
import contextlib
import logging
import os
import socket
import threading
import weakref
from collections.abc import AsyncIterator
from typing import Any

from aiohttp import web

from synth_ai import jsontext
from synth_ai.inference import background
from synth_ai.inference.calls import Desk, Refused
from synth_ai.inference.dialects import DIALECTS
from synth_ai.inference.dialects.dialect import Dialect, Json
from synth_ai.inference.errors import ModelError, ModelUnreachable
from synth_ai.inference.gateway.lease import Ask, Lease
from synth_ai.inference.gateway.relay import AgentRelay, refusal
from synth_ai.runtime.http_server import listen, url_of
from synth_ai.runtime.tracebacks import describe
from synth_ai.textfiles import MIB

log = logging.getLogger(__name__)

MAX_REQUEST_BYTES = 64 * MIB

_BACKLOG = 4096
_KEEP_ALIVE_SECONDS = 75
_CLOSING_SECONDS = 1
_STALE = (
    "This address of the synth-ai gateway has ended with its rollout, or never was one. Make the "
    "client anew in each rollout."
)
_WRONG_KEY = (
    "This key is not the one for this address of the synth-ai gateway. Use `policy.api_key`."
)
_ROUTES = f"POST {', '.join(each.path for each in DIALECTS)}, and GET /models"


class _Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Gateway:
    """It takes connections as soon as it is made, which any thread may do."""

    def __init__(self, host: str = "127.0.0.1", port: int = 0) -> None:
        listener = listen(host, port)
        self.origin, port = url_of(listener), listener.getsockname()[1]
        if host in ("0.0.0.0", "::"):
            self.origin = f"http://{socket.gethostname()}:{port}"
        elif ":" not in host:
            self.origin = f"http://{host}:{port}"
        # A Policy that an app made itself never says that it has ended.
        self._leases = weakref.WeakValueDictionary[str, Lease]()
        self._has_warned = False
        self._started = background.submit(self._start(listener))

    def lease(
        self, ask: Ask, desk: Desk, model: str | None, warnings: list[str], *, needs_key: bool
    ) -> Lease:
        lease = Lease(self.origin, ask, desk, model, warnings, needs_key=needs_key)
        self._leases[lease.name] = lease
        return lease

    async def _start(self, listener: socket.socket) -> tuple[asyncio.Server, web.Server]:
        quiet = logging.Logger(__name__)  # aiohttp logs a traceback for whatever is not HTTP.
        quiet.disabled = True
        handlers = web.Server(
            self._handle,
            handler_cancellation=True,
            keepalive_timeout=_KEEP_ALIVE_SECONDS,
            access_log=None,
            logger=quiet,
        )
        loop = asyncio.get_running_loop()
        return await loop.create_server(handlers, sock=listener, backlog=_BACKLOG), handlers

    async def _stop(self) -> None:
        server, handlers = await asyncio.wrap_future(self._started)
        server.close()
        handlers.pre_shutdown()
        await handlers.shutdown(_CLOSING_SECONDS)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        name, _, route = request.path.strip("/").partition("/")
        route = f"/{route}"
        dialect, lease = _dialect_at(route), self._leases.get(name)
        try:
            if lease is None or lease.ask is None:
                raise _Refusal(401, _STALE)
            if not lease.admits(request.headers):
                raise _Refusal(401, _WRONG_KEY)
            if request.method == "GET" and "models" in route.split("/"):
                return web.json_response(_models(lease.model, is_list=route.endswith("/models")))
            if dialect is None or request.method != "POST":
                asked = f"{request.method} {route[:200]}"
                raise _Refusal(404, f"The synth-ai gateway has no {asked}. It has {_ROUTES}.")
            return await _call(request, lease, dialect, await _body(request, dialect))
        except _Refusal as error:
            self._tell_of(error, lease)
            return refusal(dialect or DIALECTS[0], error.status, str(error), {})

    def _tell_of(self, error: _Refusal, lease: Lease | None) -> None:
        """An agent may catch the error, and be scored without the answer."""
        if lease and lease.ask:
            if (warning := f"The agent got a {error.status}: {error}") not in lease.warnings:
                lease.warnings.append(warning)
        elif not self._has_warned:
            self._has_warned = True
            log.warning("A call got a 401, so scores may not be the model's. %s", error)


def _dialect_at(route: str) -> Dialect | None:
    """By its end alone, since one SDK adds `/v1` to a base and another does not."""
    for dialect in DIALECTS:
        if route.endswith(dialect.path):
            return dialect
    return None


async def _body(request: web.BaseRequest, dialect: Dialect) -> Json:
    too_large = f"The request is over the gateway's limit of {MAX_REQUEST_BYTES // MIB} MiB."
    if (request.content_length or 0) > MAX_REQUEST_BYTES:
        raise _Refusal(413, too_large)
    if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    data = bytearray()
    try:
        while chunk := await request.content.readany():
            data += chunk
            if len(data) > MAX_REQUEST_BYTES:
                raise _Refusal(413, too_large)
        body = jsontext.loads(data.decode("utf-8-sig"))
    except (ValueError, web.RequestPayloadError) as error:
        raise _Refusal(400, f"The request is not JSON in UTF-8: {error}") from None
    if not isinstance(body, dict):
        raise _Refusal(400, "The request must be a JSON object.")
    if fault := dialect.fault(body):
        raise _Refusal(400, fault)
    return body


async def _call(
    request: web.BaseRequest, lease: Lease, dialect: Dialect, body: Json
) -> web.StreamResponse:
    relay, task = AgentRelay(request, dialect, body), asyncio.current_task()
    assert task is not None
    try:
        lease.requests.add(task)
        try:
            if (ask := lease.ask) is None:
                raise Refused
            completion = await ask(dialect, body, relay)
        finally:
            lease.requests.discard(task)
        return await relay.finish(completion)
    except ModelError as error:
        return await relay.fail(_status(error), str(error), error.details)
    except Refused:
        return await relay.fail(401, _STALE, {})
    except asyncio.CancelledError:
        if lease.ask or request.transport is None:
            raise
        # A sync agent outlives its rollout, and would take a dropped connection for a hiccup.
        task.uncancel()
        return await relay.fail(401, _STALE, {})
    except Exception as error:
        log.exception("The gateway failed on a request.")
        return await relay.fail(500, f"The synth-ai gateway failed: {describe(error)}", {})


def _status(error: ModelError) -> int:
    if error.status and 400 <= error.status < 600:
        return error.status
    is_the_servers = type(error) in (ModelError, ModelUnreachable)
    return 502 if is_the_servers else 400


def _models(model: str | None, *, is_list: bool) -> Json:
    """With the fields of both vendors."""
    entry: dict[str, Any] = {"id": model, "object": "model", "created": 0, "owned_by": "synth-ai"}
    entry |= {"type": "model", "display_name": model, "created_at": "1970-01-01T00:00:00Z"}
    ends = {"has_more": False, "first_id": model, "last_id": model}
    return {"object": "list", "data": [entry] * bool(model), **ends} if is_list else entry


# By process id, as the thread that serves them is.
_own: dict[int, Gateway] = {}
_starting = threading.Lock()


def own_gateway() -> Gateway:
    """The one on loopback, which starts when it is first needed and lasts as the process does."""
    with _starting:
        if os.getpid() not in _own:
            _own[os.getpid()] = gateway = Gateway()
            background.resources().push_async_callback(gateway._stop)
        return _own[os.getpid()]


@contextlib.asynccontextmanager
async def gateway_at(host: str, port: int) -> AsyncIterator[Gateway]:
    """Raises ConfigError if it cannot listen there."""
    gateway = Gateway(host, port)
    try:
        yield gateway
    finally:
        await asyncio.wrap_future(background.submit(gateway._stop()))
