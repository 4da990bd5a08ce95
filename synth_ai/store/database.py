"""Opening the database, and running a function on it as one transaction."""

import asyncio
import sqlite3
import tempfile
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from sqlalchemy import URL, Connection, event
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.asyncio import create_async_engine

from synth_ai.errors import StoreError
from synth_ai.redaction import hide_url_secrets
from synth_ai.store import migrations
from synth_ai.store.location import parse_location

P = ParamSpec("P")
T = TypeVar("T")

BUSY_SECONDS = 120


class Database:
    """A trace database. Queries are plain functions of a connection, run by `read` or `write`."""

    def __init__(self, location: str) -> None:
        place = parse_location(location)
        self._scratch: tempfile.TemporaryDirectory[str] | None = None
        if place is None:
            self._scratch = tempfile.TemporaryDirectory(prefix="synth-ai-")
            place = Path(self._scratch.name, "traces.db")
        self.path = place if isinstance(place, Path) else None
        self.name = str(self.path or hide_url_secrets(location))
        self.version = 0
        url = URL.create("sqlite+aiosqlite", database=str(place))
        self.engine = create_async_engine(url, connect_args={"timeout": BUSY_SECONDS})
        event.listen(self.engine.sync_engine, "connect", _configure_sqlite)
        # Writers queue here, so that they do not poll for SQLite's lock against each other.
        self._writing = asyncio.Lock()

    @property
    def is_throwaway(self) -> bool:
        return self._scratch is not None

    async def open(self, *, create: bool = True) -> None:
        """Check the schema's version and migrate. Without `create`, a 0.2.17 file is only read."""
        if self.path and not self.path.exists():
            if not create:
                raise StoreError(f"There is no database at {self.name}. Check --trace-db.")
            try:
                self.path.parent.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise StoreError(f"Cannot create {self.name}: {error.strerror}.") from None
        self.version = await self.read(migrations.stored_version)
        if self.version > migrations.current_version():
            raise StoreError(
                f"{self.name} was written by a newer synth-ai (schema {self.version}; this one "
                f"knows {migrations.current_version()}) and was left untouched. Upgrade to open it."
            )
        if self.version < migrations.current_version() and (create or self.version):
            await self._use_write_ahead_log()
            await self.write(migrations.migrate)
            self.version = migrations.current_version()

    async def close(self) -> None:
        await self.engine.dispose()
        if self._scratch:
            self._scratch.cleanup()

    async def read(
        self, query: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run `query` on one consistent view of the database."""
        return await self._transact("BEGIN", lambda connection: query(connection, *args, **kwargs))

    async def write(
        self, change: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run `change` and commit all of it, or none."""
        async with self._writing:
            return await self._transact(
                "BEGIN IMMEDIATE", lambda connection: change(connection, *args, **kwargs)
            )

    async def _transact(self, begin: str, work: Callable[[Connection], T]) -> T:
        def transaction(connection: Connection) -> T:
            connection.exec_driver_sql(begin)
            result = work(connection)
            connection.commit()
            return result

        try:
            async with self.engine.connect() as connection:
                return await connection.run_sync(transaction)
        except DBAPIError as error:
            raise StoreError(self._explain(error)) from error

    async def _use_write_ahead_log(self) -> None:
        # SQLite does not wait for the lock that this needs, so runs that start together retry.
        deadline = time.monotonic() + BUSY_SECONDS
        while True:
            try:
                async with self.engine.connect() as connection:
                    await connection.exec_driver_sql("PRAGMA journal_mode=WAL")
                return
            except DBAPIError as error:
                if _sqlite_code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise StoreError(self._explain(error)) from error
                await asyncio.sleep(0.02)

    def _explain(self, error: DBAPIError) -> str:
        code = _sqlite_code(error)
        if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
            return (
                f"Cannot write to {self.name}: the disk is full or failing ({error.orig}). "
                "What was saved before is intact. Free some space and go on."
            )
        if code == sqlite3.SQLITE_NOTADB:
            return f"{self.name} is not a SQLite database. Check --trace-db."
        if code == sqlite3.SQLITE_BUSY:
            return f"Another program has kept {self.name} locked for {BUSY_SECONDS} s."
        return f"Cannot use the database {self.name}: {error.orig}."


@asynccontextmanager
async def open_database(location: str, *, create: bool = True) -> AsyncIterator[Database]:
    database = Database(location)
    try:
        await database.open(create=create)
        yield database
    finally:
        await database.close()


def _configure_sqlite(connection: Any, _record: Any) -> None:
    connection.isolation_level = None  # Transactions are begun by hand, to choose their lock.
    cursor = connection.cursor()
    cursor.execute("PRAGMA synchronous=NORMAL")
    cursor.close()


def _sqlite_code(error: DBAPIError) -> int:
    return int(getattr(error.orig, "sqlite_errorcode", 0)) & 0xFF
