"""Deciding whether a model's output gives the gold answer.

grader = Grader("number", rel_tol=0.01)
grader.check_golds(dataset)                      # before any request
verdict = await grader.agrade(output, row.answer)
"""

import logging
import os
import re
from collections.abc import Callable
from dataclasses import astuple, dataclass
from fractions import Fraction
from typing import Any

from synth_ai.datasets.answers import (
    TAIL_CHARACTERS,
    after_label,
    after_thinking,
    bare,
    boxes,
    find_choice,
    first_line,
    same_text,
    tail,
    whole_choice,
)
from synth_ai.datasets.numeric import find_number, whole_number
from synth_ai.datasets.rows import Dataset, excerpt
from synth_ai.datasets.symbolic import equal_expressions, require_math_verify
from synth_ai.errors import ConfigError, DataError
from synth_ai.runtime.cpu_worker import Worker
from synth_ai.runtime.threads import run_in_thread

# Raise it whenever what counts as right changes. CRE-Router's own rules are 1 and 2.
SCORER_VERSION = 100
MAX_EXPRESSION_CHARACTERS = 1000

_GOLD_FORMS = {
    "integer": "an integer such as 42 or -7",
    "number": "a number such as 1200, -0.5, 3/4 or 7.2e-05",
    "choice": "a single letter",
    "exact": "text",
    "math": f"an expression of at most {MAX_EXPRESSION_CHARACTERS:,} characters",
}
GRADERS = tuple(_GOLD_FORMS)

_GOLDS_SAMPLED = 1000
_USUAL_GOLDS = {
    "number": re.compile(r"[-+(]?[$€£]?\.?\d[-+\d.,/eE ]{0,400}[%)]?"),
    "choice": re.compile(r"\(?[A-J]\)?", re.IGNORECASE),
}
_PROSE = re.compile(r"(?<![\\A-Za-z])[A-Za-z]{2,}+ [A-Za-z]{2}")
# A spreadsheet may write -10 as (10) or 10-, which would read as 10.
_ACCOUNTING_MINUS = re.compile(r"\W?\(\W?[\d.,]+\)|\W?[\d.,]+ ?-")
_COMMA_EITHER_WAY = re.compile(r"-?\d{1,3},\d{3}")

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Grade:
    """`answer` is what was read from the output: None means unanswered, which is not correct.

    `timed_out` marks an answer that `math` could not show to be right within its time limit.
    """

    correct: bool
    answer: str | None
    timed_out: bool = False


_UNANSWERED = Grade(False, None)


@dataclass(frozen=True)
class Grader:
    """One of `GRADERS`. Raises ConfigError for a bad name or tolerance, or a missing extra."""

    name: str
    rel_tol: float = 0.0

    def __post_init__(self) -> None:
        if self.name not in GRADERS:
            raise ConfigError(f"Unknown grader {self.name!r}. Choose from {', '.join(GRADERS)}.")
        if not 0 <= self.rel_tol < 1:
            raise ConfigError(
                f"rel_tol must be at least 0 and under 1 (0.01 is 1%): {self.rel_tol}"
            )
        if self.rel_tol and self.name != "number":
            raise ConfigError(f"rel_tol applies to the grader 'number', not to {self.name!r}.")
        if self.name == "math":
            require_math_verify()

    def grade(self, output: str, gold: str, *, thinking_opened: bool = False) -> Grade:
        """Grade a reply's content, leaving out any reasoning field. Safe on any thread.

        `thinking_opened` is `thinking.opens_thinking(prompt)` for a pre-rendered prompt.
        `math` blocks while it compares, so on an event loop use `agrade`.
        """
        text = after_thinking(output, opened=thinking_opened)
        if text is None or not text.strip():
            return _UNANSWERED
        if self.name == "exact":
            correct = same_text(text, gold) or same_text(text, final_answer(gold))
            return Grade(correct, bare(text)[:TAIL_CHARACTERS])
        text, gold = tail(text), _unboxed(final_answer(gold))
        if self.name == "math":
            return _grade_expression(text, gold)
        if self.name == "choice":
            letter = find_choice(text)
            return Grade(letter == whole_choice(gold), letter) if letter else _UNANSWERED
        return self._grade_number(text, gold)

    async def agrade(
        self, output: str, gold: str, *, thinking_opened: bool = False, apart: bool = False
    ) -> Grade:
        """`grade` that does not hold up the event loop.

        `apart` grades in another process. Any thread of this one would take the interpreter's
        lock for milliseconds from the thread that times the model's chunks.
        """
        if apart:
            case = (self.name, self.rel_tol, output, gold, thinking_opened)
            return Grade(*await run_in_thread(_grading_process.call, *case))
        if self.name == "math":
            return await run_in_thread(self.grade, output, gold, thinking_opened=thinking_opened)
        return self.grade(output, gold, thinking_opened=thinking_opened)

    def accepts_gold(self, gold: str) -> bool:
        """Whether the gold has one reading, and is graded right when given as the output."""
        answer = final_answer(gold)
        if self.name in ("integer", "number") and _ACCOUNTING_MINUS.fullmatch(answer):
            return False
        if self.name == "math":
            answer = rf"\boxed{{{_unboxed(answer)}}}"
        return self.grade(answer, gold).correct

    def check_golds(self, dataset: Dataset) -> None:
        """Raises DataError, naming the first, if any gold answer could never be matched."""
        refused = {gold for gold in {r.answer for r in dataset.rows} if not self.accepts_gold(gold)}
        if rows := [row for row in dataset.rows if row.answer in refused]:
            others = f" So do {len(rows) - 1:,} more." if len(rows) > 1 else ""
            raise DataError(
                f"{dataset.path}, {rows[0].place}: the answer"
                f" {excerpt(final_answer(rows[0].answer))} fails against itself, as the grader"
                f" {self.name!r} needs {_GOLD_FORMS[self.name]}.{others}"
                " Correct the answers or choose another grader."
            )
        if dataset.delimiter == ";" and self.name in ("integer", "number", "math"):
            _warn_of_decimal_commas(dataset)

    def _grade_number(self, text: str, gold: str) -> Grade:
        found, wanted = find_number(text), whole_number(gold)
        if found is None:
            return _UNANSWERED
        if wanted is None or (self.name == "integer" and wanted.value.denominator != 1):
            return Grade(False, found.text)
        allowed = Fraction(str(self.rel_tol)) * abs(wanted.value)
        return Grade(abs(found.value - wanted.value) <= allowed, found.text)


def _grading_function() -> Callable[..., tuple[Any, ...]]:
    def grade(name: str, rel_tol: float, output: str, gold: str, opened: bool) -> tuple[Any, ...]:
        return astuple(Grader(name, rel_tol).grade(output, gold, thinking_opened=opened))

    os.nice(10)  # The client, and a model server on this machine, go first.
    return grade


_grading_process = Worker(_grading_function, cpu_seconds=60)


def fitting_grader(dataset: Dataset) -> str:
    """For when none is named. A few golds that do not fit are then reported, not put up with."""
    golds = [final_answer(row.answer) for row in dataset.rows[:_GOLDS_SAMPLED]]
    fitting = (
        name
        for name, form in _USUAL_GOLDS.items()
        if 2 * sum(1 for gold in golds if form.fullmatch(gold)) > len(golds)
    )
    name = next(fitting, "exact")
    logger.info("Grading with `%s`, going by the answers. --grader chooses another.", name)
    return name


def final_answer(gold: str) -> str:
    """The answer of a gold: what follows `####` on its last line, as in GSM8K, else all of it."""
    _, mark, answer = gold.rstrip().rpartition("\n")[2].rpartition("####")
    return (answer if mark else gold).strip()


def _unboxed(text: str) -> str:
    return next(filter(None, reversed(boxes(text))), text)


def _grade_expression(text: str, gold: str) -> Grade:
    answer, gold = _find_expression(text), _without_delimiters(gold)
    if not answer or len(answer) > MAX_EXPRESSION_CHARACTERS:
        return _UNANSWERED
    if answer == gold:
        return Grade(True, answer)
    # Plain numbers are compared exactly. Letters may be variables, so they go to math-verify.
    if not re.search(r"[^-+\d.,eE/]|[eE](?![-+]?\d)", answer + gold):
        found, wanted = whole_number(answer), whole_number(gold)
        if found and wanted:
            return Grade(found.value == wanted.value, answer)
    equal = equal_expressions(gold, answer)
    return Grade(bool(equal), answer, timed_out=equal is None)


def _find_expression(text: str) -> str | None:
    """The last box, else the last label's line, else a reply that is one line and not prose."""
    if contents := boxes(text):
        return _without_delimiters(next(filter(None, reversed(contents)), ""))
    if (labelled := after_label(text)) is not None:
        return _without_delimiters(first_line(labelled))
    return None if "\n" in text.strip() or _PROSE.search(text) else _without_delimiters(text)


def _without_delimiters(expression: str) -> str:
    expression = expression.strip("* \t\r\n").removesuffix(".").strip("* ")
    for start, end in (("$$", "$$"), ("$", "$"), (r"\(", r"\)"), (r"\[", r"\]")):
        inner = expression[len(start) : -len(end)]
        if expression == start + inner + end and start not in inner:
            return inner.strip()
    return expression


def _warn_of_decimal_commas(dataset: Dataset) -> None:
    if row := next((r for r in dataset.rows if _COMMA_EITHER_WAY.fullmatch(r.answer)), None):
        logger.warning(
            "%s, %s: the answer %s is read as %s. If its comma is a decimal one, write a point.",
            dataset.path,
            row.place,
            row.answer,
            row.answer.replace(",", ""),
        )
