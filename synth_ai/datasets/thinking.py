"""Telling a model's answer from the thinking that comes before it."""

_OPENERS = ("<think>", "<|channel>")
_CLOSERS = ("</think>", "<channel|>")


def after_thinking(output: str, *, opened: bool = False) -> str | None:
    """The text after the last thinking, or None if thinking was opened and never closed.

    `opened` says that the output starts inside thinking; see `opens_thinking`.
    """
    ends = [at + len(closer) for closer in _CLOSERS if (at := output.rfind(closer)) >= 0]
    if opened and not ends:
        return None
    answer = output[max(ends, default=0) :]
    return None if any(opener in answer for opener in _OPENERS) else answer


def opens_thinking(prompt: str) -> bool:
    """Whether a pre-rendered prompt ends by opening the thinking, as some templates do."""
    return prompt.rstrip().removesuffix("thought").endswith(_OPENERS)
