"""From the URL that a user gives to the endpoint that a call goes to."""

import os
import re
from urllib.parse import urlsplit

from synth_ai.inference.errors import ModelUnreachable
from synth_ai.inference.keys import origin

OPENAI_URL = "https://api.openai.com/v1"

_ENDPOINT = re.compile(r"/(?:chat/completions|completions|chat)$")
# `/v1`, and bases such as `/api/v3` or `/v1beta/openai` that other vendors publish.
_VERSIONED = re.compile(r"/v\d+(?:alpha|beta)?\d*(?:/openai)?$")


def resolve_url(url: str | None) -> str:
    """The URL given, else INFERENCE_URL, else OpenAI's if its key is set."""
    if chosen := (url or "").strip() or os.environ.get("INFERENCE_URL", "").strip():
        return chosen
    if os.environ.get("OPENAI_API_KEY", "").strip():
        return OPENAI_URL
    raise ModelUnreachable(
        "No model server is set. Pass --inference-url (such as http://127.0.0.1:8000/v1), "
        "or set INFERENCE_URL or OPENAI_API_KEY."
    )


def endpoint(url: str, *, chat: bool = True) -> str:
    """The chat or completions endpoint for a host, a `/v1` base or a whole path."""
    if not origin(url):
        raise ModelUnreachable(
            "The inference URL is not a valid http:// or https:// address. "
            "Write it like http://127.0.0.1:8000/v1."
        )
    parts = urlsplit(url.strip())
    base, was_whole = _ENDPOINT.subn("", parts.path.rstrip("/"))
    if not was_whole and not _VERSIONED.search(base):
        base += "/v1"
    path = base + ("/chat/completions" if chat else "/completions")
    return parts._replace(path=path, fragment="").geturl()
