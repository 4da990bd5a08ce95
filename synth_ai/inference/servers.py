"""A model server's address, and the key that belongs to it and is sent nowhere else."""

import functools
import os
import re
from collections.abc import Mapping
from urllib.parse import urlsplit

from synth_ai.errors import ConfigError
from synth_ai.inference.calls import CHAT, MESSAGES, RESPONSES
from synth_ai.inference.errors import ModelUnreachable

_DEFAULT_PORTS = {"http": 80, "https": 443}
_ANTHROPIC = "https://api.anthropic.com"
_VENDOR_VARIABLES = {
    _ANTHROPIC: "ANTHROPIC_API_KEY",
    "https://api.openai.com": "OPENAI_API_KEY",
    "https://api.groq.com": "GROQ_API_KEY",
}

OPENAI_URL = "https://api.openai.com/v1"

_ENDPOINT = re.compile(r"/(?:chat/completions|completions|chat|responses|messages)$")
# `/v1`, and bases such as `/api/v3` or `/v1beta/openai` that other vendors publish.
_VERSIONED = re.compile(r"/v\d+(?:alpha|beta)?\d*(?:/openai)?$")
_AZURE_DEPLOYMENT = re.compile(r"(?<=/openai)/deployments/[^/]+$")
_AZURE_REQUEST = re.compile(r"/openai/(?:deployments/|responses[\w/]*\?(?:.*&)?api-version=)")


@functools.lru_cache(maxsize=256)
def origin(url: str) -> str:
    """The scheme, host and port in one spelling. Empty for what is not an http(s) URL."""
    try:
        parts = urlsplit(url.strip())
        host, port = parts.hostname, parts.port
    except ValueError:
        return ""
    # URL parsers disagree on where the host ends when a backslash precedes it.
    if parts.scheme not in _DEFAULT_PORTS or not host or "\\" in parts.netloc:
        return ""
    if ":" in host:
        host = f"[{host}]"
    suffix = "" if port in (None, _DEFAULT_PORTS[parts.scheme]) else f":{port}"
    return f"{parts.scheme}://{host}{suffix}"


def grant(url: str | None, api_key_env: str | None) -> dict[str, str]:
    """The key for a URL from the operator's own settings, by origin.

    With no URL, a named variable goes with the server that calls fall back on.
    """
    if api_key_env:
        key = _variable(api_key_env)
        if key is None:
            # A key pasted in place of its variable's name must not be echoed.
            is_name = api_key_env.isidentifier() and (
                api_key_env.isupper() or len(api_key_env) < 20
            )
            raise ConfigError(
                f"api_key_env names {api_key_env}, which is not set. Export it, or add it to .env."
                if is_name
                else "api_key_env must be the name of a variable that is set, not the key itself."
            )
        url = url or _variable("INFERENCE_URL")
        if url is None:
            raise ConfigError(
                f"api_key_env = {api_key_env} needs an inference_url beside it, "
                "to say which server the key belongs to."
            )
    else:
        key = _variable("INFERENCE_API_KEY")
    return {origin(url): key} if url and key and origin(url) else {}


def key_for(url: str, granted: Mapping[str, str] = {}) -> str | None:
    """The key that belongs to this URL's origin, if any does. `granted` is from `grant`."""
    where = origin(url)
    if not where:
        return None
    if where in granted:
        return granted[where]
    if where in _VENDOR_VARIABLES and (key := _variable(_VENDOR_VARIABLES[where])):
        return key
    if where == origin(os.environ.get("INFERENCE_URL", "")):
        return _variable("INFERENCE_API_KEY")
    return None


def key_headers(url: str, key: str, dialect: str) -> dict[str, str]:
    """A key as this server wants it."""
    if "@" in urlsplit(url).netloc:
        return {}  # The URL has a login of its own.
    bearer = {"Authorization": f"Bearer {key}"}
    if dialect.startswith(MESSAGES):  # Other servers of this dialect read one header or the other.
        return {"X-Api-Key": key} | ({} if origin(url) == _ANTHROPIC else bearer)
    is_entra_token = key.startswith("eyJ")  # How every JWT begins.
    return {"api-key": key} if _AZURE_REQUEST.search(url) and not is_entra_token else bearer


def _variable(name: str) -> str | None:
    return os.environ.get(name, "").strip() or None


def find_url(url: str | None, dialect: str = CHAT) -> str | None:
    """The URL given, else INFERENCE_URL, else that of the dialect's vendor if its key is set."""
    chosen = (url or "").strip() or _variable("INFERENCE_URL")
    if not chosen and dialect.startswith(MESSAGES) and _variable("ANTHROPIC_API_KEY"):
        return _ANTHROPIC
    return chosen or (OPENAI_URL if _variable("OPENAI_API_KEY") else None)


def resolve_url(url: str | None) -> str:
    if found := find_url(url):
        return found
    raise ModelUnreachable(
        "No model server is set. Pass --inference-url (such as http://127.0.0.1:8000/v1), "
        "or set INFERENCE_URL or OPENAI_API_KEY."
    )


@functools.lru_cache(maxsize=256)
def endpoint(url: str, *, chat: bool = True, dialect: str = CHAT) -> str:
    """From a host, a base or a whole path. Without `chat`, the endpoint of raw prompts."""
    if not origin(url):
        raise ModelUnreachable(
            "The inference URL is not a valid http:// or https:// address. "
            "Write it like http://127.0.0.1:8000/v1."
        )
    parts = urlsplit(url.strip())
    base, was_whole = _ENDPOINT.subn("", parts.path.rstrip("/"))
    if deployment := _AZURE_DEPLOYMENT.search(base):
        # Azure's Responses take the deployment as the request's model.
        base = base[: deployment.start()] if dialect.startswith(RESPONSES) else base
    elif not was_whole and not _VERSIONED.search(base):
        base += "/v1"
    name = dialect if dialect != CHAT else "chat/completions" if chat else "completions"
    return parts._replace(path=f"{base}/{name}", fragment="").geturl()
