"""From an evaluator's result to improvements over the published scores."""

import re
import statistics
from collections.abc import Sequence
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
    return Scores(statistics.mean(improvements.values()), improvements, failed, warnings)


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
