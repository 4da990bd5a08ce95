"""The cap on a reply's length, which OpenAI's reasoning models take only under a newer name."""

import re
from typing import Any

RENAMED = "The server refuses `max_tokens`, so it is sent as `max_completion_tokens`."

# Not a refusal of its value, which may name both spellings too.
_REFUSAL = re.compile(
    r"(?:unsupported|unknown|unrecognized)[\w ]*:? \W?max_tokens\b"
    r"|\bmax_tokens\W? (?:is )?(?:not |un)supported"
    r"|use \W?max_completion_tokens\W? instead",
    re.IGNORECASE,
)


def refuses_cap(status: int | None, message: str) -> bool:
    return status in (400, 422) and bool(_REFUSAL.search(message))


def with_renamed_cap(request: dict[str, Any]) -> dict[str, Any]:
    renamed = dict(request)
    if "max_tokens" in renamed:
        renamed.setdefault("max_completion_tokens", renamed.pop("max_tokens"))
    return renamed
