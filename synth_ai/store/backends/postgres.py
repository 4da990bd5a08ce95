"""Transactions and locks on a PostgreSQL server, over connections that may drop.

Every write goes through the one connection that holds this process's locks, so a process that has
lost a lock cannot commit. Every write also commits its own number, so that after a drop the server
can tell whether a COMMIT with no answer took effect.
"""

import asyncio
import contextlib
import logging
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import TypeVar

from sqlalchemy import URL, Connection, delete, select, text
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine

from synth_ai.errors import Busy, StoreError
from synth_ai.store.backends import postgres_locks as locks
from synth_ai.store.backends.postgres_connections import Dropped, create_engine, is_passing
from synth_ai.store.location import without_password
from synth_ai.store.tables import writers

log = logging.getLogger(__name__)

T = TypeVar("T")

RECONNECT_SECONDS = 120
_FIRST_CONNECT_SECONDS = 1
_HEARTBEAT_SECONDS = 0.5
# How long a lock that was not given up is kept for its holder to come back.
_GRACE_SECONDS = 3
_RESET_SECONDS = 1
_RELEASE_TRIES = 3
_DEADLOCK = "40P01"
_NUMBER_WRITE = text(f"""
    INSERT INTO {writers.name} AS w VALUES (:writer, :number)
    ON CONFLICT (id) DO UPDATE SET last_write = :number WHERE w.last_write < :number""")


class PostgresServer:
    may_repeat = True

    def __init__(self, url: URL) -> None:
        self.name = without_password(url)
        self._engine = create_engine(url)
        self._readers = self._engine.execution_options(
            isolation_level="REPEATABLE READ", postgresql_readonly=True
        )
        self._writers = self._engine.execution_options(isolation_level="READ COMMITTED")
        self._id = uuid.uuid4().hex
        self._writes = 0
        self._writing = asyncio.Lock()
        self._writer: AsyncConnection | None = None
        self._marks: list[str] = []
        self._held: set[str] = set()
        self._has_connected = False
        self._down_since: float | None = None

    async def close(self) -> None:
        async with self._writing:
            if self._writer and self._writes:
                forget = delete(writers).where(writers.c.id == self._id)
                with contextlib.suppress(StoreError):
                    await self._transact(self._writer, lambda each: each.execute(forget))
            await self._hang_up()
        await self._engine.dispose()

    async def read(self, query: Callable[[Connection], T]) -> T:
        async def attempt() -> T:
            connection = await self._connect(self._readers)
            try:
                return await self._transact(connection, query)
            finally:
                await asyncio.shield(connection.close())

        return await self._persist(attempt)

    async def write(self, change: Callable[[Connection], T]) -> T:
        results: list[T] = []

        def at_most_once(connection: Connection) -> T:
            numbered = {"writer": self._id, "number": self._writes}
            if connection.execute(_NUMBER_WRITE, numbered).rowcount:
                results.append(change(connection))
            return results[-1]

        async with self._writing:
            self._writes += 1
            return await self._persist(partial(self._on_writer, at_most_once))

    async def change_schema(self, change: Callable[[Connection], None]) -> None:
        def in_turn(connection: Connection) -> None:
            locks.wait_for_turn(connection, "schema")
            change(connection)

        async with self._writing:
            await self._persist(partial(self._on_writer, in_turn))

    async def is_held(self, name: str) -> bool:
        return await self.read(partial(locks.is_held, name=name))

    @contextlib.asynccontextmanager
    async def exclusive(self, name: str) -> AsyncIterator[None]:
        await self._acquire(name)
        heartbeat = asyncio.create_task(self._keep_locks())
        try:
            yield
        finally:
            self._held.discard(name)
            if self._down_since is not None:
                heartbeat.cancel()  # It may be waiting for the server to come back.
            async with self._writing:
                heartbeat.cancel()
                await self._release(name)

    async def _release(self, name: str) -> None:
        """A dropped session may keep the lock until a new one ends it. No outage is waited out."""
        release = partial(locks.release, name=name, writer=self._id)
        for _ in range(_RELEASE_TRIES):
            with contextlib.suppress(StoreError):
                await self._on_writer(release)
                break

    async def _acquire(self, name: str) -> None:
        if await self.read(partial(locks.last_holder, name=name)) not in (None, self._id):
            deadline = time.monotonic() + _GRACE_SECONDS
            # The server takes a moment to notice that a holder was killed.
            await asyncio.sleep(_HEARTBEAT_SECONDS)
            while time.monotonic() < deadline and not await self.is_held(name):
                await asyncio.sleep(_HEARTBEAT_SECONDS)
        take = partial(locks.take, name=name, writer=self._id)
        async with self._writing:
            if name in self._held or not await self._persist(partial(self._on_writer, take)):
                raise Busy(name, self.name)
            self._held.add(name)

    async def _keep_locks(self) -> None:
        """Notice a drop while there is nothing to write. The next write reports any failure."""
        ping = partial(self._on_writer, lambda connection: connection.execute(select(1)))
        while True:
            await asyncio.sleep(_HEARTBEAT_SECONDS)
            with contextlib.suppress(StoreError):
                async with self._writing:
                    await self._persist(ping)

    async def _on_writer(self, work: Callable[[Connection], T]) -> T:
        if self._writer is None:
            await self._connect_writer()
        assert self._writer is not None
        try:
            return await self._transact(self._writer, work)
        except (Dropped, asyncio.CancelledError):
            await self._hang_up()
            raise

    async def _connect(self, engine: AsyncEngine) -> AsyncConnection:
        try:
            return await engine.connect()
        except StoreError:
            raise
        except Exception as error:  # In the first queries on a connection that was just made.
            raise Dropped(f"Lost the connection to {self.name}: {_cause(error)}.") from None

    async def _connect_writer(self) -> None:
        self._writer = await self._connect(self._writers)
        try:
            await self._end_lost_sessions(self._writer)
            self._marks.append(mark := uuid.uuid4().hex)
            await self._transact(self._writer, partial(locks.mark_session, mark=mark))
            await self._transact(self._writer, self._lock_again)
        except BaseException:
            await self._hang_up()
            raise

    async def _end_lost_sessions(self, writer: AsyncConnection) -> None:
        """The server may not know yet that a connection is dead, and it has our locks.

        A pooler hands a backend on to other clients, so a process id does not prove it ours.
        """
        self._marks = [mark for mark in self._marks if await self._is_marked(writer, mark)]
        if self._marks and await self._marks_end_with_their_client(writer):
            for mark in self._marks:
                while await self._transact(writer, partial(locks.end_session, mark=mark)):
                    await asyncio.sleep(0.02)

    async def _marks_end_with_their_client(self, writer: AsyncConnection) -> bool:
        """Tries it out, since a pooler can be set to hand on a session as it was left."""
        trial, mark = await self._connect(self._writers), uuid.uuid4().hex
        try:
            await self._transact(trial, partial(locks.mark_session, mark=mark))
        finally:
            await trial.invalidate()
            await trial.close()
        deadline = time.monotonic() + _RESET_SECONDS
        while await self._is_marked(writer, mark):
            if time.monotonic() > deadline:
                return False
            await asyncio.sleep(0.02)
        return True

    async def _is_marked(self, connection: AsyncConnection, mark: str) -> bool:
        return await self._transact(connection, partial(locks.is_held, name=mark))

    def _lock_again(self, connection: Connection) -> None:
        for name in list(self._held):
            if locks.take_back(connection, name, self._id):
                continue
            if locks.last_holder(connection, name) == self._id:
                raise Dropped(
                    f"The lock on {name} in {self.name} is still held by a connection that was "
                    "lost. A pooler must be in session mode, and reset a session with DISCARD ALL."
                )
            raise StoreError(
                f"Another process took over {name} in {self.name} while this one had no "
                "connection, so this one writes no more."
            )

    async def _hang_up(self) -> None:
        writer, self._writer = self._writer, None
        if writer:
            await writer.invalidate()
            await writer.close()

    async def _transact(self, connection: AsyncConnection, work: Callable[[Connection], T]) -> T:
        def transaction(connection: Connection) -> T:
            driver = connection.connection.driver_connection
            assert driver is not None
            try:
                with connection.begin():
                    return work(connection)
            except Exception as error:
                cause, said = getattr(error, "orig", None) or error, _cause(error)
                state = getattr(cause, "sqlstate", None)
                if driver.is_closed() or is_passing(cause) or state == _DEADLOCK:
                    connection.invalidate()
                    raise Dropped(f"Lost the connection to {self.name}: {said}.") from None
                if isinstance(error, DBAPIError):
                    raise StoreError(f"Cannot use the database {self.name}: {said}.") from error
                raise

        self._has_connected = True
        return await connection.run_sync(transaction)

    async def _persist(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """The time allowed is the outage's, so that later calls do not each wait it out again."""
        pause, since = 0.0, None
        while True:
            try:
                result = await attempt()
            except Dropped:
                if since is None:
                    since = self._note_outage()
                patience = RECONNECT_SECONDS if self._has_connected else _FIRST_CONNECT_SECONDS
                if time.monotonic() - since > patience:
                    raise
                await asyncio.sleep(pause)
                pause = min(2 * pause + 0.02, _HEARTBEAT_SECONDS)
            else:
                self._down_since = None
                return result

    def _note_outage(self) -> float:
        """Gives the time at which it began."""
        if self._down_since is None:
            self._down_since = time.monotonic()
            if self._has_connected:
                message = "Lost the connection to %s. Trying again for %d s."
                log.warning(message, self.name, RECONNECT_SECONDS)
        return self._down_since


def _cause(error: Exception) -> str:
    """The server's or the driver's own words."""
    said = str(getattr(error, "orig", None) or error)
    return said.partition("\n")[0].rpartition("'>: ")[2].rstrip(".")
