"""Thinking that a model wrote into its text."""

import re
from collections.abc import Iterator

_MARKS = (("<think>", "</think>"), ("<|channel>", "<channel|>"))
_QUOTES = ("'", '"', "`")


def split_thinking(text: str) -> Iterator[tuple[str, str]]:
    """Pieces of the kind `text` or `thinking`, in order, since an agent may act between thoughts.

    A chat template may have opened the first thought, and the token limit may have cut the last.
    A mark that the model only wrote about, in code or in a sentence, stays text.
    """
    if "<" not in text:
        yield "text", text
        return
    opener, closer = next((m for m in _MARKS if m[0] in text or m[1] in text), _MARKS[0])
    start, opened = 0, None
    for mark in re.finditer(f"{re.escape(opener)}|{re.escape(closer)}", text):
        before, after = text[mark.start() - 1 : mark.start()], text[mark.end() : mark.end() + 1]
        if opened:
            if mark[0] == closer and not (before in _QUOTES and after in _QUOTES):
                yield "text", text[start : opened.start()].strip()
                yield "thinking", text[opened.end() : mark.start()].strip()
                start, opened = mark.end(), None
        elif text.count("```", start, mark.start()) % 2:
            continue
        elif mark[0] == opener:
            opened = None if before in _QUOTES else mark
        elif _ends_a_thought(before, after):
            yield from (("text", ""), ("thinking", text[start : mark.start()].strip()))
            start = mark.end()
    rest = text[start:].lstrip() if start else text
    if opened and not text[start : opened.start()].rpartition("\n")[2].strip():
        said = text[start : opened.start()]
        yield "text", said.strip() if start else said.rstrip()
        yield "thinking", text[opened.end() :].strip()
    else:
        yield "text", rest


def _ends_a_thought(before: str, after: str) -> bool:
    """Of a closing mark that nothing opened, by the characters on either side of it."""
    if before in ("", "\n") or after in ("", "\n"):
        return True
    return before not in (" ", *_QUOTES) and after not in _QUOTES
