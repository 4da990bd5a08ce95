"""How scores and latencies are spread, and how each judge falls against the official score."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from synth_ai.stats.arrays import Floats, Ints, Numbers, np
from synth_ai.stats.intervals import Interval
from synth_ai.stats.results import Results
from synth_ai.store.results import Judged

_BARS = 24
_CELLS = 6
_WHOLE_NUMBERS = 11  # So that a scale from 0 to 10 is not cut into ranges.
_LATENCY_STEPS = (1, 1.25, 1.6, 2, 2.5, 3.2, 4, 5, 6.3, 8)
_LEAST_LATENCY_S = 1e-4


class Bin(NamedTuple):
    """One value if `low` equals `high`. Otherwise it holds `high` only if it is closed."""

    low: float
    high: float
    is_closed: bool


@dataclass
class Histogram:
    bins: list[Bin]
    counts: list[int]

    @property
    def is_logarithmic(self) -> bool:
        first, last = (each.high - each.low for each in (self.bins[0], self.bins[-1]))
        return last > 2 * first


@dataclass
class Grid:
    official: list[Bin]
    own: list[Bin]
    counts: list[list[int]]  # For each of the official bins, a count for each of its own.


@dataclass
class ArmShapes:
    scores: Histogram | None
    latencies: Histogram | None
    judges: dict[str, Grid] = field(default_factory=dict)
    metrics: dict[str, Grid] = field(default_factory=dict)


Shapes = dict[str, ArmShapes]  # By the name of the arm.


def arm_shapes(
    official: Results, bounds: Interval, times: Floats, axis: Interval | None
) -> ArmShapes:
    """The `times` are in rising order. Arms share their `axis`, so that a slow one looks slow."""
    shapes, scores = ArmShapes(None, None), official.values
    if len(scores):
        shapes.scores = _histogram(scores, score_bins(scores, bounds, _BARS))
    if len(times):
        bins = _latency_bins(*axis or (float(times[0]), float(times[-1])))
        shapes.latencies = _histogram(times, bins)
    return shapes


def grid(judged: Judged, official_bounds: Interval, bounds: Interval) -> Grid:
    """Of at least one slot that has both scores."""
    official = score_bins(judged.official, official_bounds, _CELLS)
    own = score_bins(judged.own, bounds, _CELLS)
    cells = _places(judged.official, official) * len(own) + _places(judged.own, own)
    counts = np.bincount(cells, minlength=len(official) * len(own))
    return Grid(official, own, counts.reshape(-1, len(own)).tolist())


def round_steps(low: float, high: float, most: int) -> list[float]:
    """At most `most` + 1 round numbers, evenly spaced, that reach from `low` to `high`."""
    least_step = high / most - low / most
    if 1e-300 < least_step < 1e300 and least_step > 1e-9 * max(abs(low), abs(high)):
        power = math.floor(math.log10(least_step))
        for unit in (1, 2, 5, 10, 20):
            step = unit * 10.0**power
            first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
            if last - first <= most:
                # Through text, so that an edge is exactly the number that a filter reads.
                steps = [float(f"{place * unit}e{power}") for place in range(first, last + 1)]
                return [min(steps[0], low), *steps[1:-1], max(steps[-1], high)]
    return [low, high]


def score_bins(values: Numbers, bounds: Interval, most: int) -> list[Bin]:
    """A bin for each value where there are few, else even ones."""
    most_whole = max(most, _WHOLE_NUMBERS)
    distinct, _ = np.unique(values, return_counts=True)  # Without counts, it imports `numpy.ma`.
    low, high = float(distinct[0]), float(distinct[-1])
    if len(distinct) <= most_whole:
        few = set(distinct.tolist())
        if few <= {0, 1} and bounds == (0, 1):
            few = {0.0, 1.0}
        if len(few) <= _CELLS:
            return [Bin(value, value, True) for value in sorted(few)]
        if high - low < most_whole and all(value.is_integer() for value in few):
            return [Bin(low + step, low + step, True) for step in range(int(high - low) + 1)]
    if bounds[0] <= low and high <= bounds[1] and high - low > (bounds[1] - bounds[0]) / 4:
        low, high = map(float, bounds)
    return _between(round_steps(low, high, most))


def _latency_bins(low: float, high: float) -> list[Bin]:
    """On a logarithmic scale, since a few slow rollouts would squeeze the rest into one bar."""
    start, end = max(low, _LEAST_LATENCY_S), max(high, _LEAST_LATENCY_S)
    powers = range(math.floor(math.log10(start)) - 1, math.floor(math.log10(end)) + 2)
    steps = [float(f"{unit}e{power}") for power in powers for unit in _LATENCY_STEPS]
    edges = steps[bisect_right(steps, start) - 1 : bisect_right(steps, end) + 1]
    if len(edges) < 8:
        return _between(round_steps(low, high, _BARS)) if low < high else [Bin(low, high, True)]
    stride = math.ceil(len(edges) / 32)
    return _between([min(edges[0], low), *edges[stride:-1:stride], edges[-1]])


def _between(edges: Sequence[float]) -> list[Bin]:
    return [Bin(low, high, high == edges[-1]) for low, high in pairwise(edges)]


def _histogram(values: Floats, bins: list[Bin]) -> Histogram:
    return Histogram(bins, np.bincount(_places(values, bins), minlength=len(bins)).tolist())


def _places(values: Floats, bins: Sequence[Bin]) -> Ints:
    return np.searchsorted([each.low for each in bins[1:]], values, "right")
