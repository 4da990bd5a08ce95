"""What a `--trace-db` value means."""

import itertools
import re
from pathlib import Path
from urllib.parse import quote, unquote

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from synth_ai.errors import StoreError
from synth_ai.redaction import hide_url_secrets

_THROWAWAY = {"", "none", "off", "disable", ":memory:"}
_POSTGRES_URL = re.compile(r"postgres(?:ql)?(?:\+\w+)?://(?:(.*)@)?(.*)", re.IGNORECASE)
# As a file's name, these would put a password on the screen and on the disk.
_MEANT_FOR_POSTGRES = re.compile(r"^(?:jdbc:)?postgres(?:ql)?:|(?:^|\s)(?:host|dbname)=")
_HOST_LIST = re.compile(r"([^/?]*,[^/?]*)(.*)")
_POSTGRES_FORM = "Write it as postgresql://USER:PASSWORD@HOST:PORT/DATABASE."


def parse_location(location: str) -> Path | URL | None:
    """A SQLite file, a PostgreSQL URL, or None for a store that is thrown away."""
    if location.strip().lower() in _THROWAWAY:
        return None
    if match := _POSTGRES_URL.fullmatch(location.strip()):
        return _postgres_url(*match.groups())
    if _MEANT_FOR_POSTGRES.search(location):
        raise StoreError(f"--trace-db is not a URL that can be read. {_POSTGRES_FORM}")
    if "://" not in location:
        return Path(location).expanduser().absolute()
    shown = hide_url_secrets(location)
    try:
        url = make_url(location.strip())
    except (ArgumentError, ValueError):
        raise StoreError(f"{shown} is not a database URL that can be read.") from None
    if url.get_backend_name() in ("sqlite", "libsql") and not url.host:
        return parse_location(url.database or "")
    raise StoreError(
        f"{shown} is not supported. Give --trace-db a local SQLite file (its path, or "
        "sqlite:///PATH), or a postgresql:// URL for a database that several machines share."
    )


def without_password(url: URL) -> str:
    """A form that can be shown, and that still works with PGPASSWORD or ~/.pgpass."""
    query = {key: value for key, value in url.query.items() if "password" not in key.lower()}
    shown = str(
        URL.create(url.drivername, url.username, None, url.host, url.port, url.database, query)
    )
    # SQLAlchemy takes a list of hosts with ports for one IPv6 address.
    return shown.replace(f"[{url.host}]", url.host, 1) if url.host and "," in url.host else shown


def each_host(url: URL) -> list[URL]:
    """A URL for each host of `a:1,b:2` or of `?host=a,b&port=1,2`, in order."""
    if url.host and "," in url.host:
        addresses = map(_read_url, url.host.split(","))
        return [url._replace(host=address.host, port=address.port) for address in addresses]
    hosts, ports = (
        ",".join(url.normalized_query.get(key, ())).split(",") for key in ("host", "port")
    )
    if url.host or len(hosts) == 1:
        return [url]
    if len(ports) not in (1, len(hosts)):
        raise StoreError(f"--trace-db has {len(hosts)} hosts and {len(ports)} ports.")
    bare = url.difference_update_query(["host", "port"])
    return [
        bare.update_query_dict({"host": host, "port": port} if port else {"host": host})
        for host, port in zip(hosts, itertools.cycle(ports))
    ]


def _postgres_url(login: str | None, rest: str) -> URL:
    # People paste passwords as they are, with `@`, `/` or `#` in them.
    escaped = f"{quote(unquote(login), safe=':')}@" if login else ""
    if listed := _HOST_LIST.fullmatch(rest):
        url = _read_url(escaped + listed[2]).set(host=listed[1])
    else:
        url = _read_url(escaped + rest)
    each_host(url)  # Refuses a list that cannot be read.
    return url


def _read_url(after_scheme: str) -> URL:
    try:
        url = make_url(f"postgresql://{after_scheme}")
    except (ArgumentError, ValueError):
        url = None
    if url is None or not 0 <= (url.port or 0) < 2**16:
        raise StoreError(f"--trace-db is not a URL that can be read. {_POSTGRES_FORM}")
    return url
