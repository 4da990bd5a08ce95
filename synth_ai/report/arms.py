"""The figures of one arm: its means, judges, groups, costs and failures."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from synth_ai.defaults import OFFICIAL
from synth_ai.engine.matchups import Side, score_range
from synth_ai.report.costs import arm_costs, judge_costs
from synth_ai.report.labels import Labels, label_order
from synth_ai.report.model import (
    ArmSummary,
    Endings,
    Estimate,
    FailureCause,
    GroupSummary,
    JudgeSummary,
    Latency,
    Outcomes,
    Totals,
)
from synth_ai.report.shapes import ArmShapes, arm_shapes, grid
from synth_ai.report.source import Source
from synth_ai.stats.agreement import cohen_kappa, pearson, spearman
from synth_ai.stats.arrays import np
from synth_ai.stats.intervals import Interval, mean_interval
from synth_ai.stats.moments import mean, percentile
from synth_ai.stats.repeats import pass_at_k, pass_hat_k
from synth_ai.stats.results import BySeed, Results
from synth_ai.store import failures, remarks
from synth_ai.store.figures import ScoreCounts
from synth_ai.store.lookups import ScoreName
from synth_ai.store.results import Judged

_USUAL_K = (1, 2, 3, 4, 5, 8, 10, 16, 20, 32, 50, 64, 100)


@dataclass
class ArmFigures:
    summary: ArmSummary
    shapes: ArmShapes


def arm_figures(source: Source, side: Side) -> ArmFigures:
    work_out = partial(_work_out, source, side)
    return source.keeper.get([side.run], _question(source, side), ArmFigures, work_out)


def kept_arm_figures(source: Source, side: Side) -> ArmFigures | None:
    return source.keeper.find([side.run], _question(source, side), ArmFigures)


def _question(source: Source, side: Side) -> list[str | None]:
    criteria = source.criteria
    return ["arm", side.arm, criteria.score, criteria.group_by, criteria.cluster_by]


def _work_out(source: Source, side: Side) -> ArmFigures:
    connection, run = source.connection, side.run
    clusters, labels = source.clusters(run), source.groups(run)
    official, official_range = source.columns(side).official, score_range(run, OFFICIAL)
    times = np.sort(source.columns(side).latencies)
    axis = source.latency_range(run) if len(run.arms) > 1 and len(times) else None
    shapes = arm_shapes(official, official_range, times, axis)
    judges = [ScoreName(name) for name in run.judges]
    metrics = source.metrics(side)
    source.expect_scores(run)
    summaries, counts = {}, source.counts(side)
    for score in (*judges, *metrics):
        judged, bounds = source.judged(side, score), score_range(run, score.name)
        totals = source.score_counts(side, score)
        usage = judge_costs(source, side, totals)
        summaries[score] = _judge(judged, totals, bounds, clusters, counts.scored, usage)
        if len(judged.own):
            grids = shapes.metrics if score.is_metric else shapes.judges
            grids[score.name] = grid(judged, official_range, bounds)
    costs = arm_costs(source, side)
    causes = failures.causes(connection, run.id, side.arm) if counts.failed else []
    said = remarks.total_remarks(connection, run.id, side.arm) if counts.with_remarks else Counter()
    headline, second_chances = official_estimate(source, side)
    summary = ArmSummary(
        name=side.arm,
        label=side.arm,
        model=run.models[side.arm],
        planned=counts.planned,
        scored=counts.scored,
        failed=counts.failed,
        pending=counts.pending,
        attempts=counts.attempts,
        official=headline,
        outcome=Outcomes(counts.outcomes, counts.correct, counts.mean_outcome),
        judges={score.name: summaries[score] for score in judges},
        metrics={score.name: summaries[score] for score in metrics},
        groups={} if labels is None else _groups(source, side, labels),
        calls=costs.calls,
        usage=costs.usage,
        usage_reported=costs.reported,
        cost=costs.cost,
        latency_s=Latency(mean(times), percentile(times, 50), percentile(times, 95))
        if len(times)
        else Latency(None, None, None),
        failures=[FailureCause(c.kind, len(c.positions), c.message, c.seeds, c.id) for c in causes],
        scored_after_error=second_chances,
        replies=Endings(said[remarks.CUT], said[remarks.FILTERED], said[remarks.UNFINISHED]),
        maskings=said[remarks.MASKED],
        warnings={
            name.removeprefix(remarks.WARNING): rollouts
            for name, rollouts in sorted(said.items(), key=lambda item: (-item[1], item[0]))
            if name.startswith(remarks.WARNING)
        },
    )
    return ArmFigures(summary, shapes)


def _groups(source: Source, side: Side, labels: Labels) -> dict[str, GroupSummary]:
    run, results, columns = side.run, source.results(side), source.columns(side)
    bounds = score_range(run, source.criteria.score)
    lost, failed = (labels.tally(each.failed_seeds) for each in (results, columns.official))
    pending = labels.tally(columns.seeds_with("pending")) if source.counts(side).pending else {}
    return {
        label: GroupSummary(
            **vars(found),
            failed=failed.get(label, 0),
            errors=lost.get(label, 0) - failed.get(label, 0),
            pending=pending.get(label, 0),
        )
        for label, found in estimate_groups(results, bounds, source.clusters(run), labels).items()
    }


def official_estimate(source: Source, side: Side) -> tuple[Estimate, int]:
    """With the number of rollouts that scored only after an error of the app."""
    official, counts, erred = source.columns(side).official, source.counts(side), []
    found = estimate(official, score_range(side.run, OFFICIAL), source.clusters(side.run))
    if counts.attempts > counts.scored + counts.failed:
        erred = failures.after_app_errors(source.connection, side.run.id, side.arm)
    second_chances = sum(has_scored for _, has_scored, _ in erred)
    if second_chances and found.mean_failed_as_zero is not None:
        found.mean_first_try = mean_first_try(official, erred)
    return found, second_chances


def _judge(
    judged: Judged,
    counts: ScoreCounts,
    bounds: Interval,
    clusters: Labels | None,
    replies: int,
    usage: Totals,
) -> JudgeSummary:
    official, own = judged.official, judged.own
    return JudgeSummary(
        **dataclasses.asdict(estimate(judged.results, bounds, clusters)),
        errors=counts.errors,
        unjudged=replies - counts.scored - counts.errors - counts.abstained,
        abstained=counts.abstained,
        first_error=counts.first_error,
        pearson=pearson(official, own),
        spearman=spearman(official, own),
        kappa=cohen_kappa(official, own),
        mean_duration_s=counts.mean_duration_s,
        usage=usage,
    )


def estimate(results: Results, score_range: Interval, clusters: Labels | None) -> Estimate:
    if not results:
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
    seeds, tries, sums, _ = (column.tolist() for column in results.by_seed)
    totals = defaultdict(float, zip(seeds, sums, strict=True))
    counts = Counter(dict(zip(seeds, tries, strict=True)))
    for seed, has_scored, score in erred:
        totals[seed] -= score or 0
        counts[seed] += not has_scored
    return mean([max(totals[seed], 0) / count for seed, count in counts.items() if count])


def estimate_groups(
    results: Results, score_range: Interval, clusters: Labels | None, groups: Labels
) -> dict[str, Estimate]:
    """A group that has no result yet is listed too."""
    parts = dict.fromkeys(groups.names, Results()) | groups.split(results)
    return {
        label: estimate(parts[label], score_range, clusters)
        for label in sorted(parts, key=label_order)
    }


def _for_each_k(
    by_seed: BySeed, formula: Callable[[int, int, int], float | None]
) -> dict[str, float]:
    alike = Counter(zip(by_seed.counts.tolist(), by_seed.totals.astype(int).tolist(), strict=True))
    # Every seed must have k results, or the hard seeds that failed would drop out of it.
    most_k = min(tries for tries, _ in alike)
    return {
        str(k): sum((formula(*tally, k) or 0) * seeds for tally, seeds in alike.items())
        / len(by_seed.seeds)
        for k in sorted({k for k in (*_USUAL_K, most_k) if k <= most_k})
    }
