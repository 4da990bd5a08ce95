"""How well two scorers of the same replies agree."""

import math
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import compress, islice
from operator import eq

from synth_ai.stats.moments import mean, scale_of


def pearson(xs: Sequence[float], ys: Sequence[float]) -> float | None:
    """Pearson's (1895) correlation. None if either side is constant."""
    if len(xs) < 2 or _is_constant(xs) or _is_constant(ys):
        return None
    xx = yy = xy = 0.0
    x_scale, y_scale = scale_of(xs), scale_of(ys)
    x_centre, y_centre = mean(xs) / x_scale, mean(ys) / y_scale
    for x, y in zip(xs, ys, strict=True):
        x, y = x / x_scale - x_centre, y / y_scale - y_centre
        xx += x * x
        yy += y * y
        xy += x * y
    return min(max(xy / math.sqrt(xx * yy), -1.0), 1.0)


def spearman(xs: Sequence[float], ys: Sequence[float]) -> float | None:
    """Spearman's (1904) rank correlation, with ties given their mean rank."""
    return pearson(_ranks(xs), _ranks(ys))


def cohen_kappa(xs: Sequence[float], ys: Sequence[float]) -> float | None:
    """Cohen's (1960) kappa. None unless all values are 0 or 1, or if chance agrees fully."""
    if not all(map({0.0, 1.0}.issuperset, (ys, xs))):
        return None
    n, x_passes, y_passes = len(xs), sum(xs), sum(ys)
    by_chance = x_passes * (n - y_passes) + y_passes * (n - x_passes)
    disagreements = sum(x != y for x, y in zip(xs, ys, strict=True))
    return 1 - n * disagreements / by_chance if by_chance else None


def _is_constant(values: Sequence[float]) -> bool:
    return all(value == values[0] for value in values)


def _ranks(values: Sequence[float]) -> Sequence[float]:
    if {0.0, 1.0}.issuperset(values):
        return values  # Their ranks would differ only in scale and offset.
    order = array("q", sorted(range(len(values)), key=values.__getitem__))
    ordered = array("d", map(values.__getitem__, order))
    ranks = ordered[:]
    for rank, place in enumerate(order):
        ranks[place] = rank
    for tied in set(compress(ordered, map(eq, ordered, islice(ordered, 1, None)))):
        start, end = bisect_left(ordered, tied), bisect_right(ordered, tied)
        shared = (start + end - 1) / 2
        for place in order[start:end]:
            ranks[place] = shared
    return ranks
