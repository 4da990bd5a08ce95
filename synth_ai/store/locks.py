"""Locks that keep two processes off one piece of work, and that end when their holder does."""

from contextlib import AbstractAsyncContextManager

from synth_ai.store.backend import Busy
from synth_ai.store.database import Database

__all__ = ["Busy", "exclusive", "is_held"]


def exclusive(database: Database, name: str) -> AbstractAsyncContextManager[None]:
    """Raises Busy if another process has the lock."""
    return database.backend.exclusive(name)


async def is_held(database: Database, name: str) -> bool:
    return await database.backend.is_held(name)
