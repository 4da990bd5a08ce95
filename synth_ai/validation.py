"""What every table of settings is checked with, and how its faults are put into words."""

from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError
from pydantic.fields import FieldInfo


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


Table = dict[str, Any]
Texts = Annotated[list[str], BeforeValidator(_listed)]


class Strict(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
        protected_namespaces=(),
    )


class Violation(NamedTuple):
    path: list[str]  # Empty if the fault is of the whole table.
    rule: str  # In pydantic's words, or those of our own validator.
    kind: str  # pydantic's name for it, such as `missing`.
    value: Any

    def __str__(self) -> str:
        return f"`{'.'.join(self.path)}`: {self.rule}" if self.path else self.rule

    def must_be(self, model: type[BaseModel]) -> str:
        """The rule of a field whose description says what it must be."""
        return f"must be {fields_by_key(model)[self.path[0]].description}"


def fields_by_key(model: type[BaseModel]) -> dict[str, FieldInfo]:
    return {field.alias or name: field for name, field in model.model_fields.items()}


def violations(error: ValidationError) -> list[Violation]:
    return [
        Violation(
            [str(step) for step in each["loc"]],
            each["msg"].removeprefix("Value error, "),
            each["type"],
            each["input"],
        )
        for each in error.errors(include_url=False)
    ]
