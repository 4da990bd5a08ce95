"""Reading what a `@task_app` function returned."""

import difflib
import math
import reprlib
from collections.abc import Mapping, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

from synth_ai.inference.completion import Usage, model_in_usage, read_usage
from synth_ai.task.json import to_jsonable

_KEYS = ("score", "metrics", "info", "usage", "messages", "prompt", "completion")
_MOST_WARNINGS = 5


class BadResult(Exception):
    pass


class Result(NamedTuple):
    score: float | None  # None leaves it to the judges.
    details: dict[str, Any]
    # What an app with a client of its own says of its calls.
    usage: Usage | None = None
    messages: list[dict[str, Any]] | None = None
    prompt: Any = None
    completion: Any = None
    warnings: Sequence[str] = ()
    usage_model: str | None = None  # If the app names one.


def number(value: Any) -> float | None:
    """A bool or a number, numpy's and torch's included, as a float. It may not be finite."""
    if getattr(value, "shape", None) == ():
        value = value.item()
    if not isinstance(value, int | float | Real | Decimal):
        return None
    try:
        return float(value)
    except (OverflowError, ValueError):
        return math.nan


def read_result(returned: Any, *, has_judges: bool = False) -> Result:
    if (score := number(returned)) is not None:
        return Result(score, {"metrics": {}, "info": None})
    if returned is None and has_judges:
        returned = {}
    if not isinstance(returned, Mapping) or not ("score" in returned or has_judges):
        raise BadResult(
            f"returned {reprlib.repr(returned)}. It must return a bool, a number, or a mapping "
            'with a "score". Only in a run with a judge may it give no score.'
        )
    details = {"info": None, **returned}
    given = details.pop("score", None)
    if (score := number(given)) is None and not (given is None and has_judges):
        raise BadResult(f"returned the score {reprlib.repr(given)}, which is not a number.")
    details["metrics"] = _metrics(returned.get("metrics"))
    return _with_own_calls(score, details)


def _with_own_calls(score: float | None, details: dict[str, Any]) -> Result:
    warnings = [_unknown(str(key)) for key in details if key not in _KEYS]
    usage, messages = None, to_jsonable(details.get("messages"))
    if (stated := to_jsonable(details.get("usage"))) is not None:
        usage = read_usage(stated)
        if usage == Usage():
            usage = None
            warnings.append(
                "The result's `usage` is not counted: it has no `input_tokens` and "
                "`output_tokens`, or OpenAI's names for them."
            )
    if messages is not None and not (
        isinstance(messages, list) and all(isinstance(each, dict) for each in messages)
    ):
        messages = None
        warnings.append("The result's `messages` is not shown: it is no list in OpenAI's form.")
    prompt, completion = (to_jsonable(details.get(key)) for key in ("prompt", "completion"))
    warnings, model = warnings[:_MOST_WARNINGS], model_in_usage(stated)
    return Result(score, details, usage, messages, prompt, completion, warnings, model)


def _unknown(key: str) -> str:
    close = difflib.get_close_matches(key, _KEYS, 1, 0.75)
    advice = f"Did you mean `{close[0]}`?" if close else 'Put it under "metrics" or "info".'
    return f"The result's key `{key[:60]}` is in no figure. {advice}"


def _metrics(given: Any) -> dict[str, float]:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise BadResult('returned "metrics" that are not a mapping of name to number.')
    metrics = {}
    for name, value in given.items():
        if (amount := number(value)) is not None:
            metrics[str(name)] = amount
        elif value is not None:
            raise BadResult(
                f"returned {reprlib.repr(value)} for the metric {name!r}, which is not a number. "
                'Put other values under "info".'
            )
    return metrics
