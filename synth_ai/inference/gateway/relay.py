"""The answer to one request of an agent: passed on as it comes, replayed, or an error."""

import contextlib
from typing import Any

from aiohttp import web

from synth_ai import jsontext
from synth_ai.inference.assembly import Assembly
from synth_ai.inference.completion import Completion
from synth_ai.inference.dialects.dialect import Dialect, Json
from synth_ai.inference.exchange import SHOULD_RETRY

_STREAM = {"Content-Type": "text/event-stream", "Cache-Control": "no-cache"}


class _Stream(web.StreamResponse):
    _send_headers_immediately = False  # They go with the first event, in one packet.


class AgentRelay:
    """The end of a stream is held back until the call is in the log.

    Otherwise an agent that hangs up on its finish reason would lose a call that was paid for.
    """

    def __init__(self, request: web.BaseRequest, dialect: Dialect, body: Json) -> None:
        self.dialect, self.headers = dialect.name, dialect.headers(request.headers)
        self._request, self._dialect, self._body = request, dialect, body
        self._transport = request.transport
        self._is_streamed = bool(body.get("stream"))
        self._stream: web.StreamResponse | None = None
        self._is_chunked = True  # Except in HTTP/1.0.
        self._assembly: Assembly | None = None
        self._ready: list[bytes] = []
        self._held: list[bytes] = []
        self._whole: bytes | None = None

    @property
    def has_begun(self) -> bool:
        return self._stream is not None

    def begin_try(self) -> Assembly:
        self._assembly, self._whole = self._dialect.assembly(), None
        self._ready, self._held = [], []
        return self._assembly

    def take_event(self, data: bytes, event: Any) -> None:
        if self._is_streamed and self._assembly and isinstance(event, dict):
            frames = self._ready if self._assembly.finish_reason is None else self._held
            if frame := self._dialect.frame(data, event, self._body):
                frames.append(frame)

    def take_whole(self, body: bytes) -> None:
        self._whole = body

    async def begin(self) -> None:
        if self._ready:
            data, self._ready = b"".join(self._ready), []
            with contextlib.suppress(ConnectionError):  # The call is about to be cancelled for it.
                self._stream = _Stream(headers=_STREAM)
                await self._stream.prepare(self._request)
                self._is_chunked = "Transfer-Encoding" in self._stream.headers
                await self._stream.write(data)

    def flush(self) -> None:
        """It does not wait for a slow agent, who would add to the model's timings."""
        if self._stream is not None and self._ready:
            data, self._ready, transport = b"".join(self._ready), [], self._transport
            if transport and not transport.is_closing():
                transport.write(b"%x\r\n%s\r\n" % (len(data), data) if self._is_chunked else data)

    async def finish(self, completion: Completion) -> web.StreamResponse:
        dialect, body = self._dialect, self._body
        if not self._is_streamed:
            whole = self._whole or jsontext.encode(dialect.document(completion, body))
            return web.Response(body=whole, content_type="application/json")
        frames = self._ready + self._held
        if not (frames or self.has_begun):
            frames = [self._frame(event) for event in dialect.events(completion, body)]
        return await self._end(b"".join((*frames, dialect.last_line)))

    async def fail(self, status: int, message: str, details: Json) -> web.StreamResponse:
        if not self.has_begun:
            return refusal(self._dialect, status, message, details)
        return await self._end(self._frame(self._dialect.error_event(status, message, details)))

    def _frame(self, event: Json) -> bytes:
        return self._dialect.frame(jsontext.encode(event), event, self._body)

    async def _end(self, data: bytes) -> web.StreamResponse:
        if self._stream is None:
            return web.Response(body=data, headers=_STREAM)
        with contextlib.suppress(ConnectionError):
            await self._stream.write_eof(data)
        return self._stream


def refusal(dialect: Dialect, status: int, message: str, details: Json) -> web.Response:
    """Our retries are used up by now, and the SDK's would multiply them."""
    return web.Response(
        status=status,
        body=jsontext.encode(dialect.error(status, message, details)),
        content_type="application/json",
        headers={SHOULD_RETRY: "false"},
    )
