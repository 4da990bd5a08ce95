"""Reading a number out of a reply, exactly, and never as a piece of a larger expression."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

from synth_ai.datasets.answers import after_label, boxes, first_line, undecorated
from synth_ai.datasets.stated import Statement, first_sentence, narrowed, statements

MAX_NUMBER_CHARACTERS = 400
_CONTEXT_CHARACTERS = 24
_MAX_EQUATION_NUMBERS = 100
_SENTENCE_LENGTH = 600

_PLAIN_FORMS = str.maketrans("０１２３４５６７８９．−–×·⋅÷\t\xa0", "0123456789.--***/  ", "€£¥₹")
_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺", "0123456789-+")
_BEFORE_UNDECORATING = (
    (re.compile(r"(?<=\d)(?:\{,\}|,\\!|\\,|[\u2009\u202f])(?=\d{3}(?!\d))"), ","),
    (re.compile(r"(?<=[\d)])\*\*(?=[-(]?\d)"), "^"),
    (re.compile(r"(?<![\w)}])-\\?\$(?=[\d.])"), "-"),
)
_AFTER_UNDECORATING = (
    (re.compile(r"\\(?:times|cdot)(?![a-z])"), "*"),
    (re.compile(r"\\approx|≈"), "="),
    (re.compile(r"\^ ?(?:\\circ|\{ ?\\circ ?\})|\\(?:degree|%|mu|Omega|euro|pounds)"), "°"),
    (re.compile(r"\\[dt]frac"), r"\\frac"),
    (re.compile(r"\\frac ?(\d) ?(\d)"), r"\\frac{\1}{\2}"),
    (re.compile(r"  +"), " "),
)

_DECIMAL = r"(?:(?:[1-9]\d{0,2}(?:,\d{3})++(?!\d)|\d++)(?:\.\d++)?+|(?<![\w.])\.\d++)"
_EXPONENT = r"\{[ ]?[-+]?\d{1,3}[ ]?\}|\([-+]?\d{1,3}\)|[-+]?\d{1,3}(?!\d)"
_DENIED_AT_END = re.compile(r"(?:\bnot|n't) [$*]{0,3}-?[\d.,/]{1,40}[$*.\s]{0,8}\Z")
SCALES = {"thousand": 3, "million": 6, "billion": 9, "trillion": 12}
_NUMBER = re.compile(
    rf"""
    (?P<script>[\^_][ ]?(?:\{{[^{{}}]{{0,40}}\}}|\([^()]{{0,40}}\)|[-+]?[\d.]++))
    | (?P<name>(?<![\w\\])[A-Za-z]++(?:(?<=[A-Z]{{2}})-)?\d\w*+)
    | (?P<sign>(?<![\w)}}])[-+](?:[ ](?=\\frac))? | (?:^|(?<==))[ ]?-[ ])?
      (?:
        10[ ]?\^[ ]?(?P<power>{_EXPONENT})
        | (?:
            (?:(?P<whole>\d++)(?:[ ]?(?=\\frac\{{\d++\}}\{{\d++\}})|[ ](?=\d++/\d)))?
            (?: \\frac[ ]?\{{[ ]?(?P<top>-?{_DECIMAL})[ ]?\}}
                [ ]?\{{[ ]?(?P<bottom>-?{_DECIMAL})[ ]?\}}
              | (?P<digits>{_DECIMAL})(?:[ ]?/[ ]?(?P<divisor>{_DECIMAL}))? )
          )
          (?: [eE](?P<e>[-+]?\d{{1,3}})(?!\d)
            | [ ]?[*x][ ]?10[ ]?\^[ ]?(?P<times>{_EXPONENT})
            | [ ](?P<scale>{"|".join(SCALES)})\b )?
      )
    """,
    re.VERBOSE | re.ASCII,
)

_FUNCTION = r"(?<![A-Za-z])(?:pi|sqrt|ln|log|exp|sin|cos|tan)(?![A-Za-z])"
_COMMAND = r"\\(?!end|begin|implies|Rightarrow|therefore)[A-Za-z]+"
_SYMBOL = r"[π√∛∞±¼-¾⅐-⅞]"
_LETTER = r"(?<![A-Za-z'’])[b-z](?![A-Za-z'’]|[-.][A-Za-z])"
# The letters left out are units: metres, seconds, grams, hours, litres, days, tonnes.
_VARIABLE = rf"(?![msghldt]){_LETTER}"
# What, right after or right before a number, makes it a piece of something larger.
_MATHS_AFTER = re.compile(
    rf"""
    [.,:(A-Za-z]\d | (?:[adt]|ab|bc|x[yz]|yz)(?![A-Za-z]) | \( | \.{_COMMAND}
    | [ ]?(?:{_VARIABLE}|{_FUNCTION}|(?:squared|cubed)\b)
    | [ )}}]*(?: \^ | {_COMMAND} | {_SYMBOL}
               | [-+*/][ ]?(?:[\d(\\]|\.\d|{_VARIABLE}|{_FUNCTION}|{_SYMBOL}) | \+[ ]?\w )
    """,
    re.VERBOSE | re.ASCII,
)
_MATHS_BEFORE = re.compile(
    rf"""
    (?: \d[.,:] | \d[eE][-+]? | \}}[ ]?\{{[ ]? | [A-Za-z\d]\(
      | (?: \^ | {_SYMBOL} | \d[ ]?x | \w[ ]?[+/]
          | (?:{_COMMAND}|{_FUNCTION})(?:[_^]\S{{1,6}}|\[\w\])?
          | (?:[\d)}}]|{_LETTER}|{_FUNCTION}|{_SYMBOL})[ ]?[-+*/] ) [ ({{\[]*
    ) \Z
    """,
    re.VERBOSE | re.ASCII,
)
_OPERAND_BEFORE = re.compile(rf"(?:[\d)}}]|{_LETTER}) \Z", re.ASCII)
_LIST_ITEM = re.compile(r"[* ]*+(?:\d++[.)] |- |Step )")
_WORDS_BEFORE = re.compile(r"(?:[^\W\d]|[ :#({])*+")
_UNIT = re.compile(r"(?:[^\W\d]|[-/*%°(){}.,' ]|\^ ?\{? ?-?\d ?\}?)*+")
_UNIT_WITH_MATHS = re.compile(rf"{_FUNCTION}|{_SYMBOL}|(?<![A-Za-z])[exyz](?![A-Za-z])")
_SEVERAL_EQUATIONS = re.compile(r"(?:, |;|\bor\b|\band\b|,[A-Za-z])[^=,;]{0,20}=")
_EQUATION_GOES_ON = re.compile(r"(?:[^A-Za-z=,;.]|\.\d|,\d|\\[a-z]++|(?<![A-Za-z])[a-z]\b)*+=")
_HASHES = re.compile(r"#### ?(?=\$?-?[\d.,/]*\d%?[ \t\r]*$)", re.MULTILINE)
_BOLD = re.compile(r"\*\*([^*\n]{1,80})\*\*")
_LEAD_IN = re.compile(r"(?:[ *:\"({]|about|approximately|exactly|roughly|equal to|[A-Za-z]? ?=)*+")
# The number is then only the start of a sum in words.
_OPERATION = re.compile(
    r" ?(?:times|plus|minus|(?:divided|multiplied) by|(?:more|less|fewer) than|of) \d| ?[%°] of "
    r"|(?:(?! (?:because|since|as|so|and|for|when) )[^,;(=]|,\d){0,80}="
)
_SECOND_NUMBER = re.compile(r" or -?\d")


@dataclass(frozen=True)
class Number:
    """An exact value, and how to show it."""

    value: Fraction
    text: str


def stated_number(text: str) -> Number | None:
    """A box, else the last number that is stated as the answer, else the last number."""
    text = _DENIED_AT_END.sub("", narrowed(text))
    last_box = max(text.rfind(r"\boxed"), text.rfind(r"\fbox")) if boxes(text) else -1
    if last_box >= 0 and (boxed := find_number(text)):
        return boxed
    found = statements(text)
    for mark in list(_HASHES.finditer(text))[-1:]:
        found.append(Statement(mark.start(), text[mark.end() :], is_label=True))
    for start, rest, is_label in sorted(found, reverse=True):
        if start < last_box:
            break
        if is_label:
            return _in_bold(rest.partition("\n")[0][:_SENTENCE_LENGTH]) or _after_label(rest)
        line = first_line(rest)[:_SENTENCE_LENGTH]
        if "\n" in rest[: rest.find(line)] and _LIST_ITEM.match(line):
            continue
        sentence = _normalised(first_sentence(line))
        first = next(_candidates(sentence), None)
        if first and _LEAD_IN.fullmatch(sentence, 0, first.start()):
            if _SECOND_NUMBER.match(sentence, first.end()):
                return None
            is_a_start = _read(first) and _OPERATION.match(sentence, first.end())
            return _last_number(rest) if is_a_start else _first_result(sentence)
    return _last_number(text) if last_box < 0 else None


def _in_bold(line: str) -> Number | None:
    """The one number in bold on a label's line, unless the line opens with another."""
    line = line.lstrip("*_") if line.count("**") % 2 else line
    plain = _normalised(line)
    first = next(_candidates(plain), None)
    if first is None or _LEAD_IN.fullmatch(plain, 0, first.start()):
        return None
    numbers = list(filter(None, map(whole_number, _BOLD.findall(line))))
    return numbers[0] if len(numbers) == 1 else None


def find_number(text: str) -> Number | None:
    """By the rules of scorer_version 100: the last readable box, `Answer:` or number."""
    if contents := boxes(text):
        return next(filter(None, map(whole_number, reversed(contents))), None)
    labelled = after_label(text)
    return _last_number(text) if labelled is None else _after_label(labelled)


def _after_label(labelled: str) -> Number | None:
    line = _normalised(labelled.partition("\n")[0])
    if next(_candidates(line), None):
        return _first_result(line)
    below = first_line(labelled)
    is_short = len(below) <= MAX_NUMBER_CHARACTERS
    if is_short and not _LIST_ITEM.match(below) and (alone := whole_number(below)):
        return alone
    return _last_number(labelled)


def _last_number(text: str) -> Number | None:
    matches = list(_candidates("\n" + _normalised(text)))  # A bullet is not a minus sign.
    return _read(matches[-1]) if matches else None


def whole_number(text: str) -> Number | None:
    """The number, if the text is just one: `-5/4`, `x = 3`, `$1,200`, `0.2 packets/s`."""
    text = _normalised(text).replace("\n", " ").replace("\r", " ")
    head, equals, last = text.rpartition("=")
    if head.endswith(("<", ">", "!")) or _SEVERAL_EQUATIONS.search(text, max(text.find("="), 0)):
        return None
    match = next(_candidates(last.strip() if equals else text.strip()), None)
    if match is None:
        return None
    before, after = match.string[: match.start()], match.string[match.end() :]
    if not _WORDS_BEFORE.fullmatch(before) or re.search(rf"{_LETTER} ?\Z", before):
        return None
    return _read(match) if _UNIT.fullmatch(after) and not _UNIT_WITH_MATHS.search(after) else None


def _normalised(text: str) -> str:
    if not text.isascii():
        text = re.sub("[⁰¹²³⁴-⁹⁻⁺]+", lambda run: f"^{{{run[0].translate(_SUPERSCRIPTS)}}}", text)
    text = text.translate(_PLAIN_FORMS)
    for pattern, replacement in _BEFORE_UNDECORATING:
        text = pattern.sub(replacement, text)
    text = undecorated(text)
    for pattern, replacement in _AFTER_UNDECORATING:
        text = pattern.sub(replacement, text)
    return text


def _candidates(text: str) -> Iterator[re.Match[str]]:
    """Numbers other than exponents, subscripts and the digits of a name such as CO2."""
    return (match for match in _NUMBER.finditer(text) if not (match["script"] or match["name"]))


def _first_result(line: str) -> Number | None:
    """The first number, or where that starts an equation such as `3 + 4 = 7`, its result."""
    position = 0
    for match in itertools.islice(_candidates(line), _MAX_EQUATION_NUMBERS):
        if match.start() >= position:
            number = _read(match)
            equation = None if number else _EQUATION_GOES_ON.match(line, match.end())
            if equation is None:
                return number
            position = equation.end()
    return None


def _read(match: re.Match[str]) -> Number | None:
    text, (start, end) = match.string, match.span()
    before = text[max(start - _CONTEXT_CHARACTERS, 0) : start]
    if (
        end - start > MAX_NUMBER_CHARACTERS
        or _MATHS_BEFORE.search(before)
        or _MATHS_AFTER.match(text, end)
        or ((match["sign"] or match["top"]) and _OPERAND_BEFORE.search(before))
    ):
        return None
    divisor = _decimal(match["bottom"] or match["divisor"] or "1")
    if not divisor:
        return None
    value = _decimal(match["top"] or match["digits"] or "1") / divisor + int(match["whole"] or 0)
    exponent = match["power"] or match["e"] or match["times"]
    value *= Fraction(10) ** (
        int(exponent.strip("{}() ")) if exponent else SCALES.get(match["scale"], 0)
    )
    if "-" in (match["sign"] or ""):
        value = -value
    return Number(value, str(value) if value.denominator == 1 else match[0].strip())


def _decimal(text: str) -> Fraction:
    return Fraction(text.replace(",", ""))
