"""A sample's mean and its standard error, in constant memory and without overflow."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Estimate:
    """A mean. `units` is how many independent observations of equal weight it rests on."""

    mean: float
    standard_error: float
    units: float

    @property
    def df(self) -> float:
        return max(self.units - 1, 1)


def scale_of(values: Sequence[float]) -> float:
    """A power of two near the largest value. Dividing by it is exact and keeps squares finite."""
    return math.ldexp(1, math.frexp(max(max(values), -min(values)))[1] - 1)


def mean(values: Sequence[float]) -> float:
    """The mean of at least one value."""
    try:
        result = math.fsum(values) / len(values)
    except OverflowError:
        scale = scale_of(values)
        result = math.fsum(value / scale for value in values) / len(values) * scale
    # Rounding must not carry the mean outside the values, as it can where all are equal.
    if not any(value <= result for value in values):
        return float(min(values))
    return result if any(value >= result for value in values) else float(max(values))


def estimate(
    values: Sequence[float], clusters: Sequence[Hashable] | None = None
) -> Estimate | None:
    """The mean with its standard error, or None from fewer than two values or clusters.

    With clusters the error is the bias-reduced sandwich (CR2) of Bell and McCaffrey (2002), and
    `units` is Kish's (1965) effective number of clusters.
    """
    n = len(values)
    if n < 2:
        return None
    scale, centre = scale_of(values), mean(values)
    shift = centre / scale
    residuals = (value / scale - shift for value in values)
    if clusters is None:
        units = float(n)
        squares = math.fsum(residual * residual for residual in residuals) * n / (n - 1)
    else:
        sizes = Counter(clusters)
        if len(sizes) < 2:
            return None
        totals: defaultdict[Hashable, float] = defaultdict(float)
        for cluster, residual in zip(clusters, residuals, strict=True):
            totals[cluster] += residual
        units = n * n / sum(size * size for size in sizes.values())
        squares = math.fsum(totals[key] ** 2 * n / (n - size) for key, size in sizes.items())
    error = math.sqrt(squares) / n
    # 0.3 - 0.2 and 0.2 - 0.1 are the same difference: rounding is not spread.
    return Estimate(centre, error * scale if error > 1e-13 else 0.0, units)
