"""Calls from one of our processes to another, many at once, over a socket pair."""

import asyncio
import contextlib
import itertools
import pickle
import socket
import traceback
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, Self

from synth_ai.errors import SynthError

_LENGTH_BYTES = 8


class Closed(Exception):
    """The other process has gone."""


class Ended(NamedTuple):
    """What a call gives when its worker did not live to answer."""

    # `crashed`; `frozen` past a time limit; `stuck` in another call; `lost` with its actor or
    # node; `gone` before the call arrived; or `spent`, and so taking no new call.
    how: str
    cause: str = ""
    last_output: str | None = None


SPENT = Ended("spent", "a call whose time is up still computes")


def frame(message: Any) -> bytes:
    body = pickle.dumps(message)
    return len(body).to_bytes(_LENGTH_BYTES) + body


def receive(link: socket.socket) -> Any:
    """One frame, for a process that has no event loop yet."""

    def read(count: int) -> bytes:
        return link.recv(count, socket.MSG_WAITALL)

    return pickle.loads(read(int.from_bytes(read(_LENGTH_BYTES))))


class Channel:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer
        self._numbers = itertools.count()
        self._waiting: dict[int, asyncio.Future[tuple[Any, Exception | None]]] = {}

    @classmethod
    async def over(cls, link: socket.socket) -> Self:
        return cls(*await asyncio.open_connection(sock=link))

    def send(self, message: Any) -> None:
        if not self._writer.is_closing():
            self._writer.write(frame(message))

    def close(self) -> None:
        self._writer.close()
        for answer in self._waiting.values():
            if not answer.done():
                answer.set_result((None, Closed()))

    async def call(self, *arguments: Any) -> Any:
        """What the other side's handler gives or raises. Needs `listen` to be running."""
        if self._writer.is_closing():
            raise Closed
        number = next(self._numbers)
        self._waiting[number] = answer = asyncio.get_running_loop().create_future()
        try:
            self.send((number, arguments))
            value, error = await answer
        finally:
            del self._waiting[number]
        if error:
            raise error
        return value

    async def listen(self) -> None:
        """Hand out answers until either side closes."""
        while message := await self._next():
            if (answer := self._waiting.get(message[0])) and not answer.done():
                answer.set_result(message[1:])
        self.close()

    async def serve(self, handler: Callable[..., Awaitable[Any]]) -> None:
        """Answer calls until the other side closes, and then cancel those that remain."""
        tasks: set[asyncio.Task[None]] = set()
        try:
            while message := await self._next():
                tasks.add(task := asyncio.create_task(self._answer(handler, *message)))
                task.add_done_callback(tasks.discard)
        finally:
            for task in tasks:
                task.cancel()

    async def _answer(
        self, handler: Callable[..., Awaitable[Any]], number: int, arguments: tuple[Any, ...]
    ) -> None:
        try:
            self.send((number, await handler(*arguments), None))
        except SynthError as error:
            self.send((number, None, error))
        except Exception:
            self.send((number, None, RuntimeError(traceback.format_exc())))

    async def _next(self) -> Any:
        with contextlib.suppress(asyncio.IncompleteReadError, OSError):
            length = int.from_bytes(await self._reader.readexactly(_LENGTH_BYTES))
            return pickle.loads(await self._reader.readexactly(length))
        return None
