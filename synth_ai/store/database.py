"""Opening the database, running a function on it as one transaction, and locking work in it."""

import tempfile
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

from sqlalchemy import URL, Connection

from synth_ai.errors import StoreError
from synth_ai.store import migrations
from synth_ai.store.backends.sqlite import SqliteFile
from synth_ai.store.location import parse_location

T = TypeVar("T")

P = ParamSpec("P")


class Backend(Protocol):
    name: str  # Holds no password.
    may_repeat: bool  # Whether a function may be called again, after a dropped connection.

    async def close(self) -> None: ...

    async def read(self, query: Callable[[Connection], T]) -> T: ...

    async def write(self, change: Callable[[Connection], T]) -> T: ...

    async def change_schema(self, change: Callable[[Connection], None]) -> None: ...

    def exclusive(self, name: str) -> AbstractAsyncContextManager[None]: ...

    async def is_held(self, name: str) -> bool: ...


class Database:
    """A trace database. Queries are plain functions of a connection, run by `read` or `write`.

    The function may run on another thread, so it must leave the event loop's objects alone. When a
    connection drops, it is called again on a new one, so whatever it changes outside the database
    must bear being changed twice. Cancelling rolls it back, unless the commit has begun.
    """

    def __init__(self, location: str) -> None:
        place = parse_location(location)
        self._scratch: tempfile.TemporaryDirectory[str] | None = None
        if place is None:
            self._scratch = tempfile.TemporaryDirectory(prefix="synth-ai-")
            place = Path(self._scratch.name, "traces.db")
        self.place = place
        self.path = place if isinstance(place, Path) else None
        self.backend = _backend(place)
        self.name = self.backend.name
        self.version = 0
        self.memory: dict[str, str] | None = None  # For the figures that a reader works out.
        self.is_for_work = False  # Opened by a command that writes, and not only to be read.

    @property
    def is_throwaway(self) -> bool:
        return self._scratch is not None

    async def open(self, *, create: bool = True) -> None:
        """Check the schema's version and migrate. Without `create`, a 0.2.17 file is only read."""
        if self.path and not self.path.exists():
            if not create:
                raise StoreError(
                    f"There is no database at {self.name}. `synth-ai eval` makes one; "
                    "if yours is elsewhere, pass --trace-db."
                )
            try:
                self.path.parent.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise StoreError(f"Cannot create {self.name}: {error.strerror}.") from None
        self.is_for_work = create
        self.version = await self.read(migrations.stored_version)
        if self.version > migrations.current_version():
            raise StoreError(
                f"{self.name} was written by a newer synth-ai (schema {self.version}; this one "
                f"knows {migrations.current_version()}) and was left untouched. Upgrade to open it."
            )
        if self.version < migrations.current_version() and (create or self.version):
            await self.backend.change_schema(migrations.migrate)
            self.version = migrations.current_version()

    async def close(self) -> None:
        await self.backend.close()
        if self._scratch:
            self._scratch.cleanup()

    def exclusive(self, name: str) -> AbstractAsyncContextManager[None]:
        """Keeps other processes off a piece of work, until its holder ends. Raises Busy."""
        return self.backend.exclusive(name)

    async def is_held(self, name: str) -> bool:
        return await self.backend.is_held(name)

    async def read(
        self, query: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run `query` on one consistent view of the database."""
        return await self.backend.read(lambda connection: query(connection, *args, **kwargs))

    async def write(
        self, change: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run `change` and commit all of it, or none."""
        given: Any = args
        if self.backend.may_repeat:
            given = [list(each) if isinstance(each, Iterator) else each for each in args]
        return await self.backend.write(lambda connection: change(connection, *given, **kwargs))


@asynccontextmanager
async def open_database(location: str, *, create: bool = True) -> AsyncIterator[Database]:
    database = Database(location)
    try:
        await database.open(create=create)
        yield database
    finally:
        await database.close()


def _backend(place: Path | URL) -> Backend:
    if isinstance(place, Path):
        return SqliteFile(place)
    from synth_ai.store.backends.postgres import PostgresServer

    return PostgresServer(place)
