"""Percentiles."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import accumulate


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
