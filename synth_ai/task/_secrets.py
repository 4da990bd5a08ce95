"""Keeping keys out of a served app's error replies and output."""

import contextlib
import functools
import os
import sys
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import Any, TextIO

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from synth_ai import jsontext
from synth_ai.redaction import MASK, Redactor, secrets_in

# Where a route leaves the request's body in its scope, since a body can carry keys too.
BODY = "synth_ai.body"

_serving: ContextVar[Scope | None] = ContextVar("serving", default=None)


class RedactErrors:
    """ASGI middleware that masks keys in replies with a status of 400 or more."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        # Never reset: the server logs an exception after this call, in the same task.
        _serving.set(scope)
        held: list[Message] = []

        async def send_redacted(message: Message) -> None:
            if not held and message.get("status", 0) < 400:
                await send(message)
                return
            held.append(message)
            if len(held) > 1 and not message.get("more_body"):
                for redacted in _redact_reply(held, _redactor(scope)):
                    await send(redacted)

        await self.app(scope, receive, send_redacted)


def _redact_reply(reply: list[Message], redactor: Redactor) -> list[Message]:
    start, body = reply[0], b"".join(part.get("body", b"") for part in reply[1:])
    headers = MutableHeaders(
        raw=[
            (name, value if name.startswith(b"content-") else _redact_bytes(value, redactor))
            for name, value in start.get("headers", ())
        ]
    )
    if body and "content-encoding" not in headers:
        try:
            parsed = jsontext.loads(body.decode())
            body = jsontext.dumps(_redact_strings(parsed, redactor)).encode()
        except (ValueError, RecursionError):
            body = _redact_bytes(body, redactor)
        headers["content-length"] = str(len(body))
    return [{**start, "headers": headers.raw}, {"type": "http.response.body", "body": body}]


def _redact_bytes(content: bytes, redactor: Redactor) -> bytes:
    text = content.decode(errors="surrogateescape")
    return redactor.message(text).encode(errors="surrogateescape")


def _redact_strings(value: Any, redactor: Redactor) -> Any:
    if isinstance(value, dict):
        return {
            redactor.text(key): (
                MASK if redactor.is_password(key, item) else _redact_strings(item, redactor)
            )
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_redact_strings(item, redactor) for item in value]
    return redactor.message(value) if isinstance(value, str) else value


def _redactor(scope: Scope | None) -> Redactor:
    """For the keys in the environment and in the request."""
    secrets: list[str] = []
    if scope is not None:
        secrets += secrets_in(dict(Headers(scope=scope)))
        with contextlib.suppress(KeyError, ValueError, RecursionError):
            secrets += secrets_in(jsontext.loads(scope[BODY].decode()))
    parts = (part.strip() for secret in secrets for part in secret.split(","))
    return _redactor_of(tuple(parts), tuple(os.environb.items()))


@functools.lru_cache(maxsize=1)
def _redactor_of(secrets: tuple[str, ...], _environment: object) -> Redactor:
    return Redactor.from_environment(*secrets)


class _RedactedStream:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(_redactor(_serving.get()).message(text) if text.strip() else text)
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def redact_output() -> None:
    """From now on, mask keys in whatever this process prints or logs to the terminal."""
    for name in ("stdout", "stderr"):
        if not isinstance(stream := getattr(sys, name), _RedactedStream):
            setattr(sys, name, _RedactedStream(stream))


@contextlib.contextmanager
def redacted_output() -> Iterator[None]:
    before = sys.stdout, sys.stderr
    redact_output()
    try:
        yield
    finally:
        sys.stdout, sys.stderr = before
