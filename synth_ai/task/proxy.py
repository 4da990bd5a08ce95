"""Adapting a chat request to what a vendor accepts. Each function returns a copy."""

import re
from collections.abc import Mapping
from typing import Any

from synth_ai.inference.caps import with_renamed_cap
from synth_ai.inference.hints import inject_system_hint

__all__ = ["inject_system_hint", "prepare_for_groq", "prepare_for_openai"]

_UNSUPPORTED = ("stop_after_tool_calls", "thinking_mode", "thinking_budget", "reasoning")
_GPT5_MIN_TOKENS = 16_000
_O_SERIES = re.compile(r"(?:^|[/:])o\d+(?:$|[-:])")  # As `o3` and `openai/o4-mini`.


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
    elif _O_SERIES.search(str(model)):
        prepared = with_renamed_cap(prepared)
    if not prepared.get("tools"):
        prepared.pop("parallel_tool_calls", None)
    return prepared


def prepare_for_groq(model: str | None, payload: Mapping[str, Any]) -> dict[str, Any]:
    prepared = prepare_for_openai(model, payload)
    if not _is_gpt5(model) and "max_completion_tokens" in prepared and "max_tokens" not in prepared:
        prepared["max_tokens"] = prepared.pop("max_completion_tokens")
    return prepared


def _is_gpt5(model: str | None) -> bool:
    return isinstance(model, str) and "gpt-5" in model
