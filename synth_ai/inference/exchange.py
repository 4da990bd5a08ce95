"""One try at a call: the HTTP request, its redirects and its clock."""

import asyncio
import contextlib
import functools
import os
import weakref
from time import perf_counter
from typing import Any
from urllib.parse import urlsplit

import aiohttp

from synth_ai.inference import background
from synth_ai.inference.assembly import error_text, with_details
from synth_ai.inference.backoff import is_retryable_status, parse_retry_after
from synth_ai.inference.calls import CHAT
from synth_ai.inference.completion import Completion
from synth_ai.inference.errors import ModelError, ModelUnreachable
from synth_ai.inference.reader import Relay, ReplyReader, parsed_or_text
from synth_ai.inference.servers import key_headers, origin
from synth_ai.runtime.http_client import (
    BadRedirect,
    Hop,
    TooManyRedirects,
    follow_redirects,
    proxy_for,
    tls_context,
)
from synth_ai.runtime.tap import tapped

CONNECT_SECONDS = 30
# A rollout's own deadline comes first. This frees a call that nobody waits for any more.
SILENCE_SECONDS = 3600
MAX_REDIRECTS = 5
SHOULD_RETRY = "X-Should-Retry"  # OpenAI's and Anthropic's SDKs obey it, and our gateway sends it.

_REDIRECTS = (301, 302, 307, 308)
_MAX_ERROR_BYTES = 65536
_GOODBYE_SECONDS = 0.1
_BILL_SECONDS = 2  # For the usage that follows a reply which the server gave up on.
_DROPPED = (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, ConnectionResetError)
_BROKEN = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)


_used_connections = weakref.WeakSet[asyncio.BaseProtocol]()


class _Body(aiohttp.BytesPayload):
    """It notes when it is written, so that connecting and waiting our turn are not timed.

    aiohttp's tracing would tell the same, for a tenth of what a request costs.
    """

    sent_at = 0.0
    reused_connection = False

    async def write(self, writer: Any) -> None:
        self.sent_at, self.reused_connection = perf_counter(), writer.protocol in _used_connections
        _used_connections.add(writer.protocol)
        await super().write(writer)

    async def write_with_length(self, writer: Any, content_length: int | None) -> None:
        await self.write(writer)


async def exchange(
    url: str, payload: bytes, api_key: str | None, relay: Relay | None = None
) -> Completion:
    """Send the request once. An error's message says what the server did, without naming it."""
    sent = 0.0

    async def send(hop: Hop) -> aiohttp.ClientResponse:
        nonlocal sent
        headers = dict(relay.headers) if relay else {}
        if api_key and hop.may_carry_key:
            headers |= key_headers(hop.url, api_key, relay.dialect if relay else CHAT)
        response, sent = await _send(hop.url, payload, headers)
        return response

    reading: _Reading | None = None
    try:
        async with asyncio.timeout(SILENCE_SECONDS) as limit:
            response, last = await follow_redirects(url, send, _REDIRECTS, MAX_REDIRECTS)
            async with response:
                if not 200 <= response.status < 300:
                    had_key = api_key is not None and last.may_carry_key
                    raise await _refusal(response, had_key=had_key)
                reading = _Reading(response, sent, relay, limit)
                await reading.to_the_end()
    except TooManyRedirects:
        raise ModelError(f"redirected the request more than {MAX_REDIRECTS} times") from None
    except BadRedirect as error:
        raise ModelError(str(error)) from None
    except TimeoutError:
        if reading is None:
            raise ModelError(f"sent nothing for {SILENCE_SECONDS} s", transient=True) from None
    assert reading
    return reading.completion()


async def _send(
    url: str, payload: bytes, more_headers: dict[str, str]
) -> tuple[aiohttp.ClientResponse, float]:
    headers = {
        "Accept": "text/event-stream, application/json",
        # Compression makes proxies hold chunks back.
        "Accept-Encoding": "identity",
        "User-Agent": "synth-ai",
        **more_headers,
    }
    proxy = proxy_for(url)
    keep_alive, secure = True, urlsplit(url).scheme == "https"
    while True:
        body, began_at = _Body(payload, content_type="application/json"), perf_counter()
        try:
            session, tls = _session(os.getpid(), keep_alive), tls_context() if secure else True
            response = await session.post(
                url,
                data=body,
                headers=headers,
                proxy=proxy,
                ssl=tls,
                allow_redirects=False,
            )
        except (aiohttp.ClientError, OSError, ValueError) as error:
            if not (body.reused_connection and isinstance(error, _DROPPED)):
                failure = _connection_error(error, proxy)
                failure.is_disconnected = failure.transient
                raise failure from None
            # A kept connection may be dead: llama-server closes it after a stream, although it
            # promised not to. That is no failure of the call, which goes again on a new one.
            keep_alive = False
        else:
            return response, body.sent_at or began_at


class _Reading:
    """Of a successful reply. It moves `limit` as the reply goes on, and ends the wait with it."""

    def __init__(
        self,
        response: aiohttp.ClientResponse,
        sent: float,
        relay: Relay | None,
        limit: asyncio.Timeout,
    ) -> None:
        self._response, self._sent, self._relay, self._limit = response, sent, relay, limit
        self._reader = ReplyReader(relay)
        self._limit_moved_at = 0.0
        self._is_whole = False
        self._error: Exception | None = None

    async def to_the_end(self) -> None:
        content, relay = self._response.content, self._relay
        with contextlib.suppress(*_BROKEN), tapped(self._response) as tap:
            while relay and not (relay.has_begun or self._reader.done or content.at_eof()):
                self._take(await content.readany())
                if not self._reader.done:
                    await relay.begin()
            self._take_all()
            if not content.is_eof():
                tap.listener = self._on_data
                await content.wait_eof()
                self._take_all()
            self._is_whole = True

    def completion(self) -> Completion:
        if self._error:
            try:
                raise self._error
            finally:
                self._error = None  # Its traceback holds us.
        return self._reader.completion(broken=not self._is_whole)

    def _on_data(self) -> None:
        try:
            self._take_all()
        except Exception as error:
            self._error = None if isinstance(error, _BROKEN) else error
            self._allow(0)

    def _take_all(self) -> None:
        while not self._error and (data := self._response.content.read_nowait()):
            self._take(data)

    def _take(self, data: bytes) -> None:
        reader, at = self._reader, perf_counter() - self._sent
        if reader.done or not data:
            return
        reader.feed(data, at)
        if self._relay:
            self._relay.flush()
        if reader.done:
            # The body's end follows [DONE] closely. Only once it is read is the connection kept.
            self._allow(_GOODBYE_SECONDS)
        elif reader.has_failed:
            self._allow(_BILL_SECONDS)
        elif at - self._limit_moved_at > SILENCE_SECONDS / 100:  # A new timer is dear.
            self._limit_moved_at = at
            self._allow(SILENCE_SECONDS)

    def _allow(self, seconds: float) -> None:
        if not (self._limit.expired() or self._response.content.is_eof()):
            self._limit.reschedule(asyncio.get_running_loop().time() + seconds)


async def _refusal(response: aiohttp.ClientResponse, *, had_key: bool) -> ModelError:
    body = b""
    with contextlib.suppress(aiohttp.ClientError, OSError):
        while len(body) < _MAX_ERROR_BYTES and (data := await response.content.readany()):
            body += data
    parsed = parsed_or_text(body[:_MAX_ERROR_BYTES])
    said = error_text(parsed) or response.reason
    hint = ""
    if response.status in (401, 403) and not had_key:
        hint = " to a call with no key (set INFERENCE_API_KEY, or api_key_env beside inference_url)"
    is_final = response.headers.get(SHOULD_RETRY) == "false"
    error = ModelError(
        f"answered {response.status}{hint}: {said}",
        status=response.status,
        transient=is_retryable_status(response.status) and not is_final,
        retry_after=_wait_asked_for(response),
    )
    return with_details(error, parsed)


def _wait_asked_for(response: aiohttp.ClientResponse) -> float | None:
    """OpenAI and Azure also say it in milliseconds, which their own clients read first."""
    if milliseconds := parse_retry_after(response.headers.get("Retry-After-Ms")):
        return milliseconds / 1000
    return parse_retry_after(response.headers.get("Retry-After"))


def _connection_error(error: Exception, proxy: str | None) -> ModelError:
    route = f" through the proxy {origin(proxy)}" if proxy else ""
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return ModelUnreachable(
            f"has a certificate that is not trusted ({error.certificate_error}). "
            "For a private authority, set SSL_CERT_FILE."
        )
    if isinstance(error, aiohttp.ClientConnectorError):
        cause = error.os_error
        refused = isinstance(cause, ConnectionRefusedError)
        reason = "connection refused. Is it running?" if refused else cause.strerror or cause
        transient = not isinstance(error, aiohttp.ClientSSLError)
        return ModelUnreachable(f"cannot be reached{route}: {reason}", transient=transient)
    if isinstance(error, aiohttp.ConnectionTimeoutError):
        return ModelUnreachable(
            f"cannot be reached{route}: no connection within {CONNECT_SECONDS} s", transient=True
        )
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return ModelUnreachable(
            f"cannot be reached{route}, which answered {error.status}",
            transient=is_retryable_status(error.status),
        )
    if isinstance(error, aiohttp.ClientResponseError):
        return ModelError(f"does not speak HTTP: {error.message}", transient=True)
    if isinstance(error, _DROPPED):
        return ModelError(f"closed the connection{route} without answering", transient=True)
    if isinstance(error, OSError):
        return ModelUnreachable(f"cannot be called: {error}. Check SSL_CERT_FILE and SSL_CERT_DIR.")
    return ModelUnreachable(f"cannot be called{route}: {type(error).__name__}: {error}")


@functools.cache
def _session(process: int, keep_alive: bool) -> aiohttp.ClientSession:
    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, force_close=not keep_alive),
        timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
    )
    background.resources().push_async_callback(session.close)
    return session
