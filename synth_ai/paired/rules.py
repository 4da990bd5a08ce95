"""The protocol's types, as rules that name the field that breaks them and say what it must be."""

import contextlib
import json
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from synth_ai.errors import DataError
from synth_ai.jsontext import finite
from synth_ai.paired.documents import Json, canonical
from synth_ai.tomlfiles import nearest

Rule = Callable[[Any], None]

_SHOWN_CHARACTERS = 70


class BrokenRule(DataError):
    def __init__(self, problem: str, *place: str | int) -> None:
        super().__init__(problem)
        self.problem = problem
        self.place = place

    def __str__(self) -> str:
        steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in self.place)
        field = "".join(steps).removeprefix(".")
        return f"`{field}` {self.problem}" if field else f"it {self.problem}"


@contextlib.contextmanager
def in_file(path: Path) -> Iterator[None]:
    try:
        yield
    except BrokenRule as error:
        raise DataError(f"{path}: {error}.") from None


def check(rule: Rule, value: Any, *place: str | int) -> None:
    try:
        rule(value)
    except BrokenRule as error:
        error.place = (*place, *error.place)
        raise


def obeys(rule: Rule, value: Any) -> bool:
    try:
        rule(value)
    except BrokenRule:
        return False
    return True


def must(be: str, holds: Callable[[Any], object]) -> Rule:
    def rule(value: Any) -> None:
        if not holds(value):
            raise BrokenRule(f"must be {be}, not {_shown(value)}")

    return rule


def text(most: int) -> Rule:
    return must(
        f"text of 1 to {most:,} characters that is not blank",
        lambda value: type(value) is str and len(value) <= most and value.strip(),
    )


def pattern(expression: str, be: str) -> Rule:
    matches = re.compile(expression).fullmatch
    return must(be, lambda value: type(value) is str and matches(value))


def integer(least: int, most: int) -> Rule:
    return must(
        f"an integer from {least} to {most:,}",
        lambda value: type(value) is int and least <= value <= most,
    )


def is_number(value: Any) -> bool:
    return type(value) is not bool and finite(value) is not None


def one_of(*words: str) -> Rule:
    return must(" or ".join(f"`{word}`" for word in words), words.__contains__)


def nullable(rule: Rule) -> Rule:
    return lambda value: None if value is None else rule(value)


def items(rule: Rule, least: int, most: int, *, unique: str | None = None) -> Rule:
    """A list, in which the field `unique` has no value twice."""
    is_list = must(
        f"a list of {least} to {most:,} items",
        lambda value: type(value) is list and least <= len(value) <= most,
    )

    def each(values: Any) -> None:
        is_list(values)
        seen = set()
        for index, value in enumerate(values):
            check(rule, value, index)
            if unique:
                if value[unique] in seen:
                    problem = f"must be unique, but {_shown(value[unique])} came before"
                    raise BrokenRule(problem, index, unique)
                seen.add(value[unique])

    return each


class Fields:
    """An object. `together` sees it once each field is sound."""

    def __init__(
        self,
        required: Mapping[str, Rule],
        optional: Mapping[str, Rule] | None = None,
        *,
        exact: bool = False,
        together: Callable[[Json], None] | None = None,
    ) -> None:
        self.rules = {**required, **(optional or {})}
        self._required = required
        self._exact = exact
        self._together = together

    def __call__(self, value: Any) -> None:
        OBJECT(value)
        if self._exact and (unknown := [key for key in value if key not in self.rules]):
            raise BrokenRule(f"is not allowed; the keys are {', '.join(self.rules)}", unknown[0])
        for key, rule in self.rules.items():
            if key in value:
                check(rule, value[key], key)
            elif key in self._required:
                others = [other for other in value if other not in self.rules]
                misspelt = next((other for other in others if nearest(other, [key])), None)
                hint = f" (is `{misspelt}` meant?)" if misspelt else ""
                raise BrokenRule(f"is required{hint}", key)
        if self._together:
            self._together(value)


def hashable(value: Any) -> None:
    """Only what has a canonical form can be fingerprinted."""
    try:
        canonical(value)
    except ValueError:
        if isinstance(value, dict | list):
            for step, item in value.items() if isinstance(value, dict) else enumerate(value):
                check(hashable, item, step)
        cause = "is too large a number" if isinstance(value, float) else "holds a lone surrogate"
        raise BrokenRule(f"{cause}, and cannot be hashed") from None


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return f"a list of {len(value):,}"
    if isinstance(value, dict):
        return "an object"
    if isinstance(value, str) and len(value) > _SHOWN_CHARACTERS:
        return f"a text of {len(value):,} characters"
    written = json.dumps(value, ensure_ascii=False)
    return written if len(written) <= 8 * _SHOWN_CHARACTERS else "so long a number"


OBJECT = must("an object", lambda value: type(value) is dict)
BOOLEAN = must("true or false", lambda value: type(value) is bool)
NUMBER = must("a finite number of 0 or more", lambda value: is_number(value) and value >= 0)
SHA = pattern("[0-9a-f]{64}", "a SHA-256 hash of 64 lower-case hex digits")
