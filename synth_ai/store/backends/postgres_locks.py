"""PostgreSQL's advisory locks, with a record of who took each last.

An advisory lock ends with its connection. The record tells a holder that comes back whether anyone
has had the lock meanwhile, and tells a newcomer that a holder may be about to come back.
"""

import hashlib

from sqlalchemy import Connection, delete, func, insert, literal, select, text

from synth_ai.store.tables import Int64, holders

# Held while writing sessions and images, since two processes may be offered the same at once.
SESSIONS_LOCK = "sessions"

_HOLDERS = """
    pg_locks WHERE locktype = 'advisory' AND granted AND objsubid = 1
      AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
      AND (classid::bigint << 32 | objid::bigint) = :key"""
_IS_HELD = text(f"SELECT count(*) > 0 FROM {_HOLDERS}")
_END_HOLDER = text(f"SELECT pg_terminate_backend(pid) FROM {_HOLDERS} AND pid <> pg_backend_pid()")


def mark_session(connection: Connection, mark: str) -> None:
    """Take a lock that nobody else asks for, by which this session can be found."""
    _try_lock(connection, mark)


def end_session(connection: Connection, mark: str) -> bool:
    """Ask the server to end the backend that bears the mark. Gives whether there was one."""
    return connection.execute(_END_HOLDER, {"key": _key(mark)}).first() is not None


def is_held(connection: Connection, name: str) -> bool:
    return bool(connection.scalar(_IS_HELD, {"key": _key(name)}))


def last_holder(connection: Connection, name: str) -> str | None:
    writer = connection.scalar(select(holders.c.writer).where(holders.c.key == _key(name)))
    return None if writer is None else str(writer)


def take(connection: Connection, name: str, writer: str) -> bool:
    if not _try_lock(connection, name):
        return False
    connection.execute(delete(holders).where(holders.c.key == _key(name)))
    connection.execute(insert(holders).values(key=_key(name), writer=writer))
    return True


def take_back(connection: Connection, name: str, writer: str) -> bool:
    """Succeeds only if nobody else has had the lock since `writer` took it."""

    def is_ours() -> bool:
        return last_holder(connection, name) == writer

    # Asked first too, so as never to stand in a new holder's way.
    return is_ours() and _try_lock(connection, name) and is_ours()


def release(connection: Connection, name: str, writer: str) -> None:
    connection.execute(
        delete(holders).where(holders.c.key == _key(name), holders.c.writer == writer)
    )
    connection.execute(select(func.pg_advisory_unlock(literal(_key(name), Int64))))


def wait_for_turn(connection: Connection, name: str) -> None:
    """Hold a lock to the end of this transaction. SQLite has only one writer anyway."""
    if connection.dialect.name == "postgresql":
        connection.execute(select(func.pg_advisory_xact_lock(literal(_key(name), Int64))))


def _try_lock(connection: Connection, name: str) -> bool:
    return bool(connection.scalar(select(func.pg_try_advisory_lock(literal(_key(name), Int64)))))


def _key(name: str) -> int:
    return int.from_bytes(hashlib.sha256(f"synth-ai {name}".encode()).digest()[:8]) >> 1
