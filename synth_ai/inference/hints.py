"""Adding a run's system hint to a request."""

from collections.abc import Mapping
from typing import Any


def inject_system_hint(payload: Mapping[str, Any], hint: str | None) -> dict[str, Any]:
    """Append the hint, once, to the leading system message, or add such a message."""
    messages = payload.get("messages")
    if not hint or not isinstance(messages, list):
        return dict(payload)
    match messages:
        case [{"role": "system"} as first, *rest]:
            messages = [{**first, "content": with_hint(first.get("content"), hint)}, *rest]
        case _:
            messages = [{"role": "system", "content": hint}, *messages]
    return {**payload, "messages": messages}


def with_hint(content: Any, hint: str) -> Any:
    if isinstance(content, list):
        part = {"type": "text", "text": hint}
        return content if part in content else [*content, part]
    text = str(content or "")
    if hint in text:
        return text
    return f"{text.rstrip()}\n\n{hint}" if text else hint
