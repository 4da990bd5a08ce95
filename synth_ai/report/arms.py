"""The figures of one arm: its means, judges, groups, costs and failures."""

import dataclasses
from array import array
from dataclasses import dataclass
from functools import partial

from synth_ai.defaults import OFFICIAL
from synth_ai.engine.pairing import Side, score_range
from synth_ai.report.estimates import estimate, estimate_groups, mean_first_try
from synth_ai.report.labels import Labels
from synth_ai.report.model import (
    ArmSummary,
    Endings,
    FailureCause,
    JudgeSummary,
    Latency,
    Outcomes,
    Usage,
)
from synth_ai.report.reading import Reading
from synth_ai.report.shapes import ArmShapes, arm_shapes, grid
from synth_ai.stats.agreement import cohen_kappa, pearson, spearman
from synth_ai.stats.intervals import Interval
from synth_ai.stats.moments import mean
from synth_ai.stats.quantiles import percentile
from synth_ai.store import failures, figures, remarks
from synth_ai.store.figures import ArmCounts, ScoreCounts, Spent
from synth_ai.store.lookups import ScoreName
from synth_ai.store.results import Judged

_MOST_METRICS = 50


@dataclass
class ArmFigures:
    summary: ArmSummary
    shapes: ArmShapes


def arm_figures(reading: Reading, side: Side) -> ArmFigures:
    work_out = partial(_work_out, reading, side)
    return reading.keeper.get([side.run], _question(reading, side), ArmFigures, work_out)


def kept_arm_figures(reading: Reading, side: Side) -> ArmFigures | None:
    return reading.keeper.find([side.run], _question(reading, side), ArmFigures)


def _question(reading: Reading, side: Side) -> list[str | None]:
    criteria = reading.criteria
    return ["arm", side.arm, criteria.score, criteria.group_by, criteria.cluster_by]


def _work_out(reading: Reading, side: Side) -> ArmFigures:
    connection, run = reading.connection, side.run
    clusters, labels = reading.clusters(run), reading.groups(run)
    official, official_range = reading.columns(side).official, score_range(run, OFFICIAL)
    times = array("d", sorted(reading.columns(side).latencies))
    only_arm = side.arm if len(run.arms) > 1 else None
    axis = reading.latency_range(run) if only_arm is not None and times else None
    shapes = arm_shapes(official, official_range, times, axis)
    scores = {each.score: each for each in figures.score_counts(connection, run.id, only_arm)}
    judges = [ScoreName(name) for name in run.judges]
    metrics = [score for score in scores if score.is_metric][:_MOST_METRICS]
    summaries, groups, counts = {}, {}, reading.counts(side)
    for score in (*judges, *metrics):
        judged, bounds = reading.judged(side, score), score_range(run, score.name)
        totals = scores.get(score) or ScoreCounts(score, 0, 0, None, None, Spent())
        summaries[score] = _judge(judged, totals, bounds, clusters, counts.scored)
        if judged.own:
            grids = shapes.metrics if score.is_metric else shapes.judges
            grids[score.name] = grid(judged, official_range, bounds)
    if labels is not None:
        bounds = score_range(run, reading.criteria.score)
        groups = estimate_groups(reading.results(side), bounds, clusters, labels)
    spent = figures.spent(connection, run.id, side.arm)
    causes = failures.causes(connection, run.id, side.arm) if counts.failed else []
    said = remarks.total_remarks(connection, run.id, side.arm)
    headline, erred = estimate(official, official_range, clusters), []
    if counts.attempts > counts.scored + counts.failed:
        erred = failures.after_app_errors(connection, run.id, side.arm)
    second_chances = sum(has_scored for _, has_scored, _ in erred)
    if second_chances and headline.mean_failed_as_zero is not None:
        headline.mean_first_try = mean_first_try(official, erred)
    summary = ArmSummary(
        name=side.arm,
        model=next(arm["model"] for arm in run.arms if arm["name"] == side.arm),
        planned=counts.planned,
        scored=counts.scored,
        failed=counts.failed,
        pending=counts.pending,
        attempts=counts.attempts,
        official=headline,
        outcome=Outcomes(counts.outcomes, counts.correct, counts.mean_outcome),
        judges={score.name: summaries[score] for score in judges},
        metrics={score.name: summaries[score] for score in metrics},
        groups=groups,
        usage=total_usage(spent, counts),
        usage_reported=Usage(*spent),
        latency_s=Latency(mean(times), percentile(times, 50), percentile(times, 95))
        if times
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


def total_usage(spent: Spent, counts: ArmCounts) -> Usage:
    # Where its other rollouts reported their calls, one that reported none made none.
    idle = 0 if counts.is_silent else counts.maybe_no_calls
    tokens = (None, None) if counts.without_tokens > idle else spent[:2]
    return Usage(*tokens, None if counts.without_cost > idle else spent.cost_usd)


def _judge(
    judged: Judged, counts: ScoreCounts, bounds: Interval, clusters: Labels | None, replies: int
) -> JudgeSummary:
    official, own = judged.official, judged.own
    return JudgeSummary(
        **dataclasses.asdict(estimate(judged.results, bounds, clusters)),
        errors=counts.errors,
        unjudged=replies - counts.scored - counts.errors,
        first_error=counts.first_error,
        pearson=pearson(official, own),
        spearman=spearman(official, own),
        kappa=cohen_kappa(official, own),
        mean_duration_s=counts.mean_duration_s,
        usage=Usage(*counts.spent[:2], None if counts.without_cost else counts.spent.cost_usd),
    )
