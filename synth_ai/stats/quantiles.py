"""Percentiles."""

from collections.abc import Sequence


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
