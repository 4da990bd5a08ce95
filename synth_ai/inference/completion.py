"""What a model answered."""

from dataclasses import dataclass, field
from typing import Any

from synth_ai.jsontext import finite, mapping

# Finish reasons in lower case, as vendors and the gateways before them spell them.
CUT_SHORT = frozenset(
    {
        *("length", "max_tokens", "max_output_tokens", "max_completion_tokens", "token_limit"),
        *("model_length", "model_context_window_exceeded", "time_limit"),
    }
)
BLOCKED = frozenset(
    {
        *("content_filter", "content_filtered", "guardrail_intervened", "refusal", "sensitive"),
        *("safety", "recitation", "blocklist", "prohibited_content", "spii", "model_armor"),
        *("image_safety", "image_prohibited_content", "image_recitation", "error_toxic"),
    }
)


@dataclass(frozen=True, slots=True)
class Usage:
    """What the server reported. None is unknown: chunks are never counted as tokens."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    """With the reasoning, shown or not."""
    cached_tokens: int | None = None
    """The part of `input_tokens` that was read from a prompt cache."""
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


def call_figures(model: str | None, completion: Completion) -> dict[str, Any]:
    """What a rollout's reply says of one call."""
    usage, timing = completion.usage, completion.timing
    return {
        "model": model,
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "cached_tokens": usage.cached_tokens,
        "finish_reason": completion.finish_reason,
        "ttft_s": None if timing.ttft_s is None else round(timing.ttft_s, 6),
        "e2el_s": round(timing.e2el_s, 6),
        "itl_s": [round(gap, 6) for gap in timing.itl_s],
    }


def read_usage(reported: Any) -> Usage:
    """A usage object in any vendor's spelling, or in ours. What cannot be read is unknown."""
    usage = mapping(reported)
    cached = _count(
        mapping(usage.get("prompt_tokens_details")).get("cached_tokens"),
        mapping(usage.get("input_tokens_details")).get("cached_tokens"),
        *map(usage.get, ("cached_tokens", "prompt_cache_hit_tokens", "cache_read_input_tokens")),
    )
    input_tokens = _count(usage.get("prompt_tokens"))
    if input_tokens is None and (input_tokens := _count(usage.get("input_tokens"))) is not None:
        # Anthropic's form leaves out what was read from the cache or written to it.
        for name in ("cache_read_input_tokens", "cache_creation_input_tokens"):
            input_tokens += _count(usage.get(name)) or 0
    output_tokens = _count(usage.get("completion_tokens"), usage.get("output_tokens"))
    total = _count(usage.get("total_tokens"))
    if total is not None and input_tokens is not None and total > input_tokens:
        # xAI and Gemini bill reasoning that is in the total alone.
        output_tokens = max(output_tokens or 0, total - input_tokens)
    return Usage(input_tokens, output_tokens, cached, _cost(usage))


def _cost(usage: dict[str, Any]) -> float | None:
    cost = _amount(*map(usage.get, ("cost", "cost_usd", "estimated_cost")))
    if usage.get("is_byok") is not True:
        return cost
    # With the user's own key, OpenRouter's `cost` is only its fee.
    upstream = _amount(mapping(usage.get("cost_details")).get("upstream_inference_cost"))
    return None if upstream is None else upstream + (cost or 0)


def _amount(*candidates: Any) -> float | None:
    amounts = map(finite, candidates)
    return next((amount for amount in amounts if amount is not None and amount >= 0), None)


def _count(*candidates: Any) -> int | None:
    amount = _amount(*candidates)
    return None if amount is None else int(amount)
