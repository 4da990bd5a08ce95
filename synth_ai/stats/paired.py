"""Tests on the per-seed differences between two arms, at a number of seeds fixed beforehand."""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from synth_ai.stats.arrays import Numbers, np
from synth_ai.stats.distributions import Z_80, beta_cdf, beta_quantile, t_two_sided, z_critical
from synth_ai.stats.intervals import Interval, score_interval, t_interval
from synth_ai.stats.moments import Clusters, estimate, is_binary, mean, scale_of

ALPHA = 0.05
# A p-value that underflows is still not zero.
SMALLEST_P = sys.float_info.min


@dataclass(frozen=True)
class PairedTest:
    """The mean difference. Its 95% interval leaves out 0 just when `p_value` is under 0.05."""

    pairs: int
    delta: float | None
    ci: Interval | None
    p_value: float | None
    method: Literal["mcnemar", "t", "clustered t", "sign"]


def mcnemar(wins: int, losses: int) -> float:
    """The two-sided p-value of McNemar's (1947) exact test, which is also the sign test."""
    if abs(wins - losses) <= 1:
        return 1.0
    tail = beta_cdf(0.5, max(wins, losses), min(wins, losses) + 1)
    return max(2 * tail, SMALLEST_P)


def paired_test(
    differences: Numbers,
    *,
    binary: bool,
    clusters: "Clusters | None" = None,
    span: float | None = None,
    alpha: float = ALPHA,
) -> PairedTest:
    """Exact McNemar for whole wins and losses of pass/fail results (`binary`), else Student's t.

    Differences with no spread have no t statistic, and get the sign test. `span`, the width of
    the score range, bounds the interval; without it, that of all-zero differences is unknown.
    """
    n = len(differences)
    if not n:
        return PairedTest(0, None, None, None, "mcnemar" if binary else "t")
    if binary and clusters is None and is_binary(np.abs(differences)):
        wins, losses = (int(np.equal(differences, side).sum()) for side in (1, -1))
        interval = _discordant_interval(wins, losses, n, alpha)
        return PairedTest(n, (wins - losses) / n, interval, mcnemar(wins, losses), "mcnemar")

    sample = estimate(differences, clusters)
    method: Literal["t", "clustered t"] = "t" if clusters is None else "clustered t"
    if sample is None:
        return PairedTest(n, mean(differences), None, None, method)
    span = 1.0 if binary else span
    # Means of the same scores, added in another order, differ by rounding alone.
    rounding = 1e-13 * (span if span and math.isfinite(span) else scale_of(differences))
    if sample.standard_error <= rounding:
        delta = sample.mean if abs(sample.mean) > rounding else 0.0
        units = n if clusters is None else len(set(clusters))
        ci = _within(_sign_interval(delta, units, span, alpha), delta, span)
        return PairedTest(n, delta, ci, mcnemar(units if delta else 0, 0), "sign")
    p_value = max(t_two_sided(sample.mean / sample.standard_error, sample.df), SMALLEST_P)
    ci = _within(t_interval(sample, alpha), sample.mean, span)
    return PairedTest(n, sample.mean, ci, p_value, method)


def against_the_best(p_value: float | None, arms: int) -> float | None:
    """Any two of the arms could have come first and last, so every pair counts as a test."""
    return None if p_value is None else min(p_value * math.comb(arms, 2), 1.0)


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    """Holm's (1979) adjusted p-values, in the order given. An unknown one is not a test."""
    known = sorted((p, index) for index, p in enumerate(p_values) if p is not None)
    adjusted: list[float | None] = [None] * len(p_values)
    highest = 0.0
    for rank, (p, index) in enumerate(known):
        highest = max(highest, min(p * (len(known) - rank), 1.0))
        adjusted[index] = highest
    return adjusted


def holm_among(others: Sequence[float | None], p_value: float | None) -> float | None:
    return holm([p_value, *others])[0]


def pairs_needed(differences: Numbers, alpha: float = ALPHA) -> int | None:
    """About how many pairs in all would show the observed difference, with 80% power.

    Connor (1987) with a continuity correction for wins, ties and losses; else Guenther (1981).
    It is always more than there are, and None when no difference was observed.
    """
    sample = estimate(differences)
    if sample is None or abs(sample.mean) <= 1e-9 * sample.standard_error:
        return None
    n, effect, z = len(differences), abs(sample.mean), z_critical(alpha)
    if not sample.standard_error:
        needed = math.log2(2 / alpha)  # The fewest that the sign test can decide on.
    elif is_binary(np.abs(differences)):
        discordant = int(np.count_nonzero(differences)) / n
        reach = z * math.sqrt(discordant) + Z_80 * math.sqrt(discordant - effect**2)
        needed = ((reach + math.sqrt(reach**2 + 4 * effect)) / (2 * effect)) ** 2
    else:
        needed = n * ((z + Z_80) * (sample.standard_error / effect)) ** 2 + z**2 / 2
    return max(math.ceil(needed), n + 1)


def _sign_interval(delta: float, units: int, span: float | None, alpha: float) -> Interval | None:
    """Allows for the share of pairs that could differ from those seen without showing yet."""
    if delta:
        half = abs(delta) * (1 - _lowest_difference(units, 0, units, alpha))
    else:
        half = (span or math.inf) * score_interval(0, units, z_critical(alpha))[1]
    return (delta - half, delta + half) if math.isfinite(abs(delta) + half) else None


def _within(interval: Interval | None, delta: float, span: float | None) -> Interval | None:
    if interval is None or not span or abs(delta) > span:
        return interval
    return max(interval[0], -span), min(interval[1], span)


def _discordant_interval(wins: int, losses: int, n: int, alpha: float) -> Interval:
    low = _lowest_difference(wins, losses, n, alpha)
    return low, 0.0 - _lowest_difference(losses, wins, n, alpha)


def _lowest_difference(wins: int, losses: int, n: int, alpha: float) -> float:
    """The lower limit of a difference in paired pass rates.

    The difference is the share of pairs that disagree times their lead, as in Fay and Lumbard
    (2021). The share's Wilson limit and the lead's Clopper-Pearson limit are combined by
    recovering their variances (Zou and Donner 2008). The result has the sign of the lead's limit,
    so it agrees with the exact test.
    """
    share = (wins + losses) / n
    delta = (wins - losses) / n
    lead = 2 * beta_quantile(alpha / 2, wins, losses + 1) - 1 if wins else -1.0
    share_limit = score_interval(share, n, z_critical(alpha))[lead < 0]
    return max(delta - math.hypot(delta - share * lead, lead * (share - share_limit)), -1.0)
