"""A finished sample's scores as ours, and what our mean of them does not say."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from inspect_ai.log import EvalError, EvalSample, EvalSpec, HeadlineMetric
from inspect_ai.scorer import CORRECT, INCORRECT, NOANSWER, PARTIAL, value_to_float

from synth_ai.adapters.inspect.samples import prompt_of
from synth_ai.jsontext import finite
from synth_ai.task._result import number
from synth_ai.task.json import to_jsonable

_MEANS = ("accuracy", "mean")
_MARKS = (CORRECT, INCORRECT, PARTIAL, NOANSWER)
_WORDS = ("yes", "no", "true", "false")
_RAISED = re.compile(r"([A-Za-z_][\w.]*)\(")
_to_float = value_to_float()


class Fault(NamedTuple):
    kind: str
    message: str
    traceback: str


def fault_of(error: EvalError) -> Fault:
    """Inspect's message is the exception's `repr`."""
    raised = _RAISED.match(error.message)
    return Fault(raised[1] if raised else "sample error", error.message, error.traceback)


def result_of(sample: EvalSample, spec: EvalSpec) -> dict[str, Any]:
    """As a `@task_app` returns it. The score is None if the first scorer gave no number."""
    scores, official = sample.scores or {}, None
    metrics: dict[str, float | None] = {}
    first = first_scorer(spec) or next(iter(scores), None)
    for name, score in scores.items():
        if isinstance(score.value, Mapping):
            metrics |= {f"{name}.{key}": _number(value) for key, value in score.value.items()}
            if name == first:
                official = metrics.get(f"{name}.{_leading_key(spec, name, score.value)}")
        elif name == first:
            official = _number(score.value)
        else:
            value = _number(score.value)
            metrics[name] = math.nan if value is None else value  # An error, which gates count.
    info = {
        "scores": {
            name: to_jsonable(score.model_dump(exclude_none=True, exclude={"history"}))
            for name, score in scores.items()
        },
        **({"limit": sample.limit.type} if sample.limit else {}),
    }
    return {
        "score": official,
        "metrics": {name: value for name, value in metrics.items() if value is not None},
        "info": info,
        "prompt": prompt_of(sample),
        "completion": sample.output.completion,
    }


def why_unscored(sample: EvalSample, spec: EvalSpec) -> Fault:
    scores = sample.scores or {}
    name = first_scorer(spec) or next(iter(scores), None)
    if name not in scores:
        return Fault("unscored", "The first scorer gave the sample no score.", "")
    score = scores[name]
    message = f"The scorer `{name}` gave {repr(score.value)[:200]}, which is not a number."
    return Fault("unscored", message, score.explanation or "")


def warnings_on(sample: EvalSample, spec: EvalSpec) -> Iterator[str]:
    if caution := caution_on(spec):
        yield caution
    if sample.limit:
        yield f"The task's {sample.limit.type} limit ended the sample, which was then scored."
    for name, score in (sample.scores or {}).items():
        if isinstance(score.value, Mapping):
            if name == first_scorer(spec):
                key = _leading_key(spec, name, score.value)
                yield f"`{name}` gives several values, of which `{key}` is the official score."
        elif name != first_scorer(spec) and _number(score.value) is None:
            yield f"`{name}` gave no number, which is an error of its metric."


def caution_on(spec: EvalSpec) -> str | None:
    """None if the figure that Inspect leads with is the mean of the official score."""
    if not spec.scorers:
        return None
    headline, first = spec.headline_metric or HeadlineMetric(), first_scorer(spec)
    ours = "The official score here is the plain mean of the first scorer's values."
    if headline.scorer not in (None, first):
        return f"The task's headline is of the scorer `{headline.scorer}`, a metric here. {ours}"
    metrics = list(_metrics(spec.metrics or spec.scorers[0].metrics))
    name = _short(headline.metric or (metrics[0].name if metrics else "mean"))
    options = next((each.options or {} for each in metrics if _short(each.name) == name), {})
    if name not in _MEANS:
        return f"The task's headline metric is `{name}`, which is not known to be a mean. {ours}"
    if options.get("to_float"):
        return f"The task's headline metric, `{name}`, turns scores to numbers its own way. {ours}"
    reducer = _short(headline.reducer or next(iter(spec.config.epochs_reducer or ()), "mean"))
    if reducer != "mean":
        return f"The task's headline combines epochs by `{reducer}`, not by their mean. {ours}"
    return None


def first_scorer(spec: EvalSpec) -> str | None:
    return (spec.scorers[0].score_name or _short(spec.scorers[0].name)) if spec.scorers else None


def _leading_key(spec: EvalSpec, scorer: str, values: Mapping[str, Any]) -> str | None:
    """That of the task's headline, else the first that has a metric, else the first."""
    headline = spec.headline_metric or HeadlineMetric()
    if headline.score and headline.scorer in (None, scorer):
        return headline.score
    declared: Any = spec.metrics or (spec.scorers[0].metrics if spec.scorers else None) or []
    tables = [declared] if isinstance(declared, dict) else declared
    named = [key for table in tables if isinstance(table, dict) for key in table if key in values]
    return next(iter(named or values), None)


def _metrics(declared: Any) -> Iterator[Any]:
    if isinstance(declared, dict | list):
        for each in declared.values() if isinstance(declared, dict) else declared:
            yield from _metrics(each)
    elif declared is not None:
        yield declared


def _short(name: str) -> str:
    return name.rpartition("/")[2]


def _number(value: Any) -> float | None:
    """Inspect would count as 0 what it cannot read."""
    if not isinstance(value, str):
        return finite(number(value))
    if value in _MARKS or value.lower() in _WORDS:
        return _to_float(value)
    try:
        return finite(float(value))
    except ValueError:
        return None
