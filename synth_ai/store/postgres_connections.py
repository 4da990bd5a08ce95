"""Connecting to PostgreSQL, and saying what to do when that fails."""

import importlib
import socket
from typing import Any

from sqlalchemy import URL
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine

from synth_ai.errors import StoreError
from synth_ai.store.location import without_password

_CONNECT_SECONDS = "10"
# Both ends notice within a minute that the other has gone without a word. That frees its locks.
_IDLE_SECONDS, _PROBE_SECONDS, _PROBES = 30, 10, 3
_SILENT_MILLISECONDS = 1000 * (_IDLE_SECONDS + _PROBE_SECONDS * _PROBES)
# A plan that scans a table is kept from when it was small, and tables grow fast during a run.
_SESSION = f"""
    SET tcp_keepalives_idle = {_IDLE_SECONDS}; SET tcp_keepalives_interval = {_PROBE_SECONDS};
    SET tcp_keepalives_count = {_PROBES}; SET tcp_user_timeout = {_SILENT_MILLISECONDS};
    SET TIME ZONE 'UTC'; SET jit = off; SET enable_seqscan = off"""
_TCP_OPTIONS = {
    "TCP_KEEPIDLE": _IDLE_SECONDS,
    "TCP_KEEPALIVE": _IDLE_SECONDS,  # macOS's name for it.
    "TCP_KEEPINTVL": _PROBE_SECONDS,
    "TCP_KEEPCNT": _PROBES,
    "TCP_USER_TIMEOUT": _SILENT_MILLISECONDS,
}
# SQLSTATE classes: a broken connection, too many of them, and a server that stops or starts.
_PASSING_STATES = ("08", "53300", "57P")


class Dropped(StoreError):
    """The server cannot be reached, which may pass."""


def is_passing(error: BaseException) -> bool:
    return str(getattr(error, "sqlstate", "")).startswith(_PASSING_STATES)


def create_engine(url: URL) -> AsyncEngine:
    name = without_password(url)
    try:
        asyncpg = importlib.import_module("asyncpg")
    except ImportError:
        raise StoreError(
            f'{name} needs the `postgres` extra. In your clone, run: pip install ".[postgres]"'
        ) from None
    # The driver reads the URL itself, as psql would: with `sslmode`, PGPASSWORD and ~/.pgpass.
    dsn = url.difference_update_query(["connect_timeout"]).render_as_string(hide_password=False)

    async def connect() -> Any:
        try:
            timeout = float(str(url.query.get("connect_timeout", _CONNECT_SECONDS)))
            connection = await asyncpg.connect(dsn, timeout=timeout or None)
            await connection.execute(_SESSION)
            _keep_alive(connection._transport.get_extra_info("socket"))
        except Exception as error:
            raise _refusal(error, name) from None
        encoding = connection.get_settings().server_encoding
        if encoding not in ("UTF8", "SQL_ASCII"):
            await connection.close()
            raise StoreError(
                f"{name} has the encoding {encoding}, which cannot hold every reply. "
                "Make a database with `createdb --encoding UTF8 --template template0`."
            )
        return connection

    return create_async_engine(
        "postgresql+asyncpg://", async_creator=connect, pool_timeout=None, hide_parameters=True
    )


def _keep_alive(link: socket.socket) -> None:
    if link.family != socket.AF_UNIX:
        link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option in _TCP_OPTIONS.keys() & vars(socket).keys():
            link.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), _TCP_OPTIONS[option])


def _refusal(error: Exception, name: str) -> StoreError:
    state = str(getattr(error, "sqlstate", ""))
    cause = str(error).partition("\n")[0].rstrip(".") or "no answer"
    if isinstance(error, OSError) or is_passing(error):
        return Dropped(
            f"Cannot reach {name}: {cause}. Check the host and the port, and that the server "
            "runs and accepts connections from this machine."
        )
    advice = "Check --trace-db."
    if state.startswith("28"):
        advice = "Check the user, and give its password in the URL, PGPASSWORD or ~/.pgpass."
    elif state == "3D000":
        advice = "Make it with `createdb`. The tables are made for you."
    return StoreError(f"Cannot use the database {name}: {cause}. {advice}")
