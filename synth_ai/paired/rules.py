"""The protocol's types, as pydantic schemas that name the field at fault and what it must be.

They are core schemas and not models: importing pydantic's models would slow every report's start.
"""

import contextlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic_core import CoreSchema, ErrorDetails, SchemaValidator, ValidationError
from pydantic_core import core_schema as schemas

from synth_ai.errors import DataError
from synth_ai.paired.documents import Json, canonical
from synth_ai.tomlfiles import nearest

_SHOWN_CHARACTERS = 70
_SURROGATE = "holds a lone surrogate, and cannot be hashed"


class BrokenRule(DataError, ValueError):
    """A ValueError, so that pydantic notes where in a document it was raised."""

    def __init__(self, problem: str, *place: str | int) -> None:
        super().__init__(problem)
        self.problem = problem
        self.place = place

    def __str__(self) -> str:
        steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in self.place)
        name = "".join(steps).removeprefix(".")
        sentence = f"`{name}` {self.problem}" if name else f"it {self.problem}"
        # It may quote a lone surrogate, which neither pydantic nor a report can hold.
        return sentence.encode(errors="backslashreplace").decode()


@contextlib.contextmanager
def in_file(path: Path) -> Iterator[None]:
    try:
        yield
    except BrokenRule as error:
        raise DataError(f"{path}: {error}.") from None


@dataclass(frozen=True)
class Rule:
    """It only checks. What pydantic makes of a value is dropped, since 2048.0 hashes otherwise."""

    must_be: str
    schema: CoreSchema
    fields: Mapping[str, "Rule"] = field(default_factory=dict)
    item: "Rule | None" = None

    def check(self, value: Any, *place: str | int) -> None:
        """Raises BrokenRule. `place` is that of the value in its document."""
        try:
            self._validator.validate_python(value, strict=True)
        except ValidationError as error:
            broken = self._explain(_first(error.errors(include_url=False)))
            raise BrokenRule(broken.problem, *place, *broken.place) from None

    def allows(self, value: Any) -> bool:
        return self._validator.isinstance_python(value, strict=True)

    @cached_property
    def _validator(self) -> SchemaValidator:
        return SchemaValidator(self.schema)

    def _explain(self, error: ErrorDetails) -> BrokenRule:
        place, value = error["loc"], error["input"]
        if isinstance(cause := error.get("ctx", {}).get("error"), BrokenRule):
            return BrokenRule(cause.problem, *place, *cause.place)
        match error["type"]:
            case "string_unicode":
                problem = _SURROGATE
            case "extra_forbidden":
                problem = f"is not allowed; the keys are {', '.join(self._at(place[:-1]).fields)}"
            case "missing":
                others = (key for key in value if key not in self._at(place[:-1]).fields)
                misspelt = next((key for key in others if nearest(key, [str(place[-1])])), None)
                problem = f"is required (is `{misspelt}` meant?)" if misspelt else "is required"
            case _:
                problem = f"must be {self._at(place).must_be}, not {_shown(value)}"
        return BrokenRule(problem, *place)

    def _at(self, place: Sequence[str | int]) -> "Rule":
        return (self.item or self.fields[str(place[0])])._at(place[1:]) if place else self


def text(most: int) -> Rule:
    # Python takes U+001C to U+001F for white space, and pydantic's expressions do not.
    schema = schemas.str_schema(max_length=most, pattern=r"[^\s\x1c-\x1f]")
    return Rule(f"text of 1 to {most:,} characters that is not blank", schema)


def pattern(expression: str, must_be: str) -> Rule:
    return Rule(must_be, schemas.str_schema(pattern=f"^(?:{expression})$"))


def integer(least: int, most: int) -> Rule:
    return Rule(f"an integer from {least} to {most:,}", schemas.int_schema(ge=least, le=most))


def number(must_be: str, least: float | None = None, most: float | None = None) -> Rule:
    return Rule(must_be, schemas.float_schema(allow_inf_nan=False, ge=least, le=most))


def one_of(*words: str) -> Rule:
    return Rule(" or ".join(f"`{word}`" for word in words), schemas.literal_schema(list(words)))


def instance(must_be: str, *kinds: type) -> Rule:
    return Rule(must_be, schemas.is_instance_schema(kinds))


def nullable(rule: Rule) -> Rule:
    return replace(rule, schema=schemas.nullable_schema(rule.schema))


def items(rule: Rule, least: int, most: int, *, unique: str | None = None) -> Rule:
    """A list, in which the field `unique` has no value twice."""

    def check_unique(values: list[Any]) -> None:
        seen = set()
        for index, value in enumerate(each[unique] for each in values):
            if value in seen:
                problem = f"must be unique, but {_shown(value)} came before"
                raise BrokenRule(problem, index, str(unique))
            seen.add(value)

    schema = schemas.list_schema(rule.schema, min_length=least, max_length=most, fail_fast=True)
    must_be = f"a list of {least} to {most:,} items"
    return Rule(must_be, _then(schema, check_unique if unique else None), item=rule)


def fields(
    required: Mapping[str, Rule],
    optional: Mapping[str, Rule] | None = None,
    *,
    exact: bool = False,
    together: Callable[[Json], None] | None = None,
) -> Rule:
    """An object. `together` sees it once each field is sound, and may raise BrokenRule."""
    known = {**required, **(optional or {})}
    schema = schemas.typed_dict_schema(
        {
            key: schemas.typed_dict_field(rule.schema, required=key in required)
            for key, rule in known.items()
        },
        extra_behavior="forbid" if exact else "ignore",
    )
    return Rule("an object", _then(schema, together), fields=known)


def hashable(value: Any, *place: str | int) -> None:
    """Only what has a canonical form can be fingerprinted."""
    try:
        canonical(value)
    except ValueError:
        if isinstance(value, dict | list):
            for step, item in value.items() if isinstance(value, dict) else enumerate(value):
                hashable(item, *place, step)
        too_large = "is too large a number, and cannot be hashed"
        raise BrokenRule(too_large if isinstance(value, float) else _SURROGATE, *place) from None


def _then(schema: CoreSchema, check: Callable[[Any], None] | None) -> CoreSchema:
    if check is None:
        return schema

    def checked(value: Any) -> Any:
        check(value)
        return value

    return schemas.no_info_after_validator_function(checked, schema)


def _first(errors: list[ErrorDetails]) -> ErrorDetails:
    """An object's unknown key comes before its other faults, which it often explains."""
    place = errors[0]["loc"]
    unknown = (error for error in errors if error["type"] == "extra_forbidden")
    around = (error for error in unknown if error["loc"][:-1] == place[: len(error["loc"]) - 1])
    return min(around, key=lambda error: len(error["loc"]), default=errors[0])


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return f"a list of {len(value):,}"
    if isinstance(value, dict):
        return "an object"
    if isinstance(value, str) and len(value) > _SHOWN_CHARACTERS:
        return f"a text of {len(value):,} characters"
    written = json.dumps(value, ensure_ascii=False)
    return written if len(written) <= 8 * _SHOWN_CHARACTERS else "so long a number"


ANYTHING = Rule("anything", schemas.any_schema())
OBJECT = instance("an object", dict)
BOOLEAN = instance("true or false", bool)
NUMBER = number("a finite number of 0 or more", 0)
SHA = pattern("[0-9a-f]{64}", "a SHA-256 hash of 64 lower-case hex digits")
