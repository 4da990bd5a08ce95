"""What a model answered."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, slots=True)
class Usage:
    """What the server reported. None is unknown: chunks are never counted as tokens."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    cost_usd: float | None = None


@dataclass(frozen=True, slots=True)
class Timing:
    """Seconds from just before the request was sent, as `vllm bench serve` defines them."""

    e2el_s: float
    """To the last chunk with choices."""
    ttft_s: float | None = None
    """To the first content, reasoning or tool call. None for an empty or unstreamed reply."""
    itl_s: tuple[float, ...] = ()
    """The gaps between the chunks with choices, from that first one on."""


@dataclass(frozen=True, slots=True)
class ToolCall:
    id: str
    name: str
    arguments: dict[str, Any] | None
    """None when the model wrote something other than a JSON object."""
    arguments_text: str


@dataclass(frozen=True, slots=True)
class Completion:
    text: str
    reasoning: str | None
    tool_calls: list[ToolCall]
    finish_reason: str | None
    usage: Usage
    message: dict[str, Any] = field(repr=False)
    """The assistant's turn in OpenAI form, to append to the conversation."""
    timing: Timing = field(repr=False)
