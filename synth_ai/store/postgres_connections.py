"""Connecting to PostgreSQL, and saying what to do when that fails."""

import contextlib
import importlib
import re
from typing import Any

from sqlalchemy import URL
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine

from synth_ai.errors import StoreError
from synth_ai.store.location import without_password
from synth_ai.store.postgres_parameters import Link, read_parameters

# The server notices within a minute that a client has gone without a word, and frees its locks.
_LINK = Link()
# A plan that scans a table is kept from when it was small, and tables grow fast during a run.
_SESSION = f"""
    SET tcp_keepalives_idle = {_LINK.keepalives_idle};
    SET tcp_keepalives_interval = {_LINK.keepalives_interval};
    SET tcp_keepalives_count = {_LINK.keepalives_count};
    SET tcp_user_timeout = {_LINK.silent_milliseconds};
    SET TIME ZONE 'UTC'; SET jit = off; SET enable_seqscan = off"""
# In PostgreSQL's words, and in PgBouncer's.
_UNKNOWN_PARAMETER = re.compile(
    r'(?:unrecognized configuration parameter "|unsupported startup parameter: )([\w.]+)'
)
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
    # The driver reads the rest itself, as psql would: with `sslmode`, PGPASSWORD and ~/.pgpass.
    link, hosts = read_parameters(url)

    async def connect_to(dsn: str) -> Any:
        try:
            connection = await asyncpg.connect(dsn, timeout=link.connect_timeout or None)
            try:
                link.keep_alive(connection._transport.get_extra_info("socket"))
                await connection.execute(_SESSION)
            except BaseException:
                connection.terminate()
                raise
        except StoreError:
            raise
        except asyncpg.TargetServerAttributeNotMatched:  # As in the midst of a failover.
            raise Dropped(f"No host of {name} is what `target_session_attrs` asks for.") from None
        except Exception as error:
            raise _refusal(error, name) from None
        return connection

    async def first_to_answer() -> Any:
        # One by one, since the driver would spend the whole timeout on a host that is silent.
        for dsn in hosts[:-1]:
            with contextlib.suppress(Dropped):
                return await connect_to(dsn)
        return await connect_to(hosts[-1])

    async def connect() -> Any:
        connection = await first_to_answer()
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


def _refusal(error: Exception, name: str) -> StoreError:
    state = str(getattr(error, "sqlstate", ""))
    cause = str(error).partition("\n")[0].rstrip(".") or "no answer"
    if unknown := _UNKNOWN_PARAMETER.search(cause):
        return StoreError(
            f"Cannot use the database {name}: {cause}. "
            f"Check --trace-db, and remove `{unknown[1]}` from it."
        )
    if isinstance(error, FileNotFoundError) and "sslrootcert=system" in name:
        return StoreError(
            f"Cannot use the database {name}: the driver does not know `sslrootcert=system`. "
            "Name the file, such as /etc/ssl/certs/ca-certificates.crt, with `sslmode=verify-full`."
        )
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
