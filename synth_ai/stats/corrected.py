"""A judge's mean, corrected by labels on a random sample of what it judged.

This is prediction-powered inference (Angelopoulos et al. 2023): the judge predicts every label, and
the sample measures how far off that is. An interval has one part from the labels and one from the
seeds, which are combined as in Zou and Donner (2008).
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from synth_ai.stats.arrays import Floats, Ints, np
from synth_ai.stats.distributions import Z_975, beta_quantile, t_975
from synth_ai.stats.intervals import Interval, mean_interval
from synth_ai.stats.moments import estimate, is_binary, mean
from synth_ai.stats.paired import SMALLEST_P

LEAST_LABELS = 5

_LABELS_IN_A_STRATUM = 15
_MOST_STRATA = 6
# Errors of the judge that the sample is assumed to have missed, in squares of the labels' range.
_UNSEEN_SQUARES = 0.75


class Rollouts(NamedTuple):
    """Columns that line up. NaN stands for no score from the judge, and for no label."""

    seeds: Ints
    judged: Floats
    labels: Floats
    clusters: "Ints | None" = None
    is_graded: bool = False  # So labels that happen to be 0 and 1 are no passes and fails.

    def of(self, seeds: Ints) -> "Rollouts":
        kept = np.isin(self.seeds, seeds)
        clusters = None if self.clusters is None else self.clusters[kept]
        return Rollouts(
            self.seeds[kept], self.judged[kept], self.labels[kept], clusters, self.is_graded
        )


@dataclass(frozen=True)
class Correction:
    mean: float
    labels: int
    rollouts: int
    below: float  # How far the truth may lie under the mean, for want of labels alone.
    above: float
    predicted: Floats  # The mean label that the judge predicts for each seed, in rising order.
    clusters: "Ints | None"  # Of each seed.
    bounds: Interval

    @property
    def interval(self) -> Interval:
        (below, above), (low, high) = self._by_seeds, self.bounds
        return (
            max(self.mean - math.hypot(self.below, below), low),
            min(self.mean + math.hypot(self.above, above), high),
        )

    @property
    def labels_to_halve(self) -> int | None:
        """How many more would halve the interval. None if that takes more seeds."""
        by_labels = ((self.below + self.above) / 2) ** 2
        by_seeds = (sum(self._by_seeds) / 2) ** 2
        room = (by_labels + by_seeds) / 4 - by_seeds
        needed = math.ceil(self.labels * by_labels / room) if room > 0 else math.inf
        return int(needed) - self.labels if needed <= self.rollouts else None

    @property
    def _by_seeds(self) -> tuple[float, float]:
        """How far the truth may lie under and over the mean, for want of seeds alone."""
        values = self.predicted.clip(*self.bounds)
        middle = mean(values)
        found = mean_interval(values, binary=False, bounds=self.bounds, clusters=self.clusters)
        return (middle - found[0], found[1] - middle) if found else (0, 0)


class Difference(NamedTuple):
    delta: float
    ci: Interval
    p_value: float  # Under 0.05 just when the interval leaves out 0.


def correct(rollouts: Rollouts, score_range: Interval) -> Correction | None:
    """None with too few labels. `score_range` bounds the interval if every label lies in it."""
    known = ~np.isnan(rollouts.labels)
    labels = rollouts.labels[known]
    _, first, places, repeats = np.unique(
        rollouts.seeds, return_index=True, return_inverse=True, return_counts=True
    )
    if len(np.unique(places[known])) < LEAST_LABELS:
        return None
    weights = 1 / repeats[places] / len(repeats)
    is_pass_fail = is_binary(labels) and not rollouts.is_graded
    bounds = (0.0, 1.0) if is_pass_fail else score_range
    if not bounds[0] <= labels.min() <= labels.max() <= bounds[1]:
        bounds = (-math.inf, math.inf)
    fit = (_Strata if is_pass_fail else _Line)(rollouts.judged, known, labels, weights)
    errors, clusters = labels - fit.predicted[known], rollouts.clusters
    effect = max(
        _repeat_effect(places[known], weights[known]),
        1 if clusters is None else _cluster_effect(errors, clusters[known]),
    )
    below, above = fit.distances(effect, bounds)
    return Correction(
        mean=min(max(float(weights @ fit.predicted), bounds[0]), bounds[1]),
        labels=len(labels),
        rollouts=len(known),
        below=below,
        above=above,
        predicted=np.bincount(places, fit.predicted) / repeats,
        clusters=None if clusters is None else clusters[first],
        bounds=bounds,
    )


def difference(baseline: Correction, arm: Correction) -> Difference:
    """Of two arms on the same seeds, each with labels of its own."""
    delta = arm.mean - baseline.mean
    by_seeds = _half_width(arm.predicted - baseline.predicted, arm.clusters)
    below = math.hypot(arm.below, baseline.above, by_seeds)
    above = math.hypot(arm.above, baseline.below, by_seeds)
    return difference_within(delta, (delta - below, delta + above))


def difference_within(delta: float, ci: Interval) -> Difference:
    reach = delta - ci[0] if delta > 0 else ci[1] - delta
    z = Z_975 * abs(delta) / reach if reach else math.inf * bool(delta)
    return Difference(delta, ci, max(math.erfc(z / math.sqrt(2)), SMALLEST_P) if delta else 1.0)


class _Strata:
    """Passes and fails: their rate for each verdict of the judge, with Jeffreys' limits."""

    def __init__(
        self, judged: Floats, known: "np.typing.NDArray[np.bool_]", labels: Floats, weights: Floats
    ) -> None:
        strata = _strata(judged, len(labels))
        self._shares = np.bincount(strata, weights)
        own, size = strata[known], len(self._shares)
        self._counts = np.bincount(own, minlength=size)
        total, passed = (np.bincount(own, weights[known] * each, size) for each in (1, labels))
        overall = np.full(size, passed.sum() / total.sum())
        self._rates = np.divide(passed, total, out=overall, where=total > 0).clip(0, 1)
        self.predicted: Floats = self._rates[strata]

    def distances(self, effect: float, bounds: Interval) -> tuple[float, float]:
        below, above = [], []
        for share, count, rate in zip(
            self._shares, self._counts / effect, self._rates, strict=True
        ):
            shape = (rate * count + 0.5, (1 - rate) * count + 0.5)
            below.append(share * max(rate - beta_quantile(0.025, *shape), 0))
            above.append(share * max(beta_quantile(0.975, *shape) - rate, 0))
        return math.hypot(*below), math.hypot(*above)


class _Line:
    """Other labels: a least-squares line on the judge's score."""

    def __init__(
        self, judged: Floats, known: "np.typing.NDArray[np.bool_]", labels: Floats, weights: Floats
    ) -> None:
        is_scored = ~np.isnan(judged)
        scores = np.where(is_scored, judged, judged[is_scored].mean() if is_scored.any() else 0)
        own = weights[known] / weights[known].sum()
        scores -= own @ scores[known]
        spread = float(own @ scores[known] ** 2) if np.ptp(scores[known]) else math.inf
        self.predicted: Floats = (
            own @ labels + scores * float(own @ (scores[known] * labels)) / spread
        )
        self._labels, self._errors = labels, labels - self.predicted[known]
        # The slope's own error, where the sample's scores are not like the rest.
        self._reach = 1 + float(weights @ scores) ** 2 / spread

    def distances(self, effect: float, bounds: Interval) -> tuple[float, float]:
        count = len(self._labels)
        span = bounds[1] - bounds[0]
        if math.isinf(span):
            span = float(np.ptp(np.append(self._labels, self.predicted))) or math.inf
        squares = float(self._errors @ self._errors) + _UNSEEN_SQUARES * span**2
        error = math.sqrt(squares / (count - 2) * self._reach * effect / count)
        half = t_975(max(count / effect - 2, 1)) * error
        return half, half


def _strata(judged: Floats, labels: int) -> Ints:
    """One for each score if there are few, else for equal shares of them; and one for no score."""
    is_scored = ~np.isnan(judged)
    scores = judged[is_scored]
    most = min(max(labels // _LABELS_IN_A_STRATUM, 2), _MOST_STRATA)
    values, counts = np.unique(scores, return_counts=True)
    edges = values[:-1]
    if len(values) > most:
        shares = counts.cumsum()[:-1] / len(scores)
        edges = np.unique([edges[np.abs(shares - k / most).argmin()] for k in range(1, most)])
    strata: Ints = np.where(is_scored, edges.searchsorted(judged), len(edges) + 1)
    return strata


def _repeat_effect(seeds: Ints, weights: Floats) -> float:
    """Kish's design effect, where labels on the repeats of one seed count as one."""
    totals = np.bincount(seeds, weights)
    return len(seeds) * float(totals @ totals) / float(totals.sum()) ** 2


def _cluster_effect(errors: Floats, clusters: Ints) -> float:
    plain = _half_width(errors, None)
    if len(np.unique(clusters)) < 2:
        return float(len(errors))
    return (_half_width(errors, clusters) / plain) ** 2 if plain else 1.0


def _half_width(values: Floats, clusters: "Ints | None") -> float:
    sample = estimate(values, clusters)
    return t_975(sample.df) * sample.standard_error if sample else 0.0
