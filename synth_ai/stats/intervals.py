"""95% confidence intervals for a mean."""

import math

from synth_ai.stats.arrays import Numbers, np
from synth_ai.stats.distributions import Z_975, t_975, t_critical
from synth_ai.stats.moments import Clusters, Sample, estimate, is_binary

Interval = tuple[float, float]

# Spread that a sample is assumed to have missed: that of one fair pass/fail result.
_UNSEEN_SQUARES = 0.25


def wilson(successes: float, n: float) -> Interval | None:
    """The score interval for a pass rate (Wilson 1927)."""
    return score_interval(successes / n, n) if n > 0 else None


def score_interval(rate: float, n: float, z: float = Z_975) -> Interval:
    """Wilson's interval around `rate`, for a sample size that need not be whole."""
    weight = z**2 / n
    centre = (rate + weight / 2) / (1 + weight)
    half = math.sqrt(weight * rate * (1 - rate) + weight**2 / 4) / (1 + weight)
    return (
        max(centre - half, 0.0) if rate > 0 else 0.0,
        min(centre + half, 1.0) if rate < 1 else 1.0,
    )


def t_interval(sample: Sample, alpha: float = 0.05) -> Interval | None:
    """Student's interval. None where the sample shows no spread, or an end overflows."""
    half = t_critical(sample.df, alpha) * sample.standard_error
    low, high = sample.mean - half, sample.mean + half
    return (low, high) if low < high and math.isfinite(low) and math.isfinite(high) else None


def mean_interval(
    values: Numbers,
    *,
    binary: bool,
    bounds: Interval | None = None,
    clusters: "Clusters | None" = None,
) -> Interval | None:
    """The interval for the mean of per-seed scores, each already averaged over its repeats.

    Scores with a known range get Wilson's interval at an effective sample size (Kish 1965; Korn
    and Graubard 1998), which is plain Wilson when they are all 0 or 1. Others get Student's t.
    `binary` says that every underlying result was 0 or 1. Bounds that a value breaks are ignored.
    """
    if not len(values):
        return None
    if binary and clusters is None and is_binary(values):
        return wilson(float(np.sum(values)), len(values))
    sample = estimate(values, clusters)
    if sample is None:
        return None
    low, high = (0.0, 1.0) if binary else bounds or (-math.inf, math.inf)
    span = high - low
    if not (0 < span < math.inf and low <= np.min(values) and np.max(values) <= high):
        return t_interval(sample)

    rate = (sample.mean - low) / span
    unclustered = sample if clusters is None else estimate(values) or sample
    size = _effective_size(unclustered, rate, span)
    if clusters is not None:
        size = min(size, _clustered_size(sample, rate, span))
    start, end = score_interval(rate, size)
    return min(low + start * span, sample.mean), max(high - (1 - end) * span, sample.mean)


def _effective_size(sample: Sample, rate: float, span: float) -> float:
    """How many pass/fail results would be as precise as this sample."""
    n = sample.units
    squares = (sample.standard_error / span) ** 2 * n * (n - 1)
    return n * (n * rate * (1 - rate) + _UNSEEN_SQUARES) / (squares + _UNSEEN_SQUARES)


def _clustered_size(sample: Sample, rate: float, span: float) -> float:
    """The same from the cluster-robust error. At worst, each cluster counts as one result."""
    variance = (sample.standard_error / span * t_975(sample.df) / Z_975) ** 2
    return max(rate * (1 - rate) / variance, sample.units) if variance else sample.units
