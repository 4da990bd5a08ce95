"""Reading what a `@task_app` function returned."""

import math
import reprlib
from collections.abc import Mapping
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple


class BadResult(Exception):
    pass


class Result(NamedTuple):
    score: float
    details: dict[str, Any]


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


def read_result(returned: Any) -> Result:
    if (score := number(returned)) is not None:
        return Result(score, {"metrics": {}, "info": None})
    if not isinstance(returned, Mapping) or "score" not in returned:
        raise BadResult(
            f"returned {reprlib.repr(returned)}. "
            'It must return a bool, a number, or a mapping with a "score".'
        )
    details = {"info": None, **returned}
    if (score := number(given := details.pop("score"))) is None:
        raise BadResult(f"returned the score {reprlib.repr(given)}, which is not a number.")
    details["metrics"] = _metrics(returned.get("metrics"))
    return Result(score, details)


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
