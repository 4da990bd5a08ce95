"""Artifact metrics: how a task declares one, and how a record reports it."""

import operator
from collections.abc import Callable
from typing import Any

from synth_ai.paired import rules
from synth_ai.paired.documents import Json, fingerprint
from synth_ai.paired.rules import SHA, BrokenRule, nullable

_MOST_METRICS = 16
_UNITS = {
    "performance": ("ms", "s", "operations/s", "requests/s", "frames/s"),
    "memory": ("bytes", "KiB", "MiB"),
    "quality": ("ratio", "percent", "count", "score"),
}
_OPERATORS: dict[str, Callable[[Any, Any], bool]] = {
    "lt": operator.lt,
    "lte": operator.le,
    "gt": operator.gt,
    "gte": operator.ge,
    "eq": operator.eq,
}
_WHOLE = rules.integer(0, 2**63 - 1)
_VALUES = {
    "score": rules.number("a finite number"),
    "bytes": _WHOLE,
    "count": _WHOLE,
    "ratio": rules.number("a number from 0 to 1", 0, 1),
    "percent": rules.number("a number from 0 to 100", 0, 100),
}
_UNIT_RULES = {kind: rules.one_of(*units) for kind, units in _UNITS.items()}
_DESCRIPTOR = {
    "id": rules.pattern(r"[A-Za-z0-9_.-]{1,100}", "1 to 100 ASCII letters, digits, `_`, `.`, `-`"),
    "kind": rules.one_of(*_UNITS),
    "unit": rules.text(100),
    "method": rules.text(2000),
}


def descriptor(metric: Json) -> Json:
    return {key: metric[key] for key in _DESCRIPTOR}


def frozen_metric(declared: Json) -> Json:
    criteria = declared.get("criteria")
    digest = None if criteria is None else fingerprint(criteria)
    return {**descriptor(declared), "criteria": criteria, "criteria_sha256": digest}


def blank_observation(frozen: Json) -> Json:
    unknown = dict.fromkeys(("value", "artifact_sha256", "evidence_sha256"))
    return {**descriptor(frozen), "criteria_sha256": frozen["criteria_sha256"], **unknown}


def matches(observed: Json, frozen: Json) -> bool:
    return all(observed[key] == frozen[key] for key in (*_DESCRIPTOR, "criteria_sha256"))


def meets(value: float, criteria: Json) -> bool:
    return _OPERATORS[criteria["operator"]](value, criteria["value"])


def _value_rule(metric: Json) -> rules.Rule:
    _UNIT_RULES[metric["kind"]].check(metric["unit"], "unit")
    return _VALUES.get(metric["unit"], rules.NUMBER)


def _check_declared(metric: Json) -> None:
    criteria = rules.fields(
        {"operator": rules.one_of(*_OPERATORS), "value": _value_rule(metric)}, exact=True
    )
    nullable(criteria).check(metric.get("criteria"), "criteria")
    digest = frozen_metric(metric)["criteria_sha256"]
    if metric.get("criteria_sha256", digest) != digest:
        raise BrokenRule(f"must be that of `criteria`, {digest or 'null'}", "criteria_sha256")


def _check_observed(metric: Json) -> None:
    rule = _value_rule(metric)
    if metric["value"] is None:
        return
    rule.check(metric["value"], "value")
    for key in ("artifact_sha256", "evidence_sha256"):
        if metric[key] is None:
            raise BrokenRule("must not be null when `value` is known", key)


_DECLARED = rules.fields(
    _DESCRIPTOR,
    {"criteria": nullable(rules.OBJECT), "criteria_sha256": nullable(SHA)},
    exact=True,
    together=_check_declared,
)
_OBSERVED = rules.fields(
    {
        **_DESCRIPTOR,
        "value": rules.ANYTHING,  # Its unit decides.
        **dict.fromkeys(("criteria_sha256", "artifact_sha256", "evidence_sha256"), nullable(SHA)),
    },
    exact=True,
    together=_check_observed,
)
DECLARATIONS = rules.items(_DECLARED, 1, _MOST_METRICS, unique="id")
OBSERVATIONS = rules.items(_OBSERVED, 0, _MOST_METRICS, unique="id")
