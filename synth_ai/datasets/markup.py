"""Where a reply marks its answer: in a box or after a label."""

import re

TAIL_CHARACTERS = 4000

_CUT_WORD = re.compile(r"[!-~]{0,100}")
_BOX_OR_BRACE = re.compile(r"(?P<box>\\(?:boxed|fbox) {0,3}\{)|\\.|[{}]")
_LABEL = re.compile(r"answer[ *_\"}]{0,6}[:：]", re.IGNORECASE)
_STYLED = re.compile(
    r"\\(?:text(?:bf|it|rm|tt|normal)?|math(?:rm|bf|it|sf)|mbox|operatorname|boldsymbol)"
    r" ?\{((?:[^{}]|\{[^{}]*+\})*+)\}"
)
_DECORATION = re.compile(
    r"\\(?:displaystyle|left|right|q?quad|boxed|bf|rm)(?![a-zA-Z])|\\[,;: !()\[\]]|\\?\$"
    r"|\*\*|__|(?<![\w}])_|_(?![\w{(\\])|[`~]"
)


def tail(text: str) -> str:
    """The end of a reply, which is all that is searched: degenerate ones are very long."""
    text = text.rstrip()
    if len(text) <= TAIL_CHARACTERS:
        return text
    # Half of a number would read as another number.
    return _CUT_WORD.sub("", text[-TAIL_CHARACTERS:], count=1)


def boxes(text: str) -> list[str]:
    """What each innermost `\\boxed{...}` holds, in order. One that never closes holds nothing."""
    contents: list[str] = []
    start, depth = None, 0
    for token in _BOX_OR_BRACE.finditer(text):
        if token["box"]:
            contents.append("")
            start, depth = token.end(), 1
        elif start is not None:
            depth += (token[0] == "{") - (token[0] == "}")
            if not depth:
                contents[-1], start = text[start : token.start()].strip(), None
    return contents


def after_label(text: str) -> str | None:
    """Everything after the last `Answer:`, or None if there is no such label."""
    labels = list(_LABEL.finditer(text))
    return text[labels[-1].end() :] if labels else None


def first_line(text: str) -> str:
    """The first line that holds more than white space and Markdown."""
    return next((line for line in text.split("\n") if line.strip(" \t\r*_$\\[]}")), "").strip()


def undecorated(text: str) -> str:
    """The text with Markdown emphasis, dollar signs and LaTeX's styles and spacing as spaces."""
    for _ in range(2):
        text = _STYLED.sub(r" \1 ", text)
    return _DECORATION.sub(" ", text)
