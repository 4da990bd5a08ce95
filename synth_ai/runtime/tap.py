"""Hearing of a response's bytes from the socket's own callback.

Waking the task that awaits them costs more than reading a chunk of a model's stream does, and
comes a round of the loop later.
"""

import asyncio
import contextlib
from collections.abc import Callable, Iterator

from aiohttp import ClientResponse, StreamReader
from aiohttp.client_proto import ResponseHandler
from aiohttp.http import HttpProcessingError


class Tap:
    """On one response."""

    def __init__(self, content: StreamReader) -> None:
        self.listener: Callable[[], None] | None = None  # Told of new content. It must not raise.
        self._content = content

    def end_if_garbled(self, handler: ResponseHandler) -> None:
        """aiohttp hangs up on a chunk that is not HTTP, but leaves the body's reader waiting."""
        error = handler.exception()
        if isinstance(error, HttpProcessingError) and not self._content.is_eof():
            self._content.set_exception(error)


class _Tapped(asyncio.Protocol):
    """It stands before aiohttp's protocol for the rest of the connection's life."""

    def __init__(self, handler: ResponseHandler) -> None:
        self._handler = handler
        self.tap: Tap | None = None

    def data_received(self, data: bytes) -> None:
        self._handler.data_received(data)
        if self.tap and self.tap.listener:
            self.tap.listener()

    def eof_received(self) -> None:
        self._handler.eof_received()

    def connection_lost(self, error: Exception | None) -> None:
        if self.tap:
            self.tap.end_if_garbled(self._handler)
        self._handler.connection_lost(error)

    def pause_writing(self) -> None:
        self._handler.pause_writing()

    def resume_writing(self) -> None:
        self._handler.resume_writing()


@contextlib.contextmanager
def tapped(response: ClientResponse) -> Iterator[Tap]:
    tap, protocol = Tap(response.content), None
    handler = response.connection.protocol if response.connection else None
    if handler is not None:
        tap.end_if_garbled(handler)
        if (transport := handler.transport) and not transport.is_closing():
            found = transport.get_protocol()
            protocol = found if isinstance(found, _Tapped) else _Tapped(handler)
            transport.set_protocol(protocol)
            protocol.tap = tap
    try:
        yield tap
    finally:
        tap.listener = None
        if protocol and protocol.tap is tap:  # The connection may serve another request by now.
            protocol.tap = None
