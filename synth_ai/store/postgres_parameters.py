"""The parameters of a psql URL that the driver does not read: each is applied, or refused."""

import os
import socket
from dataclasses import dataclass, fields
from typing import Any

from sqlalchemy import URL

from synth_ai.errors import StoreError
from synth_ai.store.location import each_host, without_password

# What the driver cannot do: psql's variable for each, and the values that do not insist on it.
_UNSUPPORTED = {
    "channel_binding": ("PGCHANNELBINDING", ("disable", "prefer")),
    "gssencmode": ("PGGSSENCMODE", ("disable", "prefer")),
    "require_auth": ("PGREQUIREAUTH", ()),
    "requirepeer": ("PGREQUIREPEER", ()),
    "sslcertmode": ("PGSSLCERTMODE", ("allow",)),
}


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
