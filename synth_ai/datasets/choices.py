"""Reading the letter of a multiple-choice answer out of a reply."""

import re
from collections.abc import Iterator

from synth_ai.datasets.markup import after_label, boxes, first_line, undecorated

_CONTEXT_CHARACTERS = 24

_WHOLE = re.compile(r"(?i:option |choice )?[(\[]? ?(?:([A-Za-z]) ?[)\]]?\.?|([A-Z]) ?[).:] .*)")
# Not a part of `U.S.`, `B-cell`, `I'm`, `20°C`, `C++` or `N/A`.
_ALONE = re.compile(
    r"(?<![\w°\\^/])(?<![A-Za-z][-.'’])[A-Z](?![\w+#^/]|[-.'’][A-Za-z])", flags=re.ASCII
)
_STARTS_SENTENCE = re.compile(r"(?:\A|[.!?:\n\"“(*#>-]) *\Z")
_NOUN_FOLLOWS = re.compile(r" +(?!(?:is|was|and|or|because|since|seems|would|fits)\b)[\w\"“]")
_NAMES_A_CHOICE = re.compile(r"(?:\A|\(|:|\b(?:is|option|choice)) *\Z", re.IGNORECASE)
_WORD_FOLLOWS = re.compile(r",? +\w")
_SECOND_CHOICE = re.compile(r"\)? ?(?:,|or|and) \(?[A-HJ-Z]\)?(?:[.,]| ?\Z)")


def find_choice(text: str) -> str | None:
    """The last box that can be read, else the last label's letter, else the last lone capital."""
    if contents := boxes(text):
        return next(filter(None, map(whole_choice, reversed(contents))), None)
    labelled = after_label(text)
    if labelled is not None:
        if alone := whole_choice(first_line(labelled)):
            return alone
        line = undecorated(labelled.partition("\n")[0])
        if first := next(_letters(line), None):
            return None if _SECOND_CHOICE.match(line, first.end()) else first[0]
        text = labelled
    letters = list(_letters(undecorated(text)))
    return letters[-1][0] if letters else whole_choice(text)


def whole_choice(text: str) -> str | None:
    """The capital letter, if the text is just one choice: `B`, `(b)`, `B. Paris`."""
    match = _WHOLE.fullmatch(" ".join(undecorated(text).strip("\"'*{} \n").split()))
    return (match[1] or match[2]).upper() if match else None


def _letters(text: str) -> Iterator[re.Match[str]]:
    return (match for match in _ALONE.finditer(text) if not _is_english_word(match))


def _is_english_word(match: re.Match[str]) -> bool:
    text, (start, end) = match.string, match.span()
    before = text[max(start - _CONTEXT_CHARACTERS, 0) : start]
    if match[0] == "A":
        return bool(_NOUN_FOLLOWS.match(text, end) and _STARTS_SENTENCE.search(before))
    if match[0] == "I":
        return bool(_WORD_FOLLOWS.match(text, end) or not _NAMES_A_CHOICE.search(before))
    return False
