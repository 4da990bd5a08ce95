"""The time per output token, over those tokens that the stream showed."""

from dataclasses import dataclass, field
from typing import NamedTuple

# Tokens that end a turn or frame its parts, and so have no text.
_MOST_SILENT_TOKENS = 16
_THINKING_MARKS = ("<think>", "</think>", "<channel|>", "<thought>")


@dataclass
class Streamed:
    """What has arrived of the reasoning, or of the answer."""

    first_at: float | None = None
    chunks: int = 0
    size: int = 0  # In bytes, of which a token has at least one.

    def add(self, text: str, at: float) -> None:
        if self.first_at is None:
            self.first_at = at
        self.chunks += 1
        self.size += len(text) if text.isascii() else len(text.encode(errors="replace"))

    def can_be_all_of(self, tokens: int) -> bool:
        """Text has 3 or 4 bytes to the token, and a summary of it far fewer."""
        return self.size >= 2 * tokens or 2 * self.chunks >= tokens


class TokenPace(NamedTuple):
    tpot_s: float | None = None
    hidden_tokens: int = 0


@dataclass
class Stream:
    reasoning: Streamed = field(default_factory=Streamed)
    answer: Streamed = field(default_factory=Streamed)
    is_summarised: bool = False

    def pace(self, text: str, ended_at: float, tokens: int, reasoning_tokens: int) -> TokenPace:
        """`tokens` is the server's count of the whole output, and `text` the answer."""
        parts, hidden = [self.reasoning, self.answer], 0
        if reasoning_tokens:
            is_inline = not self.reasoning.chunks and any(m in text for m in _THINKING_MARKS)
            thinking = self.answer if is_inline else self.reasoning
            if self.is_summarised or not thinking.can_be_all_of(reasoning_tokens):
                parts, hidden = [] if is_inline else [self.answer], min(reasoning_tokens, tokens)
        shown, size = tokens - hidden, sum(part.size for part in parts)
        if not size:
            return TokenPace(None, hidden)
        if shown > size + _MOST_SILENT_TOKENS:
            # The text cannot hold that many, and the server does not say how many it kept back.
            return TokenPace(None, tokens - size)
        began_at = min(part.first_at for part in parts if part.first_at is not None)
        return TokenPace((ended_at - began_at) / (shown - 1) if shown > 1 else None, hidden)
