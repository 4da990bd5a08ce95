"""A sample's mean, standard error and percentiles, in constant memory and without overflow."""

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate


@dataclass(frozen=True)
class Sample:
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


def estimate(values: Sequence[float], clusters: Sequence[Hashable] | None = None) -> Sample | None:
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
    return Sample(centre, error * scale if error > 1e-13 else 0.0, units)


def percentile(sorted_values: Sequence[float], q: float) -> float | None:
    """The q-th percentile, 0 to 100, by linear interpolation (Hyndman and Fan 1996, type 7)."""
    if not sorted_values:
        return None
    index, share = divmod((len(sorted_values) - 1) * q / 100, 1)
    below = sorted_values[int(index)]
    if not share:
        return float(below)
    above = sorted_values[int(index) + 1]
    return float(min(max(below * (1 - share) + above * share, below), above))


def percentile_of_counts(counts: Mapping[float, int], q: float) -> float | None:
    """The same, from how often each value occurs."""
    values = sorted(counts)
    if not (ends := list(accumulate(counts[value] for value in values))):
        return None
    index, share = divmod((ends[-1] - 1) * q / 100, 1)
    ranks = (index, min(index + 1, ends[-1] - 1))
    return percentile([values[bisect_right(ends, rank)] for rank in ranks], share * 100)
