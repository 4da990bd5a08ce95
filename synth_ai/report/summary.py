"""A run's summary, computed from the store alone, whether it ended now or last month."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from synth_ai.config.files import nearest
from synth_ai.defaults import OFFICIAL
from synth_ai.engine.pairing import Side, find_sides
from synth_ai.errors import ConfigError, DataError, StoreError
from synth_ai.report.arms import arm_figures
from synth_ai.report.comparison import compare
from synth_ai.report.criteria import Criteria
from synth_ai.report.keeping import Keeper, read_figures
from synth_ai.report.model import ArmSummary, Estimate, Summary
from synth_ai.report.reading import Reading
from synth_ai.report.shapes import Shapes
from synth_ai.report.verdicts import regression_gates, threshold_gates
from synth_ai.store.database import Database
from synth_ai.store.runs import Run


async def summarise(
    database: Database, run: Run, given: Mapping[str, Any] | None = None
) -> Summary:
    """With the run's own comparisons: against its `baseline`, or else among its arms."""
    summary, _ = await summarise_with_shapes(database, run, given)
    return summary


async def summarise_with_shapes(
    database: Database, run: Run, given: Mapping[str, Any] | None
) -> tuple[Summary, Shapes]:
    baseline, *arms = sides = [Side(run, arm["name"]) for arm in run.arms]
    notes = []
    if reference := run.settings.get("baseline"):
        try:
            baseline, arms = (await find_sides(database, reference))[0], sides
        except StoreError:
            notes.append(f"The baseline {reference} is no longer in this database.")
    criteria = Criteria.of(run, given)

    def read(keeper: Keeper) -> tuple[Summary, Shapes]:
        reading = Reading(keeper, criteria)
        summary, shapes = _describe(reading, sides)
        summary.notes += notes + _unlike_judges(baseline.run, run, criteria.score)
        if problem := _unknown_score(summary.arms, criteria.score):
            if given and "score" in given:
                raise ConfigError(problem)
            summary.notes.append(problem)
        try:
            summary.comparisons = compare(reading, baseline, arms) if arms else []
        except DataError as error:
            summary.notes.append(str(error))
        return _with_gates(summary, summary.arms, criteria), shapes

    return await read_figures(database, read)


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

    def read(keeper: Keeper) -> Summary:
        reading = Reading(keeper, criteria)
        comparisons = compare(reading, baseline, arms)
        (summary, _), (other, _) = _describe(reading, arms), _describe(reading, [baseline])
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

    return await read_figures(database, read)


def estimate_of(arm: ArmSummary, score: str) -> Estimate | None:
    return arm.official if score == OFFICIAL else arm.judges.get(score) or arm.metrics.get(score)


def iso_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


def _describe(reading: Reading, sides: Sequence[Side]) -> tuple[Summary, Shapes]:
    criteria, run = reading.criteria, sides[0].run
    arms = [arm_figures(reading, side) for side in sides]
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
    summary = Summary(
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
        arms=[arm.summary for arm in arms],
        comparisons=[],
        gates=[],
        notes=notes,
    )
    return summary, {arm.summary.name: arm.shapes for arm in arms}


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
