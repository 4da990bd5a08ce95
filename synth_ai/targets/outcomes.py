"""What comes back from a target."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from synth_ai.inference.completion import read_usage
from synth_ai.textfiles import MIB

MAX_REPLY_BYTES = 64 * MIB
_MAX_TOKENS = 10**12


class Usage(NamedTuple):
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    cached_tokens: int | None = None  # A part of the input.

    @classmethod
    def read(cls, reported: Any) -> "Usage":
        """From an object with these fields, or with a vendor's."""
        read = read_usage(reported)
        tokens = map(_plausible, (read.input_tokens, read.output_tokens))
        return cls(next(tokens), next(tokens), read.cost_usd, _plausible(read.cached_tokens))

    def plus(self, other: "Usage") -> "Usage":
        """The sums of whatever is known."""
        pairs: Any = zip(self, other, strict=True)
        return Usage(*(b if a is None else a + (b or 0) for a, b in pairs))


@dataclass(frozen=True)
class Failure:
    kind: str  # Failures are grouped by this.
    message: str
    detail: str | None = None  # A traceback, or the start of a body.
    retryable: bool = False
    retry_after: float | None = None
    overloaded: bool = False  # A sign that fewer requests at once would do better.
    misconfigured: bool = False  # A wrong URL or key, with which nothing can succeed.
    usage: Usage = field(default_factory=Usage)
    reply: str | None = None  # What the target answered all the same, to be stored.
    report: dict[str, Any] = field(default_factory=dict)  # The `calls` made, and any `warnings`.


class Outcome(NamedTuple):
    started_at: float
    latency_s: float | None
    result: str | Failure  # The reply's text, if there is one to read.


class Target(Protocol):
    """Where rollouts happen."""

    name: str

    async def rollout(self, request: dict[str, Any], timeout: float) -> Outcome: ...

    async def get(self, path: str, query: list[tuple[str, Any]], timeout: float) -> str | Failure:
        """The text of one of the protocol's GET routes."""


def timed_out(timeout: float) -> Failure:
    # Never retried: a second chance for slow episodes would favour the short ones.
    return Failure("timeout", f"no reply within {timeout:g} s (see --timeout)", overloaded=True)


def too_large() -> Failure:
    return Failure(
        "reply too large", f"the reply is over the limit of {MAX_REPLY_BYTES // MIB} MiB"
    )


def _plausible(tokens: int | None) -> int | None:
    return tokens if tokens is not None and tokens <= _MAX_TOKENS else None
