"""A sample's mean, standard error and percentiles, without overflow."""

import math
from bisect import bisect_right
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain
from typing import TypeAlias

from synth_ai.stats.arrays import Floats, Ints, Numbers, np

# The cluster of each value: any keys, or a column of whole numbers.
Clusters: TypeAlias = "Sequence[Hashable] | Ints"

_SHORT = 1000
_PIECE = 2**16  # What is made of one stays in the processor's cache.


@dataclass(frozen=True)
class Sample:
    """A mean. `units` is how many independent observations of equal weight it rests on."""

    mean: float
    standard_error: float
    units: float

    @property
    def df(self) -> float:
        return max(self.units - 1, 1)


def is_binary(values: Numbers) -> bool:
    return bool((np.equal(values, 0) | np.equal(values, 1)).all())


def scale_of(values: Numbers) -> float:
    """A power of two near the largest value. Dividing by it is exact and keeps squares finite."""
    return math.ldexp(1, math.frexp(np.abs(np.asarray(values, float)).max())[1] - 1)


def exact_sum(column: Floats) -> float:
    """What `math.fsum` gives, in a fraction of its time on a long column.

    Rounded to a coarse grid, the values add up with no error (Rump, Ogita and Oishi 2008). What
    the rounding leaves is treated likewise, until little is left.
    """
    pieces = (column[start : start + _PIECE] for start in range(0, len(column), _PIECE))
    return math.fsum(chain.from_iterable(map(_exact_parts, pieces)))


def _exact_parts(column: Floats) -> Iterable[float]:
    parts = []
    while len(column) > _SHORT and 1e-200 < (largest := np.abs(column).max()) < 1e200:
        shift = math.ldexp(2, math.frexp(largest)[1] + len(column).bit_length())
        coarse = column + shift - shift
        parts.append(float(coarse.sum()))
        column = column - coarse
        if np.count_nonzero(is_left := column != 0) < len(column) / 2:
            column = column[is_left]
    return chain(parts, column.data)


def mean(values: Numbers) -> float:
    """The mean of at least one value. Its sum is exact, which NumPy's is not."""
    column = np.asarray(values, float)
    try:
        result = exact_sum(column) / len(column)
    except OverflowError:
        scale = scale_of(column)
        result = exact_sum(column / scale) / len(column) * scale
    # Rounding must not carry the mean outside the values, as it can where all are equal.
    return min(max(result, float(column.min())), float(column.max()))


def residuals(values: Numbers) -> Floats:
    """The distances from the mean, in units of `scale_of`."""
    column, scale = np.asarray(values, float), scale_of(values)
    with np.errstate(all="ignore"):  # A sum of repeats may have overflowed.
        distances: Floats = column / scale - mean(column) / scale
    return distances


def estimate(values: Numbers, clusters: "Clusters | None" = None) -> Sample | None:
    """The mean with its standard error, or None from fewer than two values or clusters.

    With clusters the error is the bias-reduced sandwich (CR2) of Bell and McCaffrey (2002), and
    `units` is Kish's (1965) effective number of clusters.
    """
    n = len(values)
    if n < 2:
        return None
    distances = residuals(values)
    if clusters is None:
        units = float(n)
        squares = exact_sum(distances**2) * n / (n - 1)
    else:
        places = _numbered(clusters)
        sizes, totals = np.bincount(places), np.bincount(places, distances)
        if len(sizes) < 2:
            return None
        units = n * n / int((sizes**2).sum())
        squares = exact_sum(totals**2 * n / (n - sizes))
    error = math.sqrt(squares) / n
    # 0.3 - 0.2 and 0.2 - 0.1 are the same difference: rounding is not spread.
    return Sample(mean(values), error * scale_of(values) if error > 1e-13 else 0.0, units)


def _numbered(clusters: Clusters) -> Ints:
    """From 0, without gaps."""
    if isinstance(clusters, np.ndarray):
        return np.unique(clusters, return_inverse=True)[1]
    places: dict[Hashable, int] = {}
    return np.array([places.setdefault(key, len(places)) for key in clusters])


def percentile(sorted_values: Numbers, q: float) -> float | None:
    """The q-th percentile, 0 to 100, by linear interpolation (Hyndman and Fan 1996, type 7)."""
    if not len(sorted_values):
        return None
    index, share = divmod((len(sorted_values) - 1) * q / 100, 1)
    below = float(sorted_values[int(index)])
    if not share:
        return below
    above = float(sorted_values[int(index) + 1])
    return min(max(below * (1 - share) + above * share, below), above)


def percentile_of_counts(counts: Mapping[float, int], q: float) -> float | None:
    """The same, from how often each value occurs."""
    values = sorted(counts)
    if not (ends := list(accumulate(counts[value] for value in values))):
        return None
    index, share = divmod((ends[-1] - 1) * q / 100, 1)
    ranks = (index, min(index + 1, ends[-1] - 1))
    return percentile([values[bisect_right(ends, rank)] for rank in ranks], share * 100)
