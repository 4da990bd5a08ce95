"""What the built-in judges read: the run, their options, and the parts of a payload."""

import difflib
import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BaseModel, Field, InstanceOf, ValidationError

from synth_ai import jsontext
from synth_ai.errors import ConfigError, DataError
from synth_ai.validation import fields_by_key, violations

TEXT = "text that is not empty"
# Not plain `str`, whose length pydantic cannot take if it holds a lone surrogate.
Text = Annotated[InstanceOf[str], Field(min_length=1, description=TEXT)]


class JudgeOptions(BaseModel, strict=True, extra="forbid", allow_inf_nan=False, defer_build=True):
    """A field's description says what it must be, and a required one's title what it is for."""


@dataclass(frozen=True)
class JudgeContext:
    # `rubrics` of the app's /info.
    rubric: dict[str, Any] | None = None
    # The run's server and model, which a judge uses unless it names its own.
    inference_url: str | None = None
    model: str | None = None
    # Belongs to the run's URL only.
    run_api_key_env: str | None = None
    # From the judge's own table. Belongs to the `inference_url` beside it.
    api_key_env: str | None = None
    needs_no_server: bool = False  # Every call is replayed.
    # What a pairwise judge can compare with.
    baseline: str | None = None
    has_arms: bool = False


def suggestion(name: str, known: Collection[str]) -> str:
    """The nearest known name as a question, else all of them."""
    nearest = difflib.get_close_matches(name.lower(), known, n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from {', '.join(known)}."


def check_options(judge: str, options: Mapping[str, Any], model: type[JudgeOptions]) -> None:
    """Raises ConfigError for an unknown, mistyped or missing key."""
    try:
        model.model_validate(dict(options))
        return
    except ValidationError as error:
        # A key is often missing because it is misspelt.
        violation = min(violations(error), key=lambda each: each.kind == "missing")
    key, known = violation.path[0], fields_by_key(model)
    if key not in known:
        raise ConfigError(
            f"The built-in judge {judge!r} has no option {key!r}. {suggestion(key, known)}"
        )
    if violation.kind == "missing":
        raise ConfigError(f"The built-in judge {judge!r} needs {key!r}: {known[key].title}.")
    raise ConfigError(f"{key!r} of the built-in judge {judge!r} {violation.must_be(model)}.")


def completion_of(payload: Mapping[str, Any]) -> str:
    """Raises DataError if there is none: a reply that we cannot read is not a wrong answer."""
    completion = payload.get("completion")
    if completion is None:
        raise DataError("the reply has no completion to judge")
    return as_text(completion)


def task_field(payload: Mapping[str, Any], name: str) -> Any:
    """A field of the task; `a.b` reaches into a nested one. Raises DataError if it is missing."""
    task = jsontext.mapping(payload.get("task"))
    value: Any = task
    for part in [name] if name in task else name.split("."):
        value = jsontext.mapping(value).get(part)
    if value is None:
        known = ", ".join(map(str, task)) or "none"
        raise DataError(f"the task has no value for {name!r} (its fields: {known})")
    return value


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
