"""From an evaluator's result to improvements over the published scores."""

import re
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from synth_ai.jsontext import finite, mapping
from synth_ai.scoring.package import Instance

MISSING_SCORE = -1.0


@dataclass(frozen=True)
class Scores:
    aggregate: float
    improvements: dict[str, float]
    # Those that got MISSING_SCORE for want of a number, rather than by earning it.
    failed_instances: list[str]
    warnings: list[str]


def score(raw_scores: dict[str, Any], instances: Sequence[Instance]) -> Scores:
    improvements, failed, warnings = {}, [], []
    for instance in instances:
        value = finite(_find(mapping(raw_scores.get(instance.name)), _plain(instance.metric)))
        improvement = None if value is None else _improvement(value, instance)
        improvements[instance.name] = MISSING_SCORE if improvement is None else improvement
        if improvement is None:
            failed.append(instance.name)
        if value is not None and _scales_differ(value, instance):
            unit = f" (unit: {instance.unit})" if instance.unit else ""
            warnings.append(
                f"{instance.name} scored {value:g} against a reference of {instance.reference:g}"
                f"{unit}. One may be a percentage and the other a fraction, a factor of 100."
            )
    warnings += _unmatched_names(raw_scores, instances)
    return Scores(statistics.mean(improvements.values()), improvements, failed, warnings)


def _unmatched_names(raw_scores: dict[str, Any], instances: Sequence[Instance]) -> Iterator[str]:
    """A name that the evaluator spells otherwise gives -1 whatever the agent does."""
    names = {instance.name for instance in instances}
    absent = [instance.name for instance in instances if instance.name not in raw_scores]
    unused = [name for name, block in raw_scores.items() if name not in names and _scores(block)]
    if absent and unused:
        yield f"The result lacks the instance {_some(absent)}, and has {_some(unused)} unused."
    for instance in instances:
        block, metric = mapping(raw_scores.get(instance.name)), _plain(instance.metric)
        is_absent = metric not in map(_plain, block) and _find(block, metric) is None
        if is_absent and (others := _scores(block)):
            yield f"{instance.name} has no metric {instance.metric!r}, only {_some(others)}."


def _scores(block: Any) -> list[str]:
    return [name for name, value in mapping(block).items() if isinstance(value, float)]


def _some(names: list[str]) -> str:
    return ", ".join(repr(name[:100]) for name in names[:5]) + (", ..." if names[5:] else "")


def _improvement(value: float, instance: Instance) -> float | None:
    gain = value - instance.reference if instance.higher_is_better else instance.reference - value
    return finite(gain / abs(instance.reference))


def _plain(name: str) -> str:
    return re.sub("[_ -]", "", name.lower())


def _find(block: dict[str, Any], metric: str) -> int | float | None:
    for key, value in block.items():
        if isinstance(value, int | float) and not isinstance(value, bool) and _plain(key) == metric:
            return value
    for value in block.values():
        if isinstance(value, dict) and (found := _find(value, metric)) is not None:
            return found
    return None


def _scales_differ(value: float, instance: Instance) -> bool:
    small, large = sorted((abs(value), abs(instance.reference)))
    if not 0 < small <= 1 < large <= 100:
        return False
    in_percent = re.search("%|percent", instance.unit or "", re.IGNORECASE)
    return large / small >= 10 if in_percent else 40 <= large / small <= 250
