"""Tests and intervals that stay valid however often they are looked at."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from synth_ai.stats.arrays import Numbers
from synth_ai.stats.distributions import z_critical
from synth_ai.stats.intervals import Interval
from synth_ai.stats.moments import Clusters
from synth_ai.stats.paired import ALPHA, SMALLEST_P, PairedTest, paired_test, pairs_needed

# The share of its wealth that each bettor stakes. Small stakes find small effects in long runs.
_STAKES = (0.9, 0.7, 0.5, 0.35, 0.2, 0.1, 0.04, 0.015)
# Bins per unit of difference. Means over up to 8 pass/fail repeats fall exactly on one.
_BINS = 840
_PRECISION = 1e-7
# The mixture's prior weighs as much as this many pairs.
_PRIOR_PAIRS = 4
# The first look has spent most of the 0.05, so all later ones together get this share of it.
_LATER_SHARE = 0.2


def extended_test(
    differences: Numbers,
    *,
    binary: bool,
    clusters: "Clusters | None" = None,
    span: float | None = None,
) -> PairedTest:
    """`paired_test` for a run that was extended after a look, however often that was.

    Its statistic must cross the normal mixture boundary of Robbins (1970). Betting would not do
    here, since it needs bounded scores and cannot take further repeats or clusters.
    """
    alpha = _level_after_looks(len(differences))
    test = paired_test(differences, binary=binary, clusters=clusters, span=span, alpha=alpha)
    if test.p_value is None:
        return test
    weight, z = test.pairs / _PRIOR_PAIRS, z_critical(min(test.p_value, 1.0))
    log_evidence = (z * z * weight / (1 + weight) - math.log1p(weight)) / 2
    return replace(test, p_value=min(max(math.exp(-log_evidence) / _LATER_SHARE, SMALLEST_P), 1.0))


def pairs_needed_by_extending(differences: Numbers) -> int | None:
    """`pairs_needed`, for `extended_test`."""
    fixed = pairs_needed(differences)
    # The boundary hardly moves with the number of pairs, and asks for about twice as many.
    return fixed and pairs_needed(differences, _level_after_looks(2 * fixed))


def widening_after_looks(pairs: int) -> float:
    """By how much that boundary widens a normal interval."""
    return z_critical(_level_after_looks(pairs)) / z_critical(ALPHA)


def _level_after_looks(pairs: int) -> float:
    """The level at which an ordinary test meets the boundary."""
    weight = max(pairs, 1) / _PRIOR_PAIRS
    z_squared = (1 + 1 / weight) * (math.log1p(weight) - 2 * math.log(ALPHA * _LATER_SHARE))
    return math.erfc(math.sqrt(z_squared / 2))


class BettingSequence:
    """The hedged betting confidence sequence of Waudby-Smith and Ramdas (2024), with fixed bets.

    For each candidate mean, one group of bettors stakes on the differences lying above it and one
    on their lying below. At the true mean the game is fair, so by Ville's inequality the chance
    that either group ever multiplies its wealth by 2 / alpha is at most alpha.

    `decided` is 1 or -1 from the moment that the mean is shown to be above or below 0.
    """

    def __init__(self, alpha: float = 0.05) -> None:
        if not 0 < alpha < 1:
            raise ValueError(f"alpha must lie between 0 and 1, not {alpha}")
        self.alpha = alpha
        self.count = 0
        self.decided = 0
        self._goal = math.log(2 / alpha)
        self._log_wealth = {side: [0.0] * len(_STAKES) for side in (1, -1)}
        self._peak = 0.0
        self._histogram: defaultdict[int, float] = defaultdict(float)
        self._histogram_when_decided: dict[int, float] = {}

    @property
    def p_value(self) -> float:
        """The anytime-valid p-value for a mean of 0. It never rises."""
        return min(max(2 * math.exp(-self._peak), SMALLEST_P), 1.0)

    def update(self, difference: float) -> None:
        """Count the next pair. Raises ValueError unless the difference lies in [-1, 1]."""
        if not abs(difference) <= 1 + 1e-9:
            raise ValueError(f"a difference must lie in [-1, 1], not {difference}")
        self.count += 1
        self._record(min(max(difference, -1.0), 1.0))
        if not difference:
            return
        for side, logs in self._log_wealth.items():
            gain = side * difference
            for index, stake in enumerate(_STAKES):
                logs[index] += math.log1p(stake * gain)
            if gain > 0 and max(logs) > self._peak:
                self._peak = max(self._peak, _log_mean_exp(logs))
                if not self.decided and self._peak > self._goal:
                    self.decided = side
                    self._histogram_when_decided = dict(self._histogram)

    def interval(self) -> Interval:
        """The means not ruled out. It leaves out 0 just when `decided` is set."""
        limits = {side: self._limit(self._histogram, side) for side in (1, -1)}
        if side := self.decided:
            # What was ruled out at the decision stays ruled out.
            earlier = self._limit(self._histogram_when_decided, side)
            limits[side] = max(limits[side], earlier, _PRECISION)
            limits[-side] = min(limits[-side], -limits[side])
        return limits[1], 0.0 - limits[-1]

    def _record(self, difference: float) -> None:
        # Log wealth is concave in the difference, so sharing it between two bins can only
        # understate the wealth: the interval stays valid in bounded memory.
        below, share = divmod(difference * _BINS, 1)
        self._histogram[int(below)] += 1 - share
        if share:
            self._histogram[int(below) + 1] += share

    def _limit(self, histogram: Mapping[int, float], side: int) -> float:
        """The lower limit for the mean of `side` times the differences, by bisection."""
        payoffs = [(1 + side * index / _BINS, weight) for index, weight in histogram.items()]
        ruled_out, possible = -1.0, 1.0
        while possible - ruled_out > _PRECISION:
            mean = (ruled_out + possible) / 2
            logs = [_log_wealth(payoffs, stake, mean) for stake in _STAKES]
            if _log_mean_exp(logs) > self._goal:
                ruled_out = mean
            else:
                possible = mean
        return ruled_out


def _log_wealth(payoffs: Iterable[tuple[float, float]], stake: float, mean: float) -> float:
    kept, odds = 1 - stake, stake / (1 + mean)
    return sum(weight * math.log(kept + odds * payoff) for payoff, weight in payoffs)


def _log_mean_exp(logs: Sequence[float]) -> float:
    top = max(logs)
    return top + math.log(sum(math.exp(value - top) for value in logs) / len(logs))
