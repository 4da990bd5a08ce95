"""Comparing LaTeX expressions through math-verify, under a time limit."""

import functools
import importlib
import importlib.util
import operator
import re
from collections.abc import Callable
from typing import Any

from synth_ai.datasets.numeric import SCALES
from synth_ai.errors import ConfigError
from synth_ai.runtime.cpu_worker import OutOfTime, Worker

CPU_SECONDS = 5

_TINY = 1e-9
_TINY_TOLERANCE = 1e-9

# math-verify reads the e of 7.2e-05 as Euler's number.
_SCIENTIFIC = re.compile(r"(?<![\w.])(\d+(?:\.\d+)?)[eE]([-+]?\d+)")
# It also drops the base of 101_2, and takes `million` and the t of 4t for units.
_BASE = re.compile(r"[\dA-F.]*\d[\dA-F]*_\{?(\d+)\}?")
_SCALE = re.compile(rf"(?<=\d)(?:\\?[ ,])*(?:\\text\{{ ?)?({'|'.join(SCALES)})\b(?: ?\}})?")
_LAST_VARIABLE = re.compile(r"(?<![A-Za-z\\])(?<!\d )(?:[cdghlmost]|ab|bc)\Z")
_WORD_OR_LETTER = re.compile(r"\\(?:text|math)\w*\{[^{}]*\}|\\[A-Za-z]+|[A-Za-z]{4,}|([A-Za-z])")
_PLAIN_LETTERS = "jkpquvwxyz"  # No constant or unit has these names.


def require_math_verify() -> None:
    """Raises ConfigError unless the extra is installed."""
    if importlib.util.find_spec("math_verify") is None:
        raise ConfigError(
            "The grader 'math' needs the math extra. Run: pip install 'math-verify>=0.9'"
        )


def equal_expressions(gold: str, answer: str, *, as_version_100: bool = False) -> bool | None:
    """Whether the two are equal, or None if time ran out. It blocks, on any thread."""
    try:
        return bool(_worker.call(gold, answer, as_version_100))
    except OutOfTime:
        return None


def comparer() -> Callable[..., bool]:
    """The comparison, for a worker. math-verify's own time limits cannot end a C call."""
    math_verify = importlib.import_module("math_verify")

    def parse(latex: str) -> Any:
        latex = _SCIENTIFIC.sub(lambda match: rf"{match[1]} \times 10^{{{int(match[2])}}}", latex)
        config = [math_verify.LatexExtractionConfig(boxed_match_priority=0)]
        return math_verify.parse(rf"\boxed{{{latex}}}", config, parsing_timeout=None)

    def equal(gold: str, answer: str, as_version_100: bool = False) -> bool:
        if not as_version_100:
            if len({base[1] for base in map(_BASE.fullmatch, (gold, answer)) if base}) > 1:
                return False
            gold, answer = map(_spelt_out, _with_cases_apart(gold, answer))
        wanted, found = parse(gold), parse(answer)
        # The default of 6 places would make every value under 5e-7 equal to 0.
        options = {"float_rounding": 15, "timeout_seconds": None}
        if as_version_100:
            return bool(math_verify.verify(wanted, found, **options))
        wanted, found = _as_union(wanted, gold), _as_union(found, answer)
        if not math_verify.verify(wanted, found, allow_set_relation_comp=True, **options):
            return False
        ours, theirs = _tiny_values(wanted[0]), _tiny_values(found[0])
        return all(
            any(abs(one - other) <= _TINY_TOLERANCE * abs(one) for other in others)
            for ones, others in ((ours, theirs), (theirs, ours))
            for one in ones
            if abs(one) < _TINY
        )

    equal("x + x", "2x")  # The first comparison loads the parser, which the limit must not count.
    return equal


def _spelt_out(latex: str) -> str:
    latex = _SCALE.sub(lambda scale: rf" \times 10^{{{SCALES[scale[1]]}}}", latex)
    return _LAST_VARIABLE.sub(r"{\g<0>}", latex)


def _with_cases_apart(gold: str, answer: str) -> list[str]:
    """math-verify takes R for r. Where one side has both, the capital gets an unused letter."""
    sides = [set(_WORD_OR_LETTER.findall(side)) for side in (gold, answer)]
    capitals = {each for side in sides for each in side if each.isupper() and each.lower() in side}
    unused = (letter for letter in _PLAIN_LETTERS if letter not in (gold + answer).lower())
    names = dict(zip(sorted(capitals), unused, strict=False))
    return [
        _WORD_OR_LETTER.sub(lambda found: names.get(found[0], found[0]), side)
        for side in (gold, answer)
    ]


def _as_union(parsed: list[Any], latex: str) -> list[Any]:
    """math-verify reads `x < 1 or x > 3` as a set of two inequalities."""
    value: Any = parsed[0] if parsed and re.search(r"\bor\b", latex) else None
    if not getattr(value, "is_FiniteSet", False):
        return parsed
    try:
        if len(value.free_symbols) == 1 and not any(part.is_Equality for part in value.args):
            first, *others = (part.as_set() for part in value.args)
            return [functools.reduce(operator.or_, others, first)]
    except (AttributeError, NotImplementedError, TypeError, ValueError):
        pass
    return parsed


def _tiny_values(expression: Any) -> list[Any]:
    """math-verify rounds, and so takes any two of these for equal, or for 0.

    They reach past _TINY, so that a value just under it finds its twin.
    """
    if getattr(expression, "is_Matrix", False):
        return [value for entry in expression for value in _tiny_values(entry)]
    try:
        value = expression.doit().evalf(30) if expression.is_number or expression.is_Mul else None
    except (AttributeError, TypeError, ValueError):
        value = None
    if value is None:
        return [each for part in getattr(expression, "args", ()) for each in _tiny_values(part)]
    # What cancels to nothing comes out as a tiny number with no digits, which is not comparable.
    numbers = (atom for atom in value.atoms() if atom.is_Float and atom.is_comparable)
    return [number for number in numbers if 0 < abs(number) < 2 * _TINY]


_worker = Worker(comparer, cpu_seconds=CPU_SECONDS)
