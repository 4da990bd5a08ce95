"""Connecting to PostgreSQL, and saying what to do when that fails."""

import contextlib
import importlib
import os
import re
import socket
from dataclasses import dataclass, fields
from typing import Any

from sqlalchemy import URL
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine

from synth_ai.errors import StoreError
from synth_ai.store.location import each_host, without_password


@dataclass(frozen=True)
class Link:
    """How long to wait for a server. As in psql, 0 leaves a figure to the system."""

    connect_timeout: float = 10
    keepalives: int = 1
    keepalives_idle: int = 30
    keepalives_interval: int = 10
    keepalives_count: int = 3
    tcp_user_timeout: int | None = None

    @property
    def silent_milliseconds(self) -> int:
        """After how long with no answer the link counts as dead."""
        if self.tcp_user_timeout is not None:
            return self.tcp_user_timeout
        idle, interval, count = (
            self.keepalives_idle,
            self.keepalives_interval,
            self.keepalives_count,
        )
        return 1000 * (idle + interval * count) if idle and interval and count else 0

    def keep_alive(self, link: socket.socket) -> None:
        if link.family == socket.AF_UNIX:
            return
        link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, bool(self.keepalives))
        for option, parameter, value in (
            ("TCP_KEEPIDLE", "keepalives_idle", self.keepalives_idle),
            ("TCP_KEEPALIVE", "keepalives_idle", self.keepalives_idle),  # macOS's name for it.
            ("TCP_KEEPINTVL", "keepalives_interval", self.keepalives_interval),
            ("TCP_KEEPCNT", "keepalives_count", self.keepalives_count),
            ("TCP_USER_TIMEOUT", "tcp_user_timeout", self.silent_milliseconds),
        ):
            if value and hasattr(socket, option):
                try:
                    link.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
                except (OSError, OverflowError, TypeError):
                    raise StoreError(
                        f"This system does not take `{parameter}={value}`. Lower it in --trace-db."
                    ) from None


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

# What the driver cannot do: psql's variable for each, and the values that do not insist on it.
_UNSUPPORTED = {
    "channel_binding": ("PGCHANNELBINDING", ("disable", "prefer")),
    "gssencmode": ("PGGSSENCMODE", ("disable", "prefer")),
    "require_auth": ("PGREQUIREAUTH", ()),
    "requirepeer": ("PGREQUIREPEER", ()),
    "sslcertmode": ("PGSSLCERTMODE", ("allow",)),
}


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


def read_parameters(url: URL) -> tuple[Link, list[str]]:
    """The link's figures, and for each host a URL with only what the driver or the server reads."""
    given = {key: values[-1] for key, values in url.normalized_query.items()}
    _refuse_unsupported(given, without_password(url))
    names = [field.name for field in fields(Link)]
    link = Link(**{name: _number(name, given[name]) for name in names if name in given})
    rest = url.difference_update_query([*names, *_UNSUPPORTED])
    hosts = each_host(rest)
    if len(hosts) > 1 and given.get("target_session_attrs") == "prefer-standby":
        standbys = [host.update_query_dict({"target_session_attrs": "standby"}) for host in hosts]
        hosts = standbys + hosts
    return link, [host.render_as_string(hide_password=False) for host in hosts]


def _refuse_unsupported(given: dict[str, str], shown: str) -> None:
    for name, (variable, harmless) in _UNSUPPORTED.items():
        value = given.get(name, os.environ.get(variable))
        if value and value not in harmless:
            remedy = f"remove `{name}` from --trace-db" if name in given else f"unset {variable}"
            raise StoreError(
                f"Cannot use the database {shown}: the driver, asyncpg, cannot honour "
                f"`{name}={value}`. To connect without it, {remedy}. `sslmode=verify-full` with "
                "`sslrootcert=FILE` encrypts the link and proves who the server is."
            )


def _number(name: str, value: str) -> Any:
    try:
        return max(float(value) if name == "connect_timeout" else int(value), 0)
    except ValueError:
        raise StoreError(f"`{name}` in --trace-db must be a whole number.") from None
