"""Comparing whole answers as text."""

import string
import unicodedata

_SURROUNDING = string.whitespace + "\xa0\u3000\"'`“”‘’«»"


def bare(text: str) -> str:
    """The text without surrounding space and quotes, and without a final full stop."""
    stripped = text.strip(_SURROUNDING).removesuffix(".").strip(_SURROUNDING)
    return stripped or text.strip()


def same_text(answer: str, gold: str) -> bool:
    """Whether the two are equal but for case, Unicode form and what `bare` removes."""
    answer, gold = bare(answer), bare(gold)
    # Normalising a long run of combining marks takes quadratic time.
    return len(answer) <= 4 * len(gold) and _folded(answer) == _folded(gold)


def _folded(text: str) -> str:
    return unicodedata.normalize("NFD", text.replace("\r\n", "\n")).casefold()
