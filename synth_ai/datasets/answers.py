"""Finding the answer in a reply: after its thinking, in a box or after a label, or as a letter."""

import re
import string
import unicodedata
from collections.abc import Iterator

_OPENERS = ("<think>", "<|channel>")
_CLOSERS = ("</think>", "<channel|>")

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
SECOND_CHOICE = re.compile(r"\)? ?(?:,|or|and) \(?[A-HJ-Z]\)?(?:[.,]| ?\Z)")

_SURROUNDING = string.whitespace + "\xa0\u3000\"'`“”‘’«»"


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


def find_choice(text: str) -> str | None:
    """By the rules of scorer_version 100: the last box, label or lone capital."""
    if contents := boxes(text):
        return next(filter(None, map(whole_choice, reversed(contents))), None)
    labelled = after_label(text)
    if labelled is not None:
        if alone := whole_choice(first_line(labelled)):
            return alone
        line = undecorated(labelled.partition("\n")[0])
        if first := next(lone_letters(line), None):
            return None if SECOND_CHOICE.match(line, first.end()) else first[0]
        text = labelled
    letters = list(lone_letters(undecorated(text)))
    return letters[-1][0] if letters else whole_choice(text)


def whole_choice(text: str) -> str | None:
    """The capital letter, if the text is just one choice: `B`, `(b)`, `B. Paris`."""
    match = _WHOLE.fullmatch(" ".join(undecorated(text).strip("\"'*{} \n").split()))
    return (match[1] or match[2]).upper() if match else None


def lone_letters(text: str) -> Iterator[re.Match[str]]:
    return (match for match in _ALONE.finditer(text) if not _is_english_word(match))


def _is_english_word(match: re.Match[str]) -> bool:
    text, (start, end) = match.string, match.span()
    before = text[max(start - _CONTEXT_CHARACTERS, 0) : start]
    if match[0] == "A":
        return bool(_NOUN_FOLLOWS.match(text, end) and _STARTS_SENTENCE.search(before))
    if match[0] == "I":
        return bool(_WORD_FOLLOWS.match(text, end) or not _NAMES_A_CHOICE.search(before))
    return False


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
