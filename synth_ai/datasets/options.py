"""A question's options in the forms that benchmarks publish, and which of them is the gold."""

import ast
import contextlib
import re
import string
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from synth_ai import jsontext
from synth_ai.datasets.answers import same_text
from synth_ai.datasets.fields import as_text
from synth_ai.datasets.formats.records import RecordError, folded
from synth_ai.datasets.rows import excerpt

REQUEST = "Answer with the letter of the correct option."

_LETTERS = string.ascii_uppercase
_MOST_CHARACTERS = 100_000  # Of one text that holds all options.
_OWN_LETTER = re.compile(r"[(\[（]?([A-Za-z]) ?[)\].:：、．）]\s*(.*)", re.DOTALL)
_MARKER = r"(?:\A|(?<=[\s,;|]))[(\[（]?%s ?[)\].:：、．）]"
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\"""", re.DOTALL)
_LETTER_GOLD = re.compile(r"(?i:option |choice )?[(\[]?([A-Za-z])[)\]]?\.?")
_INDEX = re.compile(r"(\d{1,2})(?:\.0)?", re.ASCII)
_IGNORED = re.compile(r"[$*{}]")
_MARKS = ").:]-：、．）"
_SHOWS_LETTERS = re.compile(r"(?<!\w)A[).:\]].{0,2000}?(?<!\w)B[).:\]]", re.DOTALL)


@dataclass(frozen=True, slots=True)
class Options:
    texts: dict[str, str]  # By letter.
    labels: Sequence[str] = ()  # What the file calls each, where that is not its letter.


def read_options(value: Any, labels: Sequence[str] = ()) -> Options | None:
    """None if there are none. Raises ValueError with the cause."""
    if isinstance(value, str):
        value = _split(value.strip())
    if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        parts = [{folded(key): part for key, part in item.items()} for item in value]
        value = {key: [item.get(key) for item in parts] for key in ("text", "label")}
        if not any(value["text"]):
            raise ValueError("each option that is an object needs a 'text'")
    if isinstance(value, dict):
        named = {folded(key): part for key, part in value.items()}
        if isinstance(named.get("text"), list):
            value, labels = named["text"], list(map(as_text, named.get("label") or ()))
        else:
            value, labels = list(value.values()), [key.strip() for key in value]
    if value is None:
        return None
    if not isinstance(value, list) or any(isinstance(item, dict | list) for item in value):
        raise ValueError("the options must be a list of texts, a mapping, or one text")
    if not any(labels):
        labels = ()
    elif len(labels) != len(value):
        raise ValueError(f"there are {len(value)} options but {len(labels)} labels")
    return _lettered(list(map(as_text, value)), labels)


def listed(options: Mapping[str, str]) -> str:
    return "\n".join(f"{letter}. {text}" for letter, text in options.items())


def with_options(question: str, options: Mapping[str, str]) -> str:
    return f"{question.rstrip()}\n\n{listed(options)}\n\n{REQUEST}".lstrip("\n")


def holds_lettered(prompt: str, options: Mapping[str, str]) -> bool:
    """Whether each option stands in the prompt after its letter, or is nothing but that."""
    text = _squeezed(prompt)
    return all(
        option == letter or _follows(text, letter.lower(), _squeezed(option))
        for letter, option in options.items()
    )


def holds_numbered(prompt: str, options: Mapping[str, str]) -> bool:
    text, parts = _squeezed(prompt), list(map(_squeezed, options.values()))
    return any(
        all(_follows(text, str(number), part) for number, part in enumerate(parts, first))
        for first in (0, 1)
    )


def mentions_all(prompt: str, options: Mapping[str, str]) -> bool:
    text = prompt.casefold()
    return all(
        option in text and re.search(rf"(?<!\w){re.escape(option)}(?!\w)", text)
        for option in map(str.casefold, options.values())
    )


def shows_letters(prompt: str) -> bool:
    return bool(_SHOWS_LETTERS.search(prompt))


def is_letter(gold: str) -> bool:
    return bool(_LETTER_GOLD.fullmatch(gold))


def _follows(text: str, label: str, option: str) -> bool:
    return option in text and any(f"{label}{mark}{option}" in text for mark in _MARKS)


def _squeezed(text: str) -> str:
    return "".join(_IGNORED.sub("", text.casefold()).split()).rstrip(".")


def _split(text: str) -> Any:
    """One text as the list or the mapping that it stands for."""
    if not text:
        return None
    if len(text) > _MOST_CHARACTERS:
        raise ValueError(f"the options are longer than {_MOST_CHARACTERS:,} characters")
    if text[0] + text[-1] in ("[]", "{}"):
        with contextlib.suppress(ValueError):
            return jsontext.loads(text)
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            # NumPy prints no commas, and Python would join such texts into one.
            if text[0] == "[" and not _QUOTED.sub("", text[1:-1]).strip():
                return [ast.literal_eval(item) for item in _QUOTED.findall(text)]
            return jsontext.loads(jsontext.dumps(ast.literal_eval(text)))
    lines = [line for line in text.split("\n") if line.strip()]
    if len(lines) > 1 and _own_letters(lines):
        return lines
    if by_letter := _split_at_letters(text):
        return by_letter
    for parts in (lines, text.split("|"), text.split(";")):
        if len(parts) > 1:
            return parts
    raise ValueError(
        f"{excerpt(text)} cannot be split into options. Write a JSON list, give each its letter, "
        "or put line breaks, bars or semicolons between them"
    )


def _split_at_letters(text: str) -> dict[str, str] | None:
    """`A) 1 B) 2`, or MathQA's `a ) 1 , b ) 2`. All are marked as the first is."""
    first = re.match(_MARKER % "([Aa])", text)
    if not first:
        return None
    starts, letters = [first.span()], _LETTERS if first[1] == "A" else _LETTERS.lower()
    for letter in letters[1:]:
        marker = re.compile(rf"(?<=[\s,;|$]){re.escape(first[0].replace(first[1], letter))}")
        if not (found := marker.search(text, starts[-1][1])):
            break
        starts.append(found.span())
    ends = [start for start, _ in starts[1:]] + [len(text)]
    texts = [text[at:end].rstrip(" \t\n,;|") for (_, at), end in zip(starts, ends, strict=True)]
    return dict(zip(_LETTERS, texts, strict=False)) if len(texts) > 1 else None


def _own_letters(texts: Sequence[str]) -> list[str] | None:
    """The texts without their letters, if each starts with the one of its place."""
    bare = []
    for letter, text in zip(_LETTERS, texts, strict=False):
        match = _OWN_LETTER.fullmatch(text.strip())
        if not match or match[1].upper() != letter:
            return None
        bare.append(match[2] or letter)
    return bare


def _lettered(texts: list[str], labels: Sequence[str]) -> Options | None:
    while texts and not texts[-1]:  # A table has as many columns as its longest row needs.
        texts.pop()
    if not texts:
        return None
    if not 1 < len(texts) <= len(_LETTERS):
        raise ValueError(f"a question needs from 2 to 26 options, not {len(texts):,}")
    if "" in texts:
        raise ValueError(f"option {texts.index('') + 1} is empty")
    texts, labels = _own_letters(texts) or texts, labels[: len(texts)]
    letters = {label.upper() for label in labels}
    if len(letters) == len(texts) and letters <= set(_LETTERS):
        return Options(dict(sorted(zip(map(str.upper, labels), texts, strict=True))))
    return Options(dict(zip(_LETTERS, texts, strict=False)), labels)


def _by_label(gold: str, options: Options) -> str:
    for letter, label in zip(options.texts, options.labels, strict=False):
        if folded(label) == folded(gold):
            return letter
    if match := _LETTER_GOLD.fullmatch(gold):
        return match[1].upper() if match[1].upper() in options.texts else ""
    # Both at once: `B) Paris`, or TeleQnA's `option 2: Paris`.
    if (match := _OWN_LETTER.fullmatch(gold)) and match[1].upper() in options.texts:
        return match[1].upper() if same_text(match[2], options.texts[match[1].upper()]) else ""
    label, colon, _ = gold.partition(":")
    return _by_label(label, options) if colon and options.labels else ""


def _by_text(gold: str, options: Options) -> str:
    """Several letters, where an option is there twice."""
    texts = options.texts.items()
    equal = "".join(letter for letter, text in texts if text == gold)
    return equal or "".join(letter for letter, text in texts if same_text(text, gold))


def _by_index(first: int) -> Callable[[str, Options], str]:
    def letter(gold: str, options: Options) -> str:
        place = int(match[1]) - first if (match := _INDEX.fullmatch(gold)) else -1
        return list(options.texts)[place] if 0 <= place < len(options.texts) else ""

    return letter


_READERS = {"label": _by_label, "text": _by_text, "index0": _by_index(0), "index1": _by_index(1)}
_MEANINGS = {
    "label": "an option's letter or label",
    "text": "an option's text",
    "index0": "an index from 0",
    "index1": "an index from 1",
}
ANSWER_FORMS = tuple(_READERS)

Question = tuple[str, str, Options]  # Its place, its gold and its options.


def names_an_option(gold: str, options: Options) -> bool:
    return any(read(gold, options) for read in _READERS.values())


def is_an_option(gold: str, options: Options) -> bool:
    return bool(_by_text(gold, options))


def gold_letters(questions: Sequence[Question], form: str | None) -> list[str]:
    """The right letters of each question. Raises RecordError.

    One form must fit the whole file: a single row cannot tell an index from the text `2`.
    """
    fitting: dict[str, list[str]] = {}
    for name in [form] if form else ANSWER_FORMS:
        if letters := _all_read(questions, _READERS[name]):
            if name == "label":
                return letters
            fitting[name] = letters
    if not fitting and not form:
        has_numbers = any(_INDEX.fullmatch(gold) for _, gold, _ in questions)
        mixed = _all_read(questions, lambda *both: _by_label(*both) or _by_text(*both))
        if mixed and not has_numbers:
            return mixed
    if not fitting:
        raise _misfit(questions, form)
    (one, letters), *others = fitting.items()
    for other, theirs in others:
        for (place, gold, _), this, that in zip(questions, letters, theirs, strict=True):
            if that not in this:
                raise RecordError(
                    place,
                    f"the answer {excerpt(gold)} is {this[0]} as {_MEANINGS[one]}, and {that} as "
                    f"{_MEANINGS[other]}, and no row settles it. Pass "
                    f"{' or '.join(f'--answer-form {name}' for name in fitting)}.",
                )
    return letters


def _all_read(questions: Sequence[Question], read: Callable[[str, Options], str]) -> list[str]:
    letters = []
    for _, gold, options in questions:
        if not (letter := read(gold, options)):
            return []
        letters.append(letter)
    return letters


def _misfit(questions: Sequence[Question], form: str | None) -> RecordError:
    misfits = {
        name: [each for each in questions if not _READERS[name](*each[1:])]
        for name in ([form] if form else ANSWER_FORMS)
    }
    name = min(misfits, key=lambda name: len(misfits[name]))
    place, gold, options = misfits[name][0]
    if form or len(misfits[name]) < len(questions):
        cause = f"is not {_MEANINGS[name]}, as {'--answer-form says' if form else 'others are'}"
    else:
        cause = "is not the letter, label, text or index of an option"
    offered = excerpt(listed(options.texts).replace("\n", " "))
    return RecordError(place, f"the answer {excerpt(gold)} {cause}. The options are {offered}.")
