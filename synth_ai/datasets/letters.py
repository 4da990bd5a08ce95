"""Reading which option a reply chose."""

import re
import string
from collections.abc import Mapping

from synth_ai.datasets.answers import (
    SECOND_CHOICE,
    boxes,
    first_line,
    lone_letters,
    undecorated,
    whole_choice,
)
from synth_ai.datasets.short_texts import normalised
from synth_ai.datasets.stated import first_sentence, narrowed, statements

_MOST_BOXES = 12
_LINE_CHARACTERS = 600
_UNDECIDED = "?"

_LEADING = re.compile(
    r"""
    (?i:(?:the|la|die|a(?=[ ]\w{5}))[ ])?
    (?i:(?:option|choice|letter|opción|opção|opzione|alternativa|letra|вариант|选项)[ ]?)?
    (?: [(\[][ ]?(?P<bracketed>[A-Za-z])[ ]?[)\]]
      | (?P<marked>[a-z](?=\)|\.?[ ]*\Z) | [A-Z](?=\)|[.:](?![A-Za-z]\.)))\)?
      | (?P<bare>[A-Z])(?![A-Za-z0-9_+\#^]|[-.'’][A-Za-z]|[ ]?[=<>]) )
    """,
    re.VERBOSE,
)
_ALTERNATIVE = re.compile(
    r",? ?(?:or|and|/|&|oder|ou|o|或者?|和|、) ?(?:maybe |perhaps |possibly )?(?i:option |choice )?"
    r"(?:\([A-Z]\)|[A-HJ-Z](?=[.,)]| ?\Z| (?:because|since|or|and)\b))"
)
_OR = re.compile(r"\)?,? or (?:option )?\(?[A-Z]")
_ARTICLE = re.compile(r"A +(?!(?:is|was|and|or|because|since|as|seems|would|fits)\b)\w|I,? +\w")
_OPENING = re.compile(
    r"(?i:(?:option|choice) ?:? )?(?:\(([A-Z])\)"
    r"|([A-Z])(?: ?(?:\)|[.:、](?![A-Z]\.)|\Z)|,? (?=because\b|since\b)| [-–—] (?=\w\w)))"
)
_IS_WRONG = re.compile(r" ?(?:is (?:not|wrong|incorrect|false)|(?:wrong|incorrect)\b)", re.I)
_IS_RIGHT = re.compile(
    r"(?<![\w-])\(?([A-Z])\)? is (?:the )?(?:correct|right|best|answer)"
    r"(?: (?:answer|choice|option|one))?(?= ?(?:[.,!:;\n]|\Z|because|since))"
)
_PICKED = re.compile(
    r"\b(?:I|we)(?:'d|'ll| would| will)? (?:choose|pick|select|go with) (?:option )?"
    r"\(?([A-Z])(?![\w'’])"
)
# An option's own words, as in `(A) Vitamin C`, and a unit, as in `300 K`.
_QUOTED_OPTION = re.compile(r"(?<=\b[A-Z]\)) +[A-Z\d][^.,;(\n]{0,200}|(?<=\d) [A-Z]\b(?![.)] \w)")
_DENIED = re.compile(r"(?:\bnot|n't) (?:be )?(?:option )?\(?[A-Z]\b\)?")
_NEGATION = re.compile(r"\b(?:not|no|neither|nor|never|cannot)\b|n't")


def stated_choice(text: str, options: Mapping[str, str] | None) -> str | None:
    """The letter, if it is among the options. With none known, any letter is."""
    reader = _Reader(narrowed(text), options or {})
    for read in (reader.last_stated, reader.after_label, reader.called_right, reader.opening):
        if letter := read():
            return letter if letter in reader.offered else None
    return reader.last_mentioned()


class _Reader:
    """Each way of reading gives a letter, _UNDECIDED, or None to leave it to the next."""

    def __init__(self, text: str, options: Mapping[str, str]) -> None:
        self.offered = options.keys() or set(string.ascii_uppercase)
        self._text, self._statements = text, statements(text)
        self._boxes = boxes(text)[-_MOST_BOXES:]
        self._by_words = {
            normalised(words): letter for letter, words in reversed([*options.items()])
        }

    def last_stated(self) -> str | None:
        """In a box, or straight after a label or `the answer is`."""
        boxed = next(filter(None, map(self._in_box, reversed(self._boxes))), None)
        last_box = max(self._text.rfind(r"\boxed"), self._text.rfind(r"\fbox")) if boxed else -1
        for statement in self._statements:
            if statement.start < last_box:
                break
            if letter := self._leading(statement.rest, statement.is_label):
                return letter
        return boxed

    def after_label(self) -> str | None:
        """The first letter on the last label's line."""
        label = next((each for each in self._statements if each.is_label), None)
        line = _plain(label.rest.partition("\n")[0]) if label else ""
        first = next((each for each in lone_letters(line) if each[0] in self.offered), None)
        if first is None or self.called_right():
            return None
        return _UNDECIDED if SECOND_CHOICE.match(line, first.end()) else first[0]

    def called_right(self) -> str | None:
        text = re.sub(" +", " ", undecorated(self._text))
        matches = [*_IS_RIGHT.finditer(text), *_PICKED.finditer(text)]
        if not (last := max(matches, key=re.Match.start, default=None)):
            return None
        if re.search(
            r"\b(?:if|whether|nor|or|that)(?: option)? \Z", text[: last.start()][-20:], re.I
        ):
            return None
        return _UNDECIDED if _ALTERNATIVE.match(text[last.end() :].removeprefix(")")) else last[1]

    def opening(self) -> str | None:
        """A reply that starts with its choice, and does not go through the options."""
        lines = [line for line in map(_plain, self._text.split("\n", 40)[:40]) if line]
        if letter := self._by_words.get(normalised(self._text)):
            return self._whole_letter(self._text) or letter
        if not lines or not (match := _OPENING.match(lines[0])):
            return None
        letter = match[1] or match[2]
        if _ALTERNATIVE.match(lines[0], match.end()):
            return _UNDECIDED
        if _IS_WRONG.match(lines[0], match.end()) or letter not in self.offered:
            return None
        if letter == "A" and re.search(r"[.;] \(?B[.):] ", lines[0]):
            return None
        for line in lines[1:] if letter in "AI" else ():
            if line.endswith(":"):
                break
            if re.match(r"(?i:option |choice )?\(?(?:B|II)[.):]", line):
                return None
        return letter

    def last_mentioned(self) -> str | None:
        """The last letter that stands alone, else the one option whose words end the reply."""
        if self._boxes and (letter := self._by_words.get(normalised(self._boxes[-1]))):
            return letter
        if self._boxes and sum(1 for _ in lone_letters(undecorated(self._boxes[-1]))) > 1:
            return None
        label = next((each for each in self._statements if each.is_label), None)
        text = undecorated(label.rest if label else self._text)
        if len(listed := re.findall(r"(?m)^[-* ]*\(?[A-Z][.):] .*", text)) > 1:
            text = text[text.rindex(listed[-1]) + len(listed[-1]) :]  # A list is no choice.
        last_sentence = normalised(re.split(r"[.!?。]\s|\n", text.strip())[-1])
        named = [words for words in self._by_words if _has_words(last_sentence, words)]
        named = [one for one in named if not any(one != two and one in two for two in named)]
        if len(named) == 1 and len(named[0]) > 1:  # Its words may hold a letter: `vitamin C`.
            text = re.sub(re.escape(named[0]), " ", text, flags=re.IGNORECASE)
        text = _DENIED.sub("not", _QUOTED_OPTION.sub("", text))
        if letters := [match for match in lone_letters(text) if match[0] in self.offered]:
            is_undecided = len(letters) > 1 and _OR.fullmatch(
                text, letters[-2].end(), letters[-1].end()
            )
            return None if is_undecided else letters[-1][0]
        if len(named) == 1 and not _NEGATION.search(last_sentence.replace(named[0], "")):
            return self._by_words[named[0]]
        return self._whole_letter(text)

    def _whole_letter(self, text: str) -> str | None:
        letter = whole_choice(text) if len(text) < _LINE_CHARACTERS else None
        return letter if letter in self.offered else None

    def _in_box(self, content: str) -> str | None:
        is_variable = content.islower() and normalised(content) in self._by_words
        return None if is_variable else self._whole_letter(content)

    def _leading(self, rest: str, is_label: bool) -> str | None:
        line = _plain(first_line(rest))
        for words in (line, first_sentence(line)):
            if len(words.rstrip(".")) > 1 and (letter := self._by_words.get(normalised(words))):
                return letter
        if not (match := _LEADING.match(line)):
            return None
        letter = (match["bracketed"] or match["marked"] or match["bare"]).upper()
        if match["bare"]:
            is_a_word = _ARTICLE.match(line) and (is_label or letter == "I")
            if is_a_word and not _ALTERNATIVE.match(line, match.end()):
                return None
            if SECOND_CHOICE.match(line, match.end()):
                return _UNDECIDED
        # What follows a bracket and a comma may be the option's own words: `(D), A and B`.
        if _ALTERNATIVE.match(line, match.end()):
            return _UNDECIDED
        is_listing = letter == "A" and re.match(r"[^\n]*\n[-*\s]*\(?B[.):] ", rest.lstrip("* \n"))
        return None if is_listing and rest.lstrip("* ").startswith("\n") else letter


def _plain(line: str) -> str:
    return " ".join(undecorated(line[:_LINE_CHARACTERS]).split()).strip("#>-*\"'“”{}「」【】 ")


def _has_words(text: str, words: str) -> bool:
    return words in text and bool(re.search(rf"(?<![\w.-]){re.escape(words)}(?!\w|[.,]\d)", text))
