"""A run's summary, computed from the store alone, whether it ended now or last month."""

import dataclasses
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection

from synth_ai.config.files import nearest
from synth_ai.defaults import OFFICIAL
from synth_ai.engine.pairing import Side, find_sides, score_named, score_range
from synth_ai.errors import ConfigError, DataError, StoreError
from synth_ai.report import estimates
from synth_ai.report.comparison import compare
from synth_ai.report.criteria import Criteria
from synth_ai.report.estimates import Labels, read_labels
from synth_ai.report.model import (
    ArmSummary,
    Estimate,
    FailureCause,
    JudgeSummary,
    Latency,
    Outcomes,
    Summary,
    Usage,
)
from synth_ai.report.reading import Asked, Reading, read_ahead
from synth_ai.report.shapes import Shapes
from synth_ai.report.verdicts import regression_gates, threshold_gates
from synth_ai.stats.agreement import cohen_kappa, pearson, spearman
from synth_ai.stats.intervals import Interval
from synth_ai.stats.moments import mean
from synth_ai.stats.quantiles import percentile
from synth_ai.store import figures
from synth_ai.store.database import Database
from synth_ai.store.figures import ArmCounts, ScoreCounts, ScoreName, Spent
from synth_ai.store.results import ArmResults, Judged
from synth_ai.store.runs import Run

_MOST_METRICS = 50


async def summarise(
    database: Database,
    run: Run,
    given: Mapping[str, Any] | None = None,
    shapes: Shapes | None = None,
) -> Summary:
    """With the run's own comparisons: against its `baseline`, or else among its arms.

    `shapes` is filled from the same reading of the store, for a page that someone waits for.
    """
    baseline, *arms = sides = [Side(run, arm["name"]) for arm in run.arms]
    notes = []
    if reference := run.settings.get("baseline"):
        try:
            baseline, arms = (await find_sides(database, reference))[0], sides
        except StoreError:
            notes.append(f"The baseline {reference} is no longer in this database.")
    criteria = Criteria.of(run, given)
    is_hurried = shapes is not None and run.status != "running"

    def read(connection: Connection, ahead: Asked | None) -> Summary:
        reading = Reading(connection, criteria, ahead)
        summary = _describe(reading, sides, shapes)
        summary.notes += notes + _unlike_judges(baseline.run, run, criteria.score)
        if problem := _unknown_score(summary.arms, criteria.score):
            if given and "score" in given:
                raise ConfigError(problem)
            summary.notes.append(problem)
        try:
            summary.comparisons = compare(reading, baseline, arms) if arms else []
        except DataError as error:
            summary.notes.append(str(error))
        return _with_gates(summary, summary.arms, criteria)

    async with read_ahead(database, run, criteria) if is_hurried else nullcontext() as ahead:
        return await database.read(read, ahead)


async def sides_to_compare(
    database: Database, first: str, second: str | None
) -> tuple[Side, list[Side]]:
    """The baseline and the arms that one or two references to runs mean."""
    baseline, *arms = sides = await find_sides(database, first)
    if second is not None:
        arms = [side for side in await find_sides(database, second) if side != baseline]
    elif reference := baseline.run.settings.get("baseline"):
        baseline, arms = (await find_sides(database, reference))[0], sides
    if not arms:
        raise ConfigError(
            f"Run {baseline.run.id} has nothing to be compared with. Name two different runs, "
            "as in `synth-ai compare BASELINE RUN`."
        )
    return baseline, arms


async def summarise_comparison(
    database: Database, baseline: Side, arms: Sequence[Side], given: Mapping[str, Any]
) -> Summary:
    """Only the gates that are `given` apply. Raises if the sides cannot be compared."""
    unset = {"fail_under": None, "fail_on_regression": False}
    criteria = Criteria.of(arms[0].run, {**unset, **given})

    def read(connection: Connection) -> Summary:
        reading = Reading(connection, criteria)
        comparisons = compare(reading, baseline, arms)
        summary, other = _describe(reading, arms), _describe(reading, [baseline])
        for side in (other, summary):
            if problem := _unknown_score(side.arms, criteria.score):
                raise ConfigError(f"Run {side.run_id}: {problem}")
        summary.notes += [note for note in other.notes if note not in summary.notes]
        summary.notes += _unlike_judges(baseline.run, arms[0].run, criteria.score)
        summary.arms, summary.comparisons = other.arms + summary.arms, comparisons
        names = [comparisons[0].baseline, *(comparison.arm for comparison in comparisons)]
        for arm, name in zip(summary.arms, names, strict=True):
            arm.name = name
        return _with_gates(summary, summary.arms[1:], criteria)

    return await database.read(read)


def official_estimates(connection: Connection, run: Run) -> dict[str, Estimate]:
    """Each arm's headline alone, for a list of runs."""
    clusters = read_labels(connection, run.id, "cluster_by", run.settings.get("cluster_by"))
    bounds = score_range(run, OFFICIAL)
    return {
        name: estimates.estimate(ArmResults(connection, run.id, name).official, bounds, clusters)
        for name in (arm["name"] for arm in run.arms)
    }


def estimate_of(arm: ArmSummary, score: str) -> Estimate | None:
    return arm.official if score == OFFICIAL else arm.judges.get(score) or arm.metrics.get(score)


def total_usage(spent: Spent, counts: ArmCounts) -> Usage:
    tokens = (None, None) if counts.without_tokens else spent[:2]
    return Usage(*tokens, None if counts.without_cost else spent.cost_usd)


def iso_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


def _describe(reading: Reading, sides: Sequence[Side], shapes: Shapes | None = None) -> Summary:
    criteria, run = reading.criteria, sides[0].run
    arms = [_arm(reading, side, shapes) for side in sides]
    notes = [
        f"Run {run.id} went on after {' and '.join(change['changed'])} had changed."
        for change in run.changes
    ]
    if run.extra.get("synthetic"):
        notes.append(f"Run {run.id} is declared synthetic, so its results are no evidence.")
    if run.status == "decided":
        notes.append(
            f"Run {run.id} stopped once it was decided. Only a figure marked anytime-valid "
            "allows for that; read the others as descriptive."
        )
    return Summary(
        run_id=run.id,
        name=run.name,
        kind=run.kind,
        app_id=run.app_id,
        status=run.status,
        stop_reason=run.stop_reason,
        created_at=iso_time(run.created_at),
        elapsed_s=run.elapsed_s,
        split=run.app_info.get("split"),
        score=criteria.score,
        group_by=criteria.group_by,
        cluster_by=criteria.cluster_by,
        arms=arms,
        comparisons=[],
        gates=[],
        notes=notes,
    )


def _arm(reading: Reading, side: Side, shapes: Shapes | None) -> ArmSummary:
    connection, run = reading.connection, side.run
    clusters = reading.clusters(run)
    results = ArmResults(connection, run.id, side.arm)
    if shapes:
        shapes.add_arm(side.arm, results, score_range(run, OFFICIAL))
    only_arm = side.arm if len(run.arms) > 1 else None
    scores = {each.score: each for each in reading.ask(figures.score_counts, run.id, only_arm)}
    judges = [ScoreName(name) for name in run.judges]
    metrics = [score for score in scores if score.is_metric][:_MOST_METRICS]
    chosen, summaries, groups = score_named(run, reading.criteria.score), {}, {}
    if chosen == ScoreName():
        reading.keep(side, results.official)
    for score in (*judges, *metrics):
        judged, bounds = results.judged(score), score_range(run, score.name)
        totals = scores.get(score) or ScoreCounts(score, 0, 0, None, None, Spent())
        summaries[score] = _judge(judged, totals, bounds, clusters)
        if score == chosen:
            reading.keep(side, judged.results)
        if shapes:
            shapes.add_judge(side.arm, score, judged, bounds)
    if (labels := reading.groups(run)) is not None:
        bounds = score_range(run, chosen.name)
        groups = estimates.estimate_groups(reading.results(side), bounds, clusters, labels)
    times = results.latencies
    counts = reading.ask(figures.arm_counts, run.id)[side.arm]
    spent = reading.ask(figures.spent_by_arm, run.id).get(side.arm, Spent())
    return ArmSummary(
        name=side.arm,
        model=next(arm["model"] for arm in run.arms if arm["name"] == side.arm),
        planned=counts.planned,
        scored=counts.scored,
        failed=counts.failed,
        pending=counts.pending,
        attempts=counts.attempts,
        official=estimates.estimate(results.official, score_range(run, OFFICIAL), clusters),
        outcome=Outcomes(counts.outcomes, counts.correct, counts.mean_outcome),
        judges={score.name: summaries[score] for score in judges},
        metrics={score.name: summaries[score] for score in metrics},
        groups=groups,
        usage=total_usage(spent, counts),
        usage_reported=Usage(*spent),
        latency_s=Latency(mean(times), percentile(times, 50), percentile(times, 95))
        if times
        else Latency(None, None, None),
        failures=[
            FailureCause(*group)
            for group in (
                figures.failure_groups(connection, run.id, side.arm) if counts.failed else ()
            )
        ],
    )


def _judge(
    judged: Judged, counts: ScoreCounts, bounds: Interval, clusters: Labels | None
) -> JudgeSummary:
    estimate = estimates.estimate(judged.results, bounds, clusters)
    official, own = judged.official, judged.own
    return JudgeSummary(
        **dataclasses.asdict(estimate),
        errors=counts.errors,
        first_error=counts.first_error,
        pearson=pearson(official, own),
        spearman=spearman(official, own),
        kappa=cohen_kappa(official, own),
        mean_duration_s=counts.mean_duration_s,
        usage=Usage(*counts.spent[:2], None if counts.without_cost else counts.spent.cost_usd),
    )


def _unknown_score(arms: Sequence[ArmSummary], score: str) -> str | None:
    known = {OFFICIAL: None} | {name: None for arm in arms for name in arm.judges | arm.metrics}
    if score in known:
        return None
    return f"There is no score `{score}`.{nearest(score, known)} There are: {', '.join(known)}."


def _unlike_judges(baseline: Run, run: Run, score: str) -> list[str]:
    one, other = baseline.judges.get(score), run.judges.get(score)
    if one == other or None in (one, other):
        return []
    return [
        f"Judge `{score}` had other code, options or another model in run {baseline.id} than in "
        f"run {run.id}, so the difference may be its own. Rescore both with one judge."
    ]


def _with_gates(summary: Summary, arms: Sequence[ArmSummary], criteria: Criteria) -> Summary:
    means = {arm.name: estimate_of(arm, criteria.score) for arm in arms}
    summary.gates = threshold_gates(means, criteria) + regression_gates(
        summary.comparisons, criteria
    )
    return summary
