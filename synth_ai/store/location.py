"""What a `--trace-db` value means."""

from pathlib import Path

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from synth_ai.errors import StoreError
from synth_ai.redaction import hide_url_secrets

_THROWAWAY = {"", "none", "off", "disable", ":memory:"}


def parse_location(location: str) -> Path | URL | None:
    """A SQLite file, a PostgreSQL URL, or None for a store that is thrown away."""
    if location.strip().lower() in _THROWAWAY:
        return None
    if "://" not in location:
        return Path(location).expanduser().absolute()
    shown = hide_url_secrets(location)
    try:
        url = make_url(location)
    except (ArgumentError, ValueError):
        raise StoreError(f"{shown} is not a database URL that can be read.") from None
    backend = url.get_backend_name()
    if backend == "sqlite" and not url.host:
        return parse_location(url.database or "")
    if backend in ("postgresql", "postgres"):
        return url.set(drivername="postgresql+asyncpg")
    raise StoreError(
        f"{shown} is not supported. Give --trace-db the path of a local SQLite file, "
        "or a postgresql:// URL for a database that several machines share."
    )
