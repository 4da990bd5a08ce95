"""What a model answered."""

from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

from synth_ai import jsontext
from synth_ai.inference.spellings import ReportedUsage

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
    """Seconds from just before the request was sent."""

    e2el_s: float
    """To the last chunk with choices."""
    ttft_s: float | None = None
    """To the first content, reasoning or tool call. None for an empty or unstreamed reply."""
    itl_s: tuple[float, ...] = ()
    """The gaps between the chunks with choices, from that first one on."""
    tpot_s: float | None = None
    """Per streamed token after the first. None where their number is unknown, or one."""
    hidden_tokens: int = 0
    """Output tokens that are known not to have been streamed."""


@dataclass(frozen=True, slots=True)
class ToolCall:
    id: str
    name: str
    arguments: dict[str, Any] | None
    """None when the model wrote something other than a JSON object."""
    arguments_text: str

    @classmethod
    def read(cls, call_id: str, name: str, text: str) -> "ToolCall":
        try:
            parsed = jsontext.loads(text)
        except ValueError:
            parsed = None
        return cls(call_id, name, parsed if isinstance(parsed, dict) else None, text)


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
    document: dict[str, Any] | None = field(default=None, repr=False)
    """Of a call through the gateway: the whole reply in its dialect, as if not streamed."""
    is_cap_renamed: bool = field(default=False, repr=False)
    """The server refuses `max_tokens`, which was sent as `max_completion_tokens`."""
    is_refusal: bool = field(default=False, repr=False)
    """The text came marked as a refusal, for which OpenAI's finish reason is still `stop`."""


_VALUES_OF = attrgetter(*Completion.__slots__)


def changed(completion: Completion, **fields: Any) -> Completion:
    """`dataclasses.replace` in half the time, which every call needs twice."""
    values = list(map(fields.pop, Completion.__slots__, _VALUES_OF(completion)))
    return Completion(*values, **fields)


def call_figures(model: str | None, completion: Completion) -> dict[str, Any]:
    """What a rollout's reply says of one call."""
    usage, timing = completion.usage, completion.timing
    # Gemini says `content_filter: RECITATION`.
    reason, _, detail = (completion.finish_reason or "").partition(":")
    return {
        "model": model,
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "cached_tokens": usage.cached_tokens,
        "finish_reason": reason or None,
        **({"finish_detail": detail.strip()} if detail else {}),
        **({"is_refusal": True} if completion.is_refusal else {}),
        "ttft_s": None if timing.ttft_s is None else round(timing.ttft_s, 6),
        "e2el_s": round(timing.e2el_s, 6),
        "itl_s": [round(gap, 6) for gap in timing.itl_s],
        "tpot_s": None if timing.tpot_s is None else round(timing.tpot_s, 9),
        "hidden_tokens": timing.hidden_tokens,
    }


def read_usage(reported: Any) -> Usage:
    """A usage object in any vendor's spelling, or in ours. What cannot be read is unknown."""
    return counts_of(ReportedUsage(reported))


def model_in_usage(reported: Any) -> str | None:
    """An app may say whose tokens it reports."""
    model = jsontext.mapping(reported).get("model")
    return model if model and isinstance(model, str) else None


def counts_of(usage: ReportedUsage) -> Usage:
    return Usage(usage.input_tokens, usage.output_tokens, usage.cached_tokens, usage.cost_usd)
