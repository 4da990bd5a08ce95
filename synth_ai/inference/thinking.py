"""Thinking that a model wrote into its text."""

from collections.abc import Iterator

_MARKS = (("<think>", "</think>"), ("<|channel>", "<channel|>"))


def split_thinking(text: str) -> Iterator[tuple[str, str]]:
    """Pieces of the kind `text` or `thinking`, in order, since an agent may act between thoughts.

    A chat template may have opened the first thought, and the token limit may have cut the last.
    """
    opener, closer = next((m for m in _MARKS if m[0] in text or m[1] in text), _MARKS[0])
    *closed, rest = text.split(closer)
    for piece in closed:
        said, _, thought = piece.partition(opener) if opener in piece else ("", "", piece)
        yield from (("text", said.strip()), ("thinking", thought.strip()))
    rest = rest.lstrip() if closed else rest
    said, _, thought = rest.partition(opener)
    if opener in rest and not said.rpartition("\n")[2].strip():
        yield from (("text", said.rstrip()), ("thinking", thought.strip()))
    else:
        yield "text", rest
