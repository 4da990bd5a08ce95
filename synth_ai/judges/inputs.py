"""What the built-in judges read: the run, their options, and the parts of a payload."""

import difflib
import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from synth_ai import jsontext
from synth_ai.errors import ConfigError, DataError

_KINDS: dict[type, str] = {
    str: "text that is not empty",
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    list: "a list",
    dict: "a table",
}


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


def suggestion(name: str, known: Collection[str]) -> str:
    """The nearest known name as a question, else all of them."""
    nearest = difflib.get_close_matches(name.lower(), known, n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from {', '.join(known)}."


def check_options(
    judge: str,
    options: Mapping[str, Any],
    kinds: Mapping[str, tuple[type, ...]],
    required: Mapping[str, str] | None = None,
) -> None:
    """Raises ConfigError for an unknown, mistyped or missing key. `required` says what each is."""
    for key, value in options.items():
        if key not in kinds:
            raise ConfigError(
                f"The built-in judge {judge!r} has no option {key!r}. {suggestion(key, kinds)}"
            )
        if not any(_is_kind(value, kind) for kind in kinds[key]):
            wanted = " or ".join(_KINDS[kind] for kind in kinds[key])
            raise ConfigError(f"{key!r} of the built-in judge {judge!r} must be {wanted}.")
    for key, meaning in (required or {}).items():
        if key not in options:
            raise ConfigError(f"The built-in judge {judge!r} needs {key!r}: {meaning}.")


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


def _is_kind(value: Any, kind: type) -> bool:
    if isinstance(value, bool):
        return kind is bool
    if kind is float:
        return jsontext.finite(value) is not None
    if kind is list:
        return isinstance(value, list | tuple)
    return isinstance(value, kind) and value != ""
