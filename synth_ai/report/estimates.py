"""From per-seed results to a mean with its interval."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from synth_ai.report.labels import Labels, label_order
from synth_ai.report.model import Estimate
from synth_ai.stats.intervals import Interval, mean_interval
from synth_ai.stats.moments import mean
from synth_ai.stats.repeats import pass_at_k, pass_hat_k
from synth_ai.stats.results import BySeed, Results

_USUAL_K = (1, 2, 3, 4, 5, 8, 10, 16, 20, 32, 50, 64, 100)


def estimate(results: Results, score_range: Interval, clusters: Labels | None) -> Estimate:
    if not results.values:
        return Estimate(0, 0, None, None, None)
    by_seed, (lowest, highest) = results.by_seed, results.extremes
    # On a wider scale, scores that happen to be all 0 or 1 are not passes and fails.
    is_pass_fail = results.is_pass_fail and score_range == (0, 1)
    interval = mean_interval(
        by_seed.means,
        binary=is_pass_fail,
        bounds=score_range if score_range[0] <= lowest and highest <= score_range[1] else None,
        clusters=None if clusters is None else clusters.clusters_of(by_seed.seeds),
    )
    as_zero = None if min(score_range[0], lowest) < 0 else mean(results.means_with_failures())
    found = Estimate(
        len(by_seed.seeds), len(results.values), mean(by_seed.means), interval, as_zero
    )
    if is_pass_fail and results.has_repeats:
        found.pass_at_k, found.pass_hat_k = (
            _for_each_k(by_seed, f) for f in (pass_at_k, pass_hat_k)
        )
    return found


def mean_first_try(results: Results, erred: Sequence[tuple[int, bool, float | None]]) -> float:
    """`erred` has each slot that met an app's error: its seed, whether it scored, and with what."""
    by_seed = results.by_seed
    totals = defaultdict(float, zip(by_seed.seeds, by_seed.totals, strict=True))
    counts = Counter(dict(zip(by_seed.seeds, by_seed.counts, strict=True)))
    for seed, has_scored, score in erred:
        totals[seed] -= score or 0
        counts[seed] += not has_scored
    return mean([max(totals[seed], 0) / count for seed, count in counts.items() if count])


def estimate_groups(
    results: Results, score_range: Interval, clusters: Labels | None, groups: Labels
) -> dict[str, Estimate]:
    """A group that has no result yet is listed too."""
    parts = dict.fromkeys(set(groups.values()), Results()) | results.split(groups.groups_of)
    return {
        label: estimate(parts[label], score_range, clusters)
        for label in sorted(parts, key=label_order)
    }


def _for_each_k(
    by_seed: BySeed, formula: Callable[[int, int, int], float | None]
) -> dict[str, float]:
    alike = Counter(zip(by_seed.counts, map(int, by_seed.totals), strict=True))
    # Every seed must have k results, or the hard seeds that failed would drop out of it.
    most_k = min(tries for tries, _ in alike)
    return {
        str(k): sum((formula(*tally, k) or 0) * seeds for tally, seeds in alike.items())
        / len(by_seed.seeds)
        for k in sorted({k for k in (*_USUAL_K, most_k) if k <= most_k})
    }
