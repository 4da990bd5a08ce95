"""The key that a task app asks of its callers."""

import hmac
import os
from collections.abc import Iterator

from fastapi import Request

from synth_ai.task.errors import http_exception
from synth_ai.task.vendors import _key_or_fallback


def normalize_environment_api_key() -> str | None:
    """`ENVIRONMENT_API_KEY`, filled from its development variable when unset."""
    return _key_or_fallback("ENVIRONMENT_API_KEY")


def allowed_environment_api_keys() -> set[str]:
    """The key and its aliases, as the environment has them now."""
    aliases = os.environ.get("ENVIRONMENT_API_KEY_ALIASES", "").split(",")
    return {key.strip() for key in (normalize_environment_api_key() or "", *aliases)} - {""}


def is_api_key_header_authorized(request: Request) -> bool:
    """Whether the request carries a valid key. False when the server has none."""
    allowed = [key.encode(errors="surrogateescape") for key in allowed_environment_api_keys()]
    for presented in _presented_keys(request):
        # Headers are decoded as Latin-1, so this gives back the bytes that were sent.
        sent = presented.encode("latin-1", errors="replace")
        if any(hmac.compare_digest(sent, key) for key in allowed):
            return True
    return False


def require_api_key_dependency(request: Request) -> None:
    """Raise the protocol's error unless the request carries a valid key."""
    if is_api_key_header_authorized(request):
        return
    if not allowed_environment_api_keys():
        raise http_exception(
            503, "missing_environment_api_key", "ENVIRONMENT_API_KEY is not set on this server."
        )
    raise http_exception(
        400, "unauthorised", "The key is missing or wrong. Send the server's key as X-API-Key."
    )


def _presented_keys(request: Request) -> Iterator[str]:
    for name in ("x-api-key", "x-api-keys", "authorization"):
        value = request.headers.get(name) or ""
        if name == "authorization":
            scheme, _, value = value.strip().partition(" ")
            if scheme.lower() != "bearer":
                return
        yield from (key.strip() for key in value.split(","))
