"""Reading a short answer, such as True, yes or a name, out of a reply."""

import re
import unicodedata

from synth_ai.datasets.answers import bare, boxes, first_line, undecorated
from synth_ai.datasets.stated import first_sentence, narrowed, statements

_MOST_CHARACTERS = 1000
_ARTICLE = re.compile(r"\A(?:the|an?) (?=\w\w)")
_EXPLANATION = re.compile(
    r",? (?:because|since)\b|[,;] (?:as|which|who|the|it|an?) | \((?!or\b)| [-–—] "
)
_VERDICT = re.compile(
    r"(yes|no|true|false)(?: ?(?:[.,!:;]|\Z)|(?= (?:because|it|they|I)\b))"
    r"(?! ?(?:or|and|wait)\b| ?(?!\1)(?:yes|no|true|false) ?(?:[.,;]|\Z))",
    re.IGNORECASE,
)
_VERDICT_AT_END = re.compile(r"\b(?:is|are|it's) (true|false)[.!]?\Z", re.IGNORECASE)
# Not the signs of `C#`, `A*` or `5!`.
_ORNAMENT = re.compile(r"\A(?:#+|\*) | \*\Z|(?<![\d!])!+\Z|。\Z")
_EMPHASIS = re.compile(r"\A\*([^*]+)\*\Z")
_BOLD = re.compile(r"\*\*([^*\n]{1,200})\*\*")
_ENCLOSED = re.compile(r'(\*\*|")(?=\S)([^*"\n]+)\1(?!,? or\b)')
_DOUBT = re.compile(r"\b(?:not|no|or|never|neither|wrong|incorrect)\b|n't|\?", re.IGNORECASE)


def normalised(text: str) -> str:
    """Without case, markup, quotes, a leading article, a final stop, or differences in spacing."""
    if len(text) > _MOST_CHARACTERS:
        return text
    plain = unicodedata.normalize("NFC", _plain(narrowed(text))).casefold().replace("’", "'")
    return _ARTICLE.sub("", plain) or text.strip()


def stated_texts(text: str) -> list[str]:
    """The stated answer, and the same with its explanation cut off at each likely place."""
    text = narrowed(text)
    stated = next((each for each in statements(text) if first_line(each.rest)), None)
    boxed = next(filter(None, reversed(boxes(text))), None)
    if boxed and not (stated and stated.start > text.rfind(boxed)):
        return [_plain(boxed)]
    if stated:
        line = first_line(stated.rest)[:_MOST_CHARACTERS]
        enclosed = _ENCLOSED.match(stated.rest.lstrip()[:_MOST_CHARACTERS])
        return [_plain(enclosed[2]), *_cuts(line)] if enclosed else _cuts(line)
    return _unlabelled(text)


def _unlabelled(text: str) -> list[str]:
    """A reply that opens with its answer, ends in a verdict, or puts one thing in bold."""
    lines = [line for line in text.split("\n") if line.strip()]
    if not lines:
        return []
    opening = _plain(lines[0][:_MOST_CHARACTERS])
    if verdict := _VERDICT.match(opening):
        return [verdict[1], opening, _plain(text)]
    if verdict := _VERDICT_AT_END.search(_plain(lines[-1][-_MOST_CHARACTERS:])):
        return [verdict[1], _plain(text)]
    bold = _BOLD.findall(text)
    if len(bold) == len(lines) == 1 and not _DOUBT.search(_BOLD.sub("", text)):
        return [_plain(bold[0]), _plain(text)]
    stands_apart = text.lstrip().startswith(f"{lines[0].lstrip()}\n\n")
    return [_plain(text), *[opening] * stands_apart]


def _cuts(line: str) -> list[str]:
    line = _plain(line)
    sentence = first_sentence(line)
    cuts = [sentence, _EXPLANATION.split(sentence, 1)[0], _EXPLANATION.split(line, 1)[0], line]
    if verdict := _VERDICT.match(line):
        cuts.insert(0, verdict[1])
    return list(map(bare, cuts))


def _plain(text: str) -> str:
    words = " ".join(undecorated(text).split())
    if words.startswith("{") and words.endswith("}"):  # What is left of `\boxed{...}`.
        words = words[1:-1]
    return bare(_EMPHASIS.sub(r"\1", bare(_ORNAMENT.sub("", bare(words)))).strip("「」 "))
