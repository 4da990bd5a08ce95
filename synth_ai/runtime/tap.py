"""Hearing of a response's bytes from the socket's own callback.

Waking the task that awaits them costs more than reading a chunk of a model's stream does, and
comes a round of the loop later.
"""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from typing import cast

from aiohttp import ClientResponse


class _Tap(asyncio.Protocol):
    """It stands before aiohttp's protocol for the rest of the connection's life."""

    def __init__(self, inner: asyncio.Protocol) -> None:
        self._inner = inner
        self.listener: Callable[[], None] | None = None

    def data_received(self, data: bytes) -> None:
        self._inner.data_received(data)
        if self.listener:
            self.listener()

    def eof_received(self) -> bool | None:
        return self._inner.eof_received()

    def connection_lost(self, error: Exception | None) -> None:
        self._inner.connection_lost(error)

    def pause_writing(self) -> None:
        self._inner.pause_writing()

    def resume_writing(self) -> None:
        self._inner.resume_writing()


@contextlib.contextmanager
def tapped(response: ClientResponse, listener: Callable[[], None]) -> Iterator[None]:
    """Call `listener`, which must not raise, whenever `response.content` may have more."""
    transport = response.connection and response.connection.transport
    if not transport or transport.is_closing():
        yield
        return
    if not isinstance(tap := transport.get_protocol(), _Tap):
        transport.set_protocol(tap := _Tap(cast(asyncio.Protocol, tap)))
    tap.listener = listener
    try:
        yield
    finally:
        if tap.listener is listener:  # The connection may serve another request by now.
            tap.listener = None
