"""Transactions and locks on a SQLite file."""

import asyncio
import fcntl
import hashlib
import os
import sqlite3
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakSet

from sqlalchemy import URL, Connection, create_engine, event
from sqlalchemy.exc import DBAPIError

from synth_ai.errors import Busy, StoreError
from synth_ai.runtime.threads import run_in_thread, start_in_thread

T = TypeVar("T")

BUSY_SECONDS = 120
_ROLLBACK_SECONDS = 1
_PAGE_BYTES = 8192
_LEAST_PAGE_BYTES = 512
_LEAST_VERSION = (3, 33)  # For UPDATE ... FROM, and for more than 999 parameters.

# A POSIX lock belongs to the process and ends when any of its handles on the file closes,
# so locks held here are tracked here. Unlike flock, it does not live on in a forked child.
_held: set[Path] = set()


class _Transaction:
    """Runs on a thread. Once cancelled, it goes no further than the statement that it is in."""

    def __init__(self) -> None:
        self.is_cancelled = False
        self._cursors: WeakSet[sqlite3.Cursor] = WeakSet()

    def run(self, connection: Connection, begin: str, work: Callable[[Connection], T]) -> T:
        connection.info[_Transaction] = self
        try:
            connection.exec_driver_sql(begin)
            result = work(connection)
        finally:
            del connection.info[_Transaction]
            # One that was not read to its end would keep the connection on this view of the file.
            for cursor in self._cursors:
                cursor.close()
        self._check()
        connection.commit()
        return result

    @staticmethod
    def before_statement(connection: Connection, cursor: sqlite3.Cursor, *_: Any) -> None:
        if self := connection.info.get(_Transaction):
            self._check()
            self._cursors.add(cursor)

    def _check(self) -> None:
        if self.is_cancelled:
            raise StoreError("The transaction was cancelled.")


class SqliteFile:
    may_repeat = False

    def __init__(self, path: Path) -> None:
        if sqlite3.sqlite_version_info < _LEAST_VERSION:
            raise StoreError(
                f"This Python has SQLite {sqlite3.sqlite_version}, and the store needs 3.33 or "
                "later. Use a Python from uv or conda, or give --trace-db a postgresql:// URL."
            )
        self.name = str(path)
        self._path = path
        self._is_read_only = path.exists() and not os.access(path.resolve().parent, os.W_OK)
        self._engine = create_engine(
            _read_only_url(path)
            if self._is_read_only
            else URL.create("sqlite", database=str(path)),
            connect_args={"timeout": BUSY_SECONDS},
            max_overflow=-1,
        )
        event.listen(self._engine, "connect", _configure)
        event.listen(self._engine, "before_cursor_execute", _Transaction.before_statement)
        # Writers queue here, so that they do not poll for SQLite's lock against each other.
        self._writing = asyncio.Lock()

    async def close(self) -> None:
        await run_in_thread(self._engine.dispose)  # The last connection to close folds in the log.

    async def read(self, query: Callable[[Connection], T]) -> T:
        return await self._transact("BEGIN", query)

    async def write(self, change: Callable[[Connection], T]) -> T:
        async with self._writing:
            return await self._transact("BEGIN IMMEDIATE", change)

    async def change_schema(self, change: Callable[[Connection], None]) -> None:
        await self._use_write_ahead_log()
        await self.write(change)

    def exclusive(self, name: str) -> AbstractAsyncContextManager[None]:
        return exclusive(self._path, name)

    async def is_held(self, name: str) -> bool:
        return is_held(self._path, name)

    async def _transact(self, begin: str, work: Callable[[Connection], T]) -> T:
        transaction = _Transaction()
        run = partial(transaction.run, begin=begin, work=work)
        running: asyncio.Future[T] = start_in_thread(self._connected, run)
        try:
            return await asyncio.shield(running)
        except asyncio.CancelledError:
            transaction.is_cancelled = True
            # So that `work` cleans up, but not for as long as another program may lock the file.
            with suppress(Exception):
                await asyncio.wait_for(running, _ROLLBACK_SECONDS)
            raise
        except DBAPIError as error:
            raise StoreError(self._explain(error)) from error

    def _connected(self, work: Callable[[Connection], T]) -> T:
        with self._engine.connect() as connection:
            return work(connection)

    async def _use_write_ahead_log(self) -> None:
        # SQLite does not wait for the lock that this needs, so runs that start together retry.
        deadline = time.monotonic() + BUSY_SECONDS
        while True:
            try:
                await run_in_thread(self._connected, _switch_to_log)
                return
            except DBAPIError as error:
                if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise StoreError(self._explain(error)) from error
                await asyncio.sleep(0.02)

    def _explain(self, error: DBAPIError) -> str:
        code = _code(error)
        if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
            return (
                f"Cannot write to {self.name}: the disk is full or failing ({error.orig}). "
                "What was saved before is intact. Free some space and go on."
            )
        if self._is_read_only and code in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN):
            return (
                f"{self.name} is in a read-only folder, and this needs to write ({error.orig}). "
                "Copy it elsewhere, with any file of its name that ends in -wal."
            )
        if code == sqlite3.SQLITE_NOTADB:
            return f"{self.name} is not a SQLite database. Check --trace-db."
        if code == sqlite3.SQLITE_BUSY:
            return f"Another program has kept {self.name} locked for {BUSY_SECONDS} s."
        return f"Cannot use the database {self.name}: {error.orig}."


def _read_only_url(path: Path) -> URL:
    """SQLite reads by way of two files beside the database, which it cannot make here.

    Without a log, no program has the file open and it holds every commit, so neither is needed.
    """
    path = path.resolve()
    mode = {"mode": "ro"} if Path(f"{path}-wal").exists() else {"immutable": "1"}
    return URL.create("sqlite", database=path.as_uri(), query={"uri": "true", **mode})


def is_trace_file(path: Path) -> bool:
    """Whether the file is a trace database, of this version or another.

    Only SQLite may open it: closing any other handle would drop this process's locks on it.
    """
    if path.stat().st_size % _LEAST_PAGE_BYTES:
        return False
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as link:
            return bool(link.execute("PRAGMA table_info(session_traces)").fetchall())
    except sqlite3.Error:
        return False


def _switch_to_log(connection: Connection) -> None:
    # A typical reply is just over half of the default page, which wastes the rest. This takes
    # effect only in a new file.
    connection.exec_driver_sql(f"PRAGMA page_size={_PAGE_BYTES}").close()
    connection.exec_driver_sql("PRAGMA journal_mode=WAL").close()


def _configure(connection: Any, _record: Any) -> None:
    connection.isolation_level = None  # Transactions are begun by hand, to choose their lock.
    cursor = connection.cursor()
    cursor.execute("PRAGMA synchronous=NORMAL")
    cursor.close()


def _code(error: DBAPIError) -> int:
    return int(getattr(error.orig, "sqlite_errorcode", 0)) & 0xFF


@asynccontextmanager
async def exclusive(database: Path, name: str) -> AsyncIterator[None]:
    path = _lock_file(database, name)
    # `is_held` takes the lock for an instant, which must not look like an owner.
    for _ in range(10):
        if (descriptor := _try_lock(path)) is not None:
            break
        await asyncio.sleep(0.02)
    else:
        raise Busy(name, str(database))
    _held.add(path)
    try:
        yield
    finally:
        path.unlink(missing_ok=True)
        os.close(descriptor)
        _held.discard(path)


def is_held(database: Path, name: str) -> bool:
    path = _lock_file(database, name)
    if path in _held:
        return True
    try:
        with path.open() as file:
            fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except OSError:
        return True
    return False


def _lock_file(database: Path, name: str) -> Path:
    digest = hashlib.sha256(name.encode()).hexdigest()[:12]
    return Path(f"{database.resolve()}-{digest}.lock")


def _try_lock(path: Path) -> int | None:
    if path in _held:
        return None
    try:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    except OSError as error:
        raise StoreError(
            f"Cannot write beside the database, to {path}: {error.strerror}."
        ) from None
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # The last holder may have removed the file between the two calls above.
        if os.path.samestat(os.fstat(descriptor), path.stat()):
            return descriptor
    except OSError:
        pass
    os.close(descriptor)
    return None
