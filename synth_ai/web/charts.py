"""The geometry of the charts. Widths are percentages, so text keeps its size in any window."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from synth_ai.report.model import Comparison, Estimate
from synth_ai.report.shapes import Bin, Histogram, round_steps
from synth_ai.stats.intervals import Interval

_SHADES = 5


class Scale:
    """An axis between round numbers that holds all the values."""

    def __init__(self, values: Iterable[float | None], most_steps: int = 5) -> None:
        known = [value for value in values if value is not None] or [0, 1]
        low, high = min(known), max(known)
        if low == high:
            low, high = (min(low, 0), max(high, 0)) if low else (0, 1)
        self.ticks = round_steps(low, high, most_steps)

    def share(self, value: float) -> float:
        low, high = self.ticks[0], self.ticks[-1]
        # Halved first, since the difference of two finite numbers need not be finite.
        return (value / 2 - low / 2) / (high / 2 - low / 2 or 1)

    def x(self, value: float) -> str:
        return f"{self.share(value) * 100:.2f}%"

    def y(self, value: float) -> str:
        return f"{100 - self.share(value) * 100:.2f}%"


class Bar(NamedTuple):
    bin: Bin
    amount: int
    left: float  # This and the next two are percentages.
    width: float
    height: float
    is_labelled: bool


def score_scale(estimates: Iterable[Estimate], bounds: Interval) -> Scale:
    """The whole range where the figures lie in it, so that no gap looks bigger than it is."""
    ends = [end for each in estimates for end in (each.mean, *(each.ci or ())) if end is not None]
    is_inside = all(bounds[0] <= end <= bounds[1] for end in ends)
    return Scale(bounds if is_inside else ends)


def difference_scale(results: Iterable[Comparison]) -> Scale:
    """Zero is in the middle."""
    reach = max(abs(end or 0) for each in results for end in (each.delta, *(each.ci or ()))) or 1
    return Scale((-reach, reach), 4)


def bars(histogram: Histogram) -> Iterator[Bar]:
    width, tallest = 100 / len(histogram.bins), max(histogram.counts) or 1
    stride = math.ceil(len(histogram.bins) / (12 if is_discrete(histogram) else 5))
    for place, (each, amount) in enumerate(zip(histogram.bins, histogram.counts, strict=True)):
        # One rollout among many must still show.
        height = max(100 * amount / tallest, 2) if amount else 0
        # Ranges have one more label at their end, which needs room too.
        has_room = is_discrete(histogram) or len(histogram.bins) - place > stride / 2
        yield Bar(each, amount, place * width, width, height, place % stride == 0 and has_room)


def is_discrete(histogram: Histogram) -> bool:
    return histogram.bins[0].low == histogram.bins[0].high


def shade(amount: int, most: int) -> int:
    return math.ceil(_SHADES * math.sqrt(amount / most))
