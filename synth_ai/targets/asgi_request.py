"""One request to an ASGI app. `httpx.ASGITransport` makes trivial rollouts a tenth slower."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

from starlette.types import ASGIApp, Message

from synth_ai.targets.outcomes import Failure, ReplyBody, read_response
from synth_ai.task._shortcut import SENT

Headers = Sequence[tuple[bytes, bytes]]

_HOST = "task-app"


class _TooLarge(Exception):
    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class AsgiRequest(NamedTuple):
    method: str
    path: str
    query: str = ""
    body: bytes = b""

    async def send_to(self, app: ASGIApp, headers: Headers) -> str | Failure:
        """Raises what the app raises, also after it has replied."""
        length = [(b"content-length", b"%d" % len(self.body))] if self.body else []
        scope = {
            "type": "http",
            "asgi": {"version": "3.0"},
            "http_version": "1.1",
            "method": self.method,
            "scheme": "http",
            "path": self.path,
            "raw_path": self.path.encode(),
            "root_path": "",
            "query_string": self.query.encode(),
            "headers": [(b"host", _HOST.encode()), *headers, *length],
            "server": (_HOST, None),
            "client": ("127.0.0.1", 123),
            SENT: (app, self.body),
        }
        link = _Link(self.body)
        try:
            await app(scope, link.receive, link.send)
        except _TooLarge as error:
            return error.failure
        return link.result()


class _Link:
    def __init__(self, body: bytes) -> None:
        self._unread: bytes | None = body
        self._head: Message = {}
        self._body = ReplyBody()
        self._complete = asyncio.Event()

    async def receive(self) -> Message:
        if self._unread is None:
            await self._complete.wait()
            return {"type": "http.disconnect"}
        body, self._unread = self._unread, None
        return {"type": "http.request", "body": body, "more_body": False}

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self._head = message
        elif message["type"] == "http.response.body":
            if failure := self._body.add(message.get("body", b"")):
                raise _TooLarge(failure)
            if not message.get("more_body"):
                self._complete.set()

    def result(self) -> str | Failure:
        if not (self._head and self._complete.is_set()):
            raise RuntimeError("the app returned without a whole reply")
        status = self._head["status"]
        body: bytes | bytearray = self._body.data
        headers = {name.lower(): value for name, value in self._head.get("headers", ())}
        if b"content-encoding" in headers:
            import httpx

            body = httpx.Response(status, headers=headers, content=bytes(body)).content
        return read_response(status, body, headers.get(b"retry-after", b"").decode("latin-1"))
