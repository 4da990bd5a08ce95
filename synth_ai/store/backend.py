"""What the store needs of a kind of database."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Protocol, TypeVar

from sqlalchemy import Connection

from synth_ai.errors import StoreError

T = TypeVar("T")


class Busy(StoreError):
    """Another process holds the lock."""

    def __init__(self, lock: str, database: str) -> None:
        super().__init__(f"Another process is working on {lock} in {database}.")


class Backend(Protocol):
    name: str  # Holds no password.
    may_repeat: bool  # Whether a function may be called again, after a dropped connection.

    async def close(self) -> None: ...

    async def read(self, query: Callable[[Connection], T]) -> T: ...

    async def read_aside(self, query: Callable[[Connection], T]) -> T: ...

    async def write(self, change: Callable[[Connection], T]) -> T: ...

    async def write_aside(self, change: Callable[[Connection], T]) -> T: ...

    async def change_schema(self, change: Callable[[Connection], None]) -> None: ...

    def exclusive(self, name: str) -> AbstractAsyncContextManager[None]: ...

    async def is_held(self, name: str) -> bool: ...
