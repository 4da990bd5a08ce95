"""Inference URLs."""

from urllib.parse import urlsplit

_OPENAI_URL = "https://api.openai.com/v1/chat/completions"


def normalize_inference_url(url: str | None, *, default: str = _OPENAI_URL) -> str:
    """The chat-completions endpoint that a base URL stands for. The query is kept."""
    parts = urlsplit((url or "").strip() or default)
    path = parts.path.rstrip("/")
    if path.endswith("/v1"):
        path += "/chat/completions"
    elif path.endswith("/chat"):
        path += "/completions"
    elif not path.endswith("/chat/completions"):
        path += "/v1/chat/completions"
    return parts._replace(path=path).geturl()
