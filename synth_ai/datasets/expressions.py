"""Finding the mathematical expression that a reply, or a worked solution, gives as its answer."""

import re

from synth_ai.datasets.answers import after_label, boxes, first_line
from synth_ai.datasets.numeric import stated_number
from synth_ai.datasets.stated import first_sentence, narrowed, statements

_MOST_PARTS = 8
_MOST_STATEMENTS = 3
_LINE_CHARACTERS = 1100  # More than an expression may have.
_PROSE = re.compile(r"(?<![\\A-Za-z])[A-Za-z]{2,}+ [A-Za-z]{2}")
_WORD = re.compile(r"(?<![\\A-Za-z{])(?!sqrt|sin|cos|tan|log|exp|and)[A-Za-z]{3,}+(?![(}])")
_SPAN = re.compile(
    r"(?<!\\)\$\$?((?:[^$\\]|\\.)++)\$\$?|\\\((.{1,1000}?)\\\)|\\\[(.{1,1000}?)\\\]", re.S
)
_WORDS_AFTER = re.compile(r",? (?:because|since) .*|(?<=[})]) (?!squared|cubed)[a-z]{4}[a-z ]*+\Z")
_VERB = re.compile(r" (?:is|are|equals|get) ")
_DECORATION = re.compile(r"\\(?:text|q?quad)|\\[ ,;()\[\]]|[${}*~\s]")
_JOINT = re.compile(r"(?:[,;]|,?(?P<or>or)|,?and|)(?:\\?[a-zA-Z]{1,6}(?:_\w)?=)?")
_SEPARATOR = re.compile(r",|\\pm|\\cup|\b(?:or|and)\b")
# The comma of a point, an interval or a thousand parts nothing.
_ONE_VALUE = re.compile(r"[(\[][^()\[\]]*+[)\]]|(?<=\d)(?:,|\{,\}|,\\!)\d{3}(?!\d)")


def boxed_or_labelled(text: str) -> str | None:
    """The last box, else the last label's line, else a reply that is one line and not prose."""
    if contents := boxes(text):
        return without_delimiters(next(filter(None, reversed(contents)), ""))
    if (labelled := after_label(text)) is not None:
        return without_delimiters(first_line(labelled))
    return None if "\n" in text.strip() or _PROSE.search(text) else without_delimiters(text)


def stated_expressions(text: str, gold: str) -> list[str]:
    """The answer, in several parts where it is given so, as roots in two boxes are."""
    text = narrowed(text)
    if boxes(text):
        return last_boxes(text, has_parts=bool(_SEPARATOR.search(_ONE_VALUE.sub("", gold))))
    for statement in statements(text)[:_MOST_STATEMENTS]:
        rest = statement.rest.lstrip("*_ \t\r\n")
        if (span := _SPAN.match(rest)) and not rest.startswith(" is ", span.end()):
            return _spans_from(rest, span)
        line = first_line(rest)[:_LINE_CHARACTERS]
        sentence = without_delimiters(first_sentence(line.replace("!", "\0")).replace("\0", "!"))
        head = _WORDS_AFTER.sub("", sentence)
        if head and not (_WORD.search(head) or _PROSE.search(head) or _SPAN.search(head)):
            return [head]
        if statement.is_label and len(sentence.split()) == 1:
            return [sentence]
        if parts := _in_sentence(f"Answer: {sentence}"):
            return parts
        if statement.is_label:
            return [without_delimiters(line)] if line else []
    if "\n" not in text.strip() and not _PROSE.search(text) and not _SPAN.search(text.strip(), 1):
        return [without_delimiters(text)]
    if whole := _SPAN.fullmatch(text.strip().removesuffix(".")):
        return [_inside(whole)]
    return _in_sentence(re.split(r"(?<=[.!?])\s+(?=[A-Z])|\n\n", text.strip())[-1])


def last_boxes(text: str, *, has_parts: bool) -> list[str]:
    """The last box, with those that `or` joins to it; with `has_parts`, all in a row."""
    contents = list(filter(None, boxes(text)))[-_MOST_PARTS:]
    parts, end = contents[-1:], len(text)
    for earlier, later in zip(contents[-2::-1], contents[::-1], strict=False):
        end = _box_start(text, later, end)
        start = _box_start(text, earlier, end)
        between = text[text.find("{", start) + 1 : end].lstrip().removeprefix(earlier)
        joint = _JOINT.fullmatch(_DECORATION.sub("", between))
        if not joint or not (has_parts or joint["or"]):
            break
        parts.insert(0, earlier)
    return list(map(without_delimiters, parts))


def is_only_words(text: str) -> bool:
    return bool(_PROSE.search(text)) and not re.search(r"[\d\\]", text)


def without_delimiters(expression: str) -> str:
    expression = expression.strip("* \t\r\n").removesuffix(".").strip("* ")
    for start, end in (("$$", "$$"), ("$", "$"), (r"\(", r"\)"), (r"\[", r"\]")):
        inner = expression[len(start) : -len(end)]
        if expression == start + inner + end and start not in inner:
            return inner.strip()
    return expression


def _box_start(text: str, content: str, before: int) -> int:
    openings = re.finditer(r"\\(?:boxed|fbox) {0,3}\{\s*", text[:before])
    return max((box.start() for box in openings if text.startswith(content, box.end())), default=0)


def _in_sentence(sentence: str) -> list[str]:
    """Its last formula, with those joined to it, else its number, else what follows `is`."""
    if spans := list(_SPAN.finditer(sentence))[-_MOST_PARTS:]:
        runs = (_spans_from(sentence, span) for span in spans)
        return next(run for place, run in enumerate(runs) if place + len(run) >= len(spans))
    if number := stated_number(sentence):
        return [str(number.value)]
    formula = without_delimiters(_VERB.split(sentence)[-1])
    is_formula = _VERB.search(sentence) and not (_WORD.search(formula) or _PROSE.search(formula))
    return [formula] if is_formula else []


def _spans_from(text: str, span: re.Match[str]) -> list[str]:
    parts = [_inside(span)]
    while len(parts) < _MOST_PARTS and (following := _SPAN.search(text, span.end())):
        between = _DECORATION.sub("", text[span.end() : following.start()])
        if not (between and _JOINT.fullmatch(between)):
            break
        parts.append(_inside(span := following))
    return parts


def _inside(span: re.Match[str]) -> str:
    return without_delimiters(span[1] or span[2] or span[3])
