"""Adapting a chat request to what a vendor accepts. Each function returns a copy."""

from collections.abc import Mapping
from typing import Any

_UNSUPPORTED = ("stop_after_tool_calls", "thinking_mode", "thinking_budget", "reasoning")
_GPT5_MIN_TOKENS = 16_000


def prepare_for_openai(model: str | None, payload: Mapping[str, Any]) -> dict[str, Any]:
    prepared = {key: value for key, value in payload.items() if key not in _UNSUPPORTED}
    if _is_gpt5(model):
        prepared.pop("temperature", None)
        prepared.pop("top_p", None)
        max_tokens = prepared.pop("max_tokens", None)
        limit = prepared.get("max_completion_tokens", max_tokens)
        prepared["max_completion_tokens"] = max(
            limit if isinstance(limit, int) else 0, _GPT5_MIN_TOKENS
        )
        match prepared.get("tools"):
            case [{"function": {"name": name}}, *_]:
                choice = {"type": "function", "function": {"name": name}}
                prepared.setdefault("tool_choice", choice)
        prepared["parallel_tool_calls"] = False
    return prepared


def prepare_for_groq(model: str | None, payload: Mapping[str, Any]) -> dict[str, Any]:
    prepared = prepare_for_openai(model, payload)
    if not _is_gpt5(model) and "max_completion_tokens" in prepared and "max_tokens" not in prepared:
        prepared["max_tokens"] = prepared.pop("max_completion_tokens")
    return prepared


def inject_system_hint(payload: Mapping[str, Any], hint: str | None) -> dict[str, Any]:
    """Append the hint, once, to the leading system message, or add such a message."""
    messages = payload.get("messages")
    if not hint or not isinstance(messages, list):
        return dict(payload)
    match messages:
        case [{"role": "system"} as first, *rest]:
            messages = [{**first, "content": _with_hint(first.get("content"), hint)}, *rest]
        case _:
            messages = [{"role": "system", "content": hint}, *messages]
    return {**payload, "messages": messages}


def _with_hint(content: Any, hint: str) -> Any:
    if isinstance(content, list):
        part = {"type": "text", "text": hint}
        return content if part in content else [*content, part]
    text = str(content or "")
    if hint in text:
        return text
    return f"{text.rstrip()}\n\n{hint}" if text else hint


def _is_gpt5(model: str | None) -> bool:
    return isinstance(model, str) and "gpt-5" in model
