"""Deciding whether a model's output gives the gold answer.

grader = Grader("number", rel_tol=0.01)
grader.check_golds(dataset)                      # before any request
verdict = await grader.agrade(output, row.golds, options=row.options)
"""

import logging
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass
from fractions import Fraction
from typing import Any

from synth_ai.datasets.answers import (
    TAIL_CHARACTERS,
    after_thinking,
    bare,
    boxes,
    find_choice,
    lone_letters,
    same_text,
    tail,
    whole_choice,
)
from synth_ai.datasets.expressions import (
    boxed_or_labelled,
    is_only_words,
    last_boxes,
    stated_expressions,
    without_delimiters,
)
from synth_ai.datasets.letters import stated_choice
from synth_ai.datasets.numeric import find_number, stated_number, whole_number
from synth_ai.datasets.rows import Dataset, excerpt
from synth_ai.datasets.short_texts import normalised, stated_texts
from synth_ai.datasets.symbolic import equal_expressions, require_math_verify
from synth_ai.defaults import FIRST_SCORER_VERSION
from synth_ai.errors import ConfigError, DataError
from synth_ai.runtime.cpu_worker import Worker
from synth_ai.runtime.threads import run_in_thread

# Raise it whenever what counts as right changes. CRE-Router's own rules are 1 and 2.
# The rules of a released version stay, since its unfinished runs go on under them.
SCORER_VERSION = 101
MAX_EXPRESSION_CHARACTERS = 1000

_GOLD_FORMS = {
    "integer": "an integer such as 42 or -7",
    "number": "a number such as 1200, -0.5, 3/4 or 7.2e-05",
    "choice": "a single letter",
    "text": "text",
    "exact": "text",
    "math": f"an expression of at most {MAX_EXPRESSION_CHARACTERS:,} characters",
}
GRADERS = tuple(_GOLD_FORMS)

_GOLDS_SAMPLED = 1000
_USUAL_GOLDS = {
    "number": re.compile(r"[-+(]?[$€£]?\.?\d[-+\d.,/eE ]{0,400}[%)]?"),
    "choice": re.compile(r"\(?[A-J]\)?", re.IGNORECASE),
}
# A spreadsheet may write -10 as (10) or 10-, which would read as 10.
_ACCOUNTING_MINUS = re.compile(r"\W?\(\W?[\d.,]+\)|\W?[\d.,]+ ?-")
_LATEX = re.compile(r"\\(?:d?frac|sqrt|pi|infty|cdot|times)\b|\w\^[{\d]")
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
    version: int = SCORER_VERSION

    def __post_init__(self) -> None:
        if self.name not in GRADERS:
            raise ConfigError(f"Unknown grader {self.name!r}. Choose from {', '.join(GRADERS)}.")
        if not FIRST_SCORER_VERSION <= self.version <= SCORER_VERSION:
            raise ConfigError(
                f"This synth-ai has the rules of scorer_version {FIRST_SCORER_VERSION} to "
                f"{SCORER_VERSION}, and not those of {self.version}."
            )
        if self.name == "text" and self._is_first:
            raise ConfigError(f"scorer_version {self.version} has no grader 'text'.")
        if not 0 <= self.rel_tol < 1:
            raise ConfigError(
                f"rel_tol must be at least 0 and under 1 (0.01 is 1%): {self.rel_tol}"
            )
        if self.rel_tol and self.name != "number":
            raise ConfigError(f"rel_tol applies to the grader 'number', not to {self.name!r}.")
        if self.name == "math":
            require_math_verify()

    def grade(
        self,
        output: str,
        gold: str | Sequence[str],
        *,
        options: Mapping[str, str] | None = None,
        thinking_opened: bool = False,
    ) -> Grade:
        """Grade a reply's content, leaving out any reasoning field. Safe on any thread.

        Any one of several golds is right. `options` are those that were offered, by letter.
        `thinking_opened` is `opens_thinking(prompt)` for a pre-rendered prompt.
        `math` blocks while it compares, so on an event loop use `agrade`.
        """
        text = after_thinking(output, opened=thinking_opened)
        if text is None or not text.strip():
            return _UNANSWERED
        golds = [gold] if isinstance(gold, str) else gold
        if self.name in ("exact", "text"):
            return self._grade_text(text, golds)
        text = tail(text)
        if self.name == "choice":
            letter = find_choice(text) if self._is_first else stated_choice(text, options)
            right = [whole_choice(_unboxed(final_answer(each))) for each in golds]
            return Grade(letter in right, letter) if letter else _UNANSWERED
        if self.name == "math":
            return self._grade_expression(text, self._gold_expression(golds[0]))
        return self._grade_number(text, _unboxed(final_answer(golds[0])))

    async def agrade(
        self,
        output: str,
        gold: str | Sequence[str],
        *,
        options: Mapping[str, str] | None = None,
        thinking_opened: bool = False,
        apart: bool = False,
    ) -> Grade:
        """`grade` that does not hold up the event loop.

        `apart` grades in another process. Any thread of this one would take the interpreter's
        lock for milliseconds from the thread that times the model's chunks.
        """
        more: dict[str, Any] = {"options": options, "thinking_opened": thinking_opened}
        if apart:
            case = (astuple(self), output, gold, more)
            return Grade(*await run_in_thread(_grading_process.call, *case))
        if self.name == "math":
            return await run_in_thread(self.grade, output, gold, **more)
        return self.grade(output, gold, **more)

    def shows_gold(self, output: str, golds: Sequence[str]) -> bool:
        """Whether a gold stands in the reply as words of their own, whatever the reply says."""
        text = tail(after_thinking(output) or "")
        if self.name == "choice":
            letters = {match[0] for match in lone_letters(text)}
            # A reply that goes through the options shows them all.
            return len(letters) < 3 and any(whole_choice(gold) in letters for gold in golds)
        text = text.casefold()
        return any(
            gold in text and re.search(rf"(?<![\w.-]){re.escape(gold)}(?!\w|[.,]\d)", text)
            for gold in (_unboxed(final_answer(g)).casefold().removesuffix(".0") for g in golds)
        )

    def accepts_gold(self, gold: str) -> bool:
        """Whether the gold has one reading, and is graded right when given as the output."""
        answer = final_answer(gold)
        if self.name in ("integer", "number") and _ACCOUNTING_MINUS.fullmatch(answer):
            return False
        if self.name == "math":
            answer = rf"\boxed{{{self._gold_expression(gold)}}}"
        return self.grade(answer, gold).correct

    def check_golds(self, dataset: Dataset) -> None:
        """Raises DataError, naming the first, if any gold answer could never be matched."""
        several = (row for row in dataset.rows if len(row.golds) > 1 and not row.options)
        if self.name not in ("text", "exact") and (row := next(several, None)):
            raise DataError(
                f"{dataset.path}, {row.place}: the answer {excerpt(row.answer)} is a list, and "
                f"the grader {self.name!r} takes one answer. `text` takes any one of a list."
            )
        golds = {row.golds[0] for row in dataset.rows}
        refused = {gold for gold in golds if not self.accepts_gold(gold)}
        if rows := [row for row in dataset.rows if row.golds[0] in refused]:
            others = f" So do {len(rows) - 1:,} more." if len(rows) > 1 else ""
            raise DataError(
                f"{dataset.path}, {rows[0].place}: the answer"
                f" {excerpt(final_answer(rows[0].answer))} fails against itself, as the grader"
                f" {self.name!r} needs {_GOLD_FORMS[self.name]}.{others}"
                " Correct the answers or choose another grader."
            )
        if dataset.delimiter == ";" and self.name in ("integer", "number", "math"):
            _warn_of_decimal_commas(dataset)

    @property
    def _is_first(self) -> bool:
        return self.version == FIRST_SCORER_VERSION

    def _grade_text(self, text: str, golds: Sequence[str]) -> Grade:
        whole = bare(text)[:TAIL_CHARACTERS]
        if any(same_text(text, gold) or same_text(text, final_answer(gold)) for gold in golds):
            return Grade(True, whole)
        if self.name == "exact":
            return Grade(False, whole)
        wanted = {normalised(_unboxed(final_answer(gold))) for gold in golds}
        readings = list(filter(None, stated_texts(tail(text))))
        right = next((each for each in readings if normalised(each) in wanted), None)
        return Grade(right is not None, right or next(iter(readings), whole))

    def _gold_expression(self, gold: str) -> str:
        answer = final_answer(gold)
        parts = [] if self._is_first else last_boxes(answer, has_parts=True)
        return ", ".join(parts) or without_delimiters(_unboxed(answer))

    def _grade_expression(self, text: str, gold: str) -> Grade:
        parts = (
            [boxed_or_labelled(text) or ""] if self._is_first else stated_expressions(text, gold)
        )
        parts = list(dict.fromkeys(parts))
        answer = ", ".join(parts)
        if not answer or len(answer) > MAX_EXPRESSION_CHARACTERS:
            return _UNANSWERED
        equal = self._are_equal(gold, answer)
        if equal is False and len(parts) > 1:  # One value in two forms: 1/2 or 0.5.
            equal = all(self._are_equal(gold, part) for part in parts)
        return Grade(bool(equal), answer, timed_out=equal is None)

    def _are_equal(self, gold: str, answer: str) -> bool | None:
        if answer == gold:
            return True
        if not self._is_first and is_only_words(answer):  # The parser is slow to give up on them.
            return normalised(answer) == normalised(gold)
        # Plain numbers are compared exactly. Letters may be variables, so they go to math-verify.
        if not re.search(r"[^-+\d.,eE/]|[eE](?![-+]?\d)", answer + gold):
            found, wanted = whole_number(answer), whole_number(gold)
            if found and wanted:
                return found.value == wanted.value
        return equal_expressions(gold, answer, as_version_100=self._is_first)

    def _grade_number(self, text: str, gold: str) -> Grade:
        found = find_number(text) if self._is_first else stated_number(text)
        wanted = whole_number(gold)
        if found is None:
            return _UNANSWERED
        if wanted is None or (self.name == "integer" and wanted.value.denominator != 1):
            return Grade(False, found.text)
        allowed = Fraction(str(self.rel_tol)) * abs(wanted.value)
        return Grade(abs(found.value - wanted.value) <= allowed, found.text)


def _grading_function() -> Callable[..., tuple[Any, ...]]:
    def grade(grader: list[Any], output: str, gold: Any, more: dict[str, Any]) -> tuple[Any, ...]:
        return astuple(Grader(*grader).grade(output, gold, **more))

    os.nice(10)  # The client, and a model server on this machine, go first.
    return grade


_grading_process = Worker(_grading_function, cpu_seconds=60)


def fitting_grader(dataset: Dataset, version: int = SCORER_VERSION) -> str:
    """For when none is named. A few golds that do not fit are then reported, not put up with."""
    golds = [final_answer(row.answer) for row in dataset.rows[:_GOLDS_SAMPLED]]
    tests: dict[str, Callable[[str], Any]] = {n: form.fullmatch for n, form in _USUAL_GOLDS.items()}
    last_choice = "exact"
    if version != FIRST_SCORER_VERSION:
        tests["math"], last_choice = lambda gold: any(boxes(gold)), "text"
    fitting = (n for n, test in tests.items() if 2 * sum(map(bool, map(test, golds))) > len(golds))
    if any(row.options for row in dataset.rows):
        name = "choice"
    elif any(len(row.golds) > 1 for row in dataset.rows):
        name = last_choice
    else:
        name = next(fitting, last_choice)
    logger.info("Grading with `%s`, going by the answers. --grader chooses another.", name)
    if name == "text" and (formula := next(filter(_LATEX.search, golds), None)):
        logger.warning(
            "`text` takes the answer %s only as it is written. --grader math takes any equal form.",
            excerpt(formula),
        )
    return name


def final_answer(gold: str) -> str:
    """The answer of a gold: what follows `####` on its last line, as in GSM8K, else all of it."""
    _, mark, answer = gold.rstrip().rpartition("\n")[2].rpartition("####")
    return (answer if mark else gold).strip()


def _unboxed(text: str) -> str:
    return next(filter(None, reversed(boxes(text))), text)


def _warn_of_decimal_commas(dataset: Dataset) -> None:
    if row := next((r for r in dataset.rows if _COMMA_EITHER_WAY.fullmatch(r.answer)), None):
        logger.warning(
            "%s, %s: the answer %s is read as %s. If its comma is a decimal one, write a point.",
            dataset.path,
            row.place,
            row.answer,
            row.answer.replace(",", ""),
        )
