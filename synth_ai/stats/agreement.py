"""How well two scorers of the same replies agree."""

import math

from synth_ai.stats.arrays import Numbers, np
from synth_ai.stats.moments import is_binary, residuals


def pearson(xs: Numbers, ys: Numbers) -> float | None:
    """Pearson's (1895) correlation. None if either side is constant."""
    if len(xs) < 2 or np.min(xs) == np.max(xs) or np.min(ys) == np.max(ys):
        return None
    x, y = residuals(xs), residuals(ys)
    correlation = float((x * y).sum()) / math.sqrt((x * x).sum() * (y * y).sum())
    return min(max(correlation, -1.0), 1.0)


def spearman(xs: Numbers, ys: Numbers) -> float | None:
    """Spearman's (1904) rank correlation, with ties given their mean rank."""
    return pearson(_ranks(xs), _ranks(ys))


def cohen_kappa(xs: Numbers, ys: Numbers) -> float | None:
    """Cohen's (1960) kappa. None unless all values are 0 or 1, or if chance agrees fully."""
    if not (is_binary(xs) and is_binary(ys)):
        return None
    n, x_passes, y_passes = len(xs), int(np.sum(xs)), int(np.sum(ys))
    by_chance = x_passes * (n - y_passes) + y_passes * (n - x_passes)
    return 1 - n * int(np.not_equal(xs, ys).sum()) / by_chance if by_chance else None


def _ranks(values: Numbers) -> Numbers:
    if is_binary(values):
        return values  # Their ranks would differ only in scale and offset.
    _, places, ties = np.unique(values, return_inverse=True, return_counts=True)
    return np.take(ties.cumsum() - (ties + 1) / 2, places)
