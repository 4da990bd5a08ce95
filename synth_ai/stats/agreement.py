"""How well two scorers of the same replies agree."""

import math
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence

from synth_ai.stats.moments import mean, scale_of


def pearson(xs: Sequence[float], ys: Sequence[float]) -> float | None:
    """Pearson's (1895) correlation. None if either side is constant."""
    if len(xs) < 2 or min(xs) == max(xs) or min(ys) == max(ys):
        return None
    xx = yy = xy = 0.0
    for x, y in zip(_deviations(xs), _deviations(ys), strict=True):
        xx += x * x
        yy += y * y
        xy += x * y
    return min(max(xy / math.sqrt(xx * yy), -1.0), 1.0)


def spearman(xs: Sequence[float], ys: Sequence[float]) -> float | None:
    """Spearman's (1904) rank correlation, with ties given their mean rank."""
    return pearson(_ranks(xs), _ranks(ys))


def cohen_kappa(xs: Sequence[float], ys: Sequence[float]) -> float | None:
    """Cohen's (1960) kappa. None unless all values are 0 or 1, or if chance agrees fully."""
    if not all(value in (0, 1) for side in (xs, ys) for value in side):
        return None
    n, x_passes, y_passes = len(xs), sum(xs), sum(ys)
    by_chance = x_passes * (n - y_passes) + y_passes * (n - x_passes)
    disagreements = sum(x != y for x, y in zip(xs, ys, strict=True))
    return 1 - n * disagreements / by_chance if by_chance else None


def _deviations(values: Sequence[float]) -> Iterator[float]:
    scale = scale_of(values)
    centre = mean(values) / scale
    return (value / scale - centre for value in values)


def _ranks(values: Sequence[float]) -> Sequence[float]:
    ordered = array("d", sorted(values))
    return array("d", (bisect_left(ordered, v) + bisect_right(ordered, v) for v in values))
