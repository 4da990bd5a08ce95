"""A run's summary, computed from the store alone, whether it ended now or last month."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from synth_ai.defaults import OFFICIAL
from synth_ai.engine.matchups import (
    Matchup,
    Side,
    find_sides,
    match_up,
    no_such_score,
    own_matchups,
    own_sides,
)
from synth_ai.errors import ConfigError, DataError, StoreError
from synth_ai.report.arms import arm_figures
from synth_ai.report.cache import Keeper, read_figures
from synth_ai.report.commands import unlike_sandboxes
from synth_ai.report.comparison import compare, name_of
from synth_ai.report.corrected import corrected, doubts_from_labels
from synth_ai.report.costs import why_lower_bounds
from synth_ai.report.criteria import Criteria
from synth_ai.report.gates import (
    REGRESSION,
    gap_in,
    gap_in_baseline,
    regression_gates,
    store_gates,
    stored_gates,
    threshold_gates,
)
from synth_ai.report.grading import doubts_of_grader, unlike_graders
from synth_ai.report.labelled import add_labels, label_notes
from synth_ai.report.labels import MAX_GROUPS
from synth_ai.report.model import ArmSummary, Comparison, Gate, JudgeSummary, Summary
from synth_ai.report.notes import arm_notes, idle_roles, run_notes
from synth_ai.report.plain import count
from synth_ai.report.preference import add_preferences
from synth_ai.report.ranking import rank
from synth_ai.report.shapes import Shapes
from synth_ai.report.sides import labels_of, unlike_loads
from synth_ai.report.source import Source
from synth_ai.store.database import Database
from synth_ai.store.record import Run

_GATE_KEYS = {"fail_under", REGRESSION, "margin", "max_error_rate"}


class UnknownScore(ConfigError):
    """A side of a comparison lacks the score."""


async def summarise(
    database: Database, run: Run, given: Mapping[str, Any] | None = None
) -> Summary:
    """With the run's own comparisons: against its `baseline`, or else among its arms."""
    summary, _ = await summarise_with_shapes(database, run, given)
    return summary


async def summarise_with_shapes(
    database: Database, run: Run, given: Mapping[str, Any] | None
) -> tuple[Summary, Shapes]:
    """The gates are the run's own, however it is looked at, unless others are `given`."""
    summary, shapes = await _summarise(database, run, given)
    if not (_is_gated(run) and _GATE_KEYS.isdisjoint(given or ())):
        return summary, shapes
    own = Criteria.of(run)
    if replace(Criteria.of(run, given), group_by=own.group_by) != own:
        summary.gates = await own_gates(database, run)
        summary.notes[:0] = [f"The gates are the run's own, on `{own.score}` as it measured that."]
    elif (stored := stored_gates(run)) is not None:
        if [gate.outcome for gate in stored] != [gate.outcome for gate in summary.gates]:
            summary.notes.append("The gates are as they stood when the run ended.")
        summary.gates = stored
    elif database.is_for_work:
        await store_gates(database, run, summary.gates)
    return summary, shapes


async def own_gates(database: Database, run: Run) -> list[Gate]:
    if not _is_gated(run):
        return []
    return stored_gates(run) or (await _summarise(database, run, {"group_by": None}))[0].gates


def _is_gated(run: Run) -> bool:
    return run.terms.fail_under is not None or run.terms.fail_on_regression


async def _summarise(
    database: Database, run: Run, given: Mapping[str, Any] | None
) -> tuple[Summary, Shapes]:
    sides, (matchups, lost) = own_sides(run), await standing_matchups(database, run)
    criteria = Criteria.of(run, given)

    def read(keeper: Keeper) -> tuple[Summary, Shapes]:
        source = Source(keeper, criteria, compares=bool(matchups))
        summary, shapes = _describe(source, sides)
        summary.notes += filter(None, [lost if run.terms.baseline else run.lacks_baseline])
        summary.notes += _arm_notes(source, sides, summary.arms)
        earlier = [side for side in sides_of(matchups) if side.run.id != run.id]
        theirs = _describe_baselines(source, earlier).arms if earlier else []
        _forget_own_contests(earlier, theirs, matchups)
        for side, arm in zip(earlier, theirs, strict=True):
            name = labels_of(sides_of(matchups))[side.reference]
            summary.notes += [
                f"{name}: {note}" for note in arm_notes(side.run, arm, criteria.score)
            ]
        summary.notes += _matchup_notes(matchups, criteria)
        if problem := _unknown_score(summary.arms, criteria.score):
            if given and "score" in given:
                raise ConfigError(problem)
            summary.notes.append(problem)
        figures = _by_reference([*earlier, *sides], [*theirs, *summary.arms])
        try:
            summary.comparisons = _compare(source, matchups) if matchups else []
            summary.notes += add_preferences(source, matchups, figures)
            summary.notes += doubts_from_labels(source, matchups, summary.comparisons)
            summary.ranking = rank(source, sides, summary.arms, _compare)
            if unsure := [row.arm for row in summary.ranking if row.lost_could_overturn]:
                summary.notes.append(f"Failures could change the rank of {', '.join(unsure)}.")
        except DataError as error:
            summary.notes.append(str(error))
        _conclude(summary, criteria, figures, sides, matchups)
        if lost and criteria.fail_on_regression:
            summary.gates = [gate for gate in summary.gates if gate.name != REGRESSION]
            summary.gates.append(Gate(REGRESSION, False, lost, decided=False))
        return summary, shapes

    return await read_figures(database, read)


async def standing_matchups(database: Database, run: Run) -> tuple[list[Matchup], str | None]:
    """The run's own, or else those among its arms, with the reason."""
    try:
        return await own_matchups(database, run), None
    except StoreError:
        lost = f"The baseline {run.terms.baseline} is no longer in this database."
        return match_up(own_sides(run), own_sides(run)), lost


async def matchups_named(database: Database, first: str, second: str | None) -> list[Matchup]:
    """What one or two references to runs mean to compare."""
    sides = await find_sides(database, first)
    run = sides[0].run
    if second is not None:
        matchups = match_up(sides, await find_sides(database, second))
    elif reference := run.terms.baseline:
        matchups = match_up(await find_sides(database, reference), sides)
    else:
        matchups = match_up(sides, sides)
    if not matchups:
        raise ConfigError(
            f"Run {run.id} has nothing to be compared with. Name two different runs, "
            "as in `synth-ai compare BASELINE RUN`."
        )
    return matchups


def sides_of(matchups: Sequence[Matchup]) -> list[Side]:
    """The baselines and then the arms, as the summary of a comparison lists them."""
    baselines = {each.baseline.reference: each.baseline for each in matchups}
    return [*baselines.values(), *(each.arm for each in matchups)]


async def summarise_arm(database: Database, side: Side, given: Mapping[str, Any]) -> Summary:
    """One arm of several by itself. Only the gates that are `given` apply."""
    criteria = Criteria.of(side.run, {"fail_on_regression": False, **given})

    def read(keeper: Keeper) -> Summary:
        source = Source(keeper, criteria)
        summary, _ = _describe(source, [side])
        if problem := _unknown_score(summary.arms, criteria.score):
            raise UnknownScore(problem)
        summary.notes += _arm_notes(source, [side], summary.arms)
        _conclude(summary, criteria, _by_reference([side], summary.arms), [side], [])
        return summary

    return await read_figures(database, read)


async def summarise_comparison(
    database: Database,
    matchups: Sequence[Matchup],
    given: Mapping[str, Any],
    *,
    gates_baseline: bool = False,
) -> Summary:
    """Only the gates that are `given` apply. Raises if the sides cannot be compared."""
    unset = {"fail_under": None, "fail_on_regression": False}
    sides, own = sides_of(matchups), slice(-len(matchups), None)
    criteria = Criteria.of(sides[-1].run, {**unset, **given})

    def read(keeper: Keeper) -> Summary:
        source = Source(keeper, criteria, compares=True)
        comparisons = _compare(source, matchups)
        summary, _ = _describe(source, sides[own])
        other = _describe_baselines(source, sides[: own.start])
        _forget_own_contests(sides[: own.start], other.arms, matchups)
        for each in [summary] if criteria.score in sides[-1].run.rivals else [other, summary]:
            if problem := _unknown_score(each.arms, criteria.score):
                raise UnknownScore(f"Run {each.run_id}: {problem}")
        summary.arms, summary.comparisons = other.arms + summary.arms, comparisons
        labels = labels_of(sides)
        for arm, side in zip(summary.arms, sides, strict=True):
            arm.label = labels[side.reference]
            arm.name = name_of(side, across_runs=other.run_id != summary.run_id)
        summary.notes += [note for note in other.notes if note not in summary.notes]
        summary.notes += _arm_notes(source, sides, summary.arms)
        summary.notes += _matchup_notes(matchups, criteria)
        gated = sides if gates_baseline else sides[own]
        figures = _by_reference(sides, summary.arms)
        summary.notes += add_preferences(source, matchups, figures)
        summary.notes += doubts_from_labels(source, matchups, comparisons)
        _conclude(summary, criteria, figures, gated, matchups)
        return summary

    return await read_figures(database, read)


def iso_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


def _describe_baselines(source: Source, sides: Sequence[Side]) -> Summary:
    """Pairs are grouped by the later run's tasks, so a baseline's need not have the key."""
    try:
        return _describe(source, sides)[0]
    except ConfigError:
        ungrouped = replace(source.criteria, group_by=None, cluster_by=None)
        return _describe(Source(source.keeper, ungrouped), sides)[0]


def _describe(source: Source, sides: Sequence[Side]) -> tuple[Summary, Shapes]:
    criteria, run = source.criteria, sides[0].run
    arms = [arm_figures(source, side) for side in sides]
    for side, arm in zip(sides, arms, strict=True):
        add_labels(source, side, arm.summary)
    summary = Summary(
        run_id=run.id,
        name=run.name,
        kind=run.kind,
        app_id=run.app_id,
        status=run.status,
        stop_reason=run.stop_reason,
        created_at=iso_time(run.created_at),
        elapsed_s=run.elapsed_s,
        split=run.app_info.split,
        score=criteria.score,
        group_by=criteria.group_by,
        cluster_by=criteria.cluster_by,
        arms=[arm.summary for arm in arms],
        comparisons=[],
        gates=[],
        notes=run_notes(run),
        corrected=criteria.corrected,
    )
    if criteria.group_by and not summary.arms[0].groups:
        summary.notes.append(
            f"`{criteria.group_by}` has over {MAX_GROUPS:,} values, too many to show as groups."
        )
    return summary, {arm.summary.name: arm.shapes for arm in arms}


def _compare(source: Source, matchups: Sequence[Matchup]) -> list[Comparison]:
    plain = compare(source, matchups)
    return corrected(source, matchups, plain) if source.criteria.corrected else plain


def _forget_own_contests(
    baselines: Sequence[Side], arms: Sequence[ArmSummary], matchups: Sequence[Matchup]
) -> None:
    """How an earlier run fared against its own baseline is no part of a contest with it."""
    for side, figures in zip(baselines, arms, strict=True):
        run = matchups[0].arm.run
        for name, rivals in run.rivals.items() if side.run.id != run.id else ():
            if side.reference in rivals.values():
                figures.judges.pop(name, None)


def _unknown_score(arms: Sequence[ArmSummary], score: str) -> str | None:
    known = {OFFICIAL: None} | {name: None for arm in arms for name in arm.judges | arm.metrics}
    return None if score in known else no_such_score(score, list(known))


def _unlike_judges(baseline: Run, run: Run, score: str) -> list[str]:
    one, other = baseline.judges.get(score), run.judges.get(score)
    if one == other or score in run.rivals:
        return []
    from synth_ai.judges.versions import are_alike  # Slow to import.

    if are_alike(one, other):
        return []
    return [
        f"Judge `{score}` had other code, options or another model in run {baseline.id} than in "
        f"run {run.id}, so the difference may be its own. Rescore both with one judge."
    ]


def _matchup_notes(matchups: Sequence[Matchup], criteria: Criteria) -> list[str]:
    notes = [each.note for each in matchups if each.note]
    for baseline, arm, _ in matchups[:1]:
        notes += _unlike_judges(baseline.run, arm.run, criteria.score)
        if criteria.score not in arm.run.judges:
            notes += unlike_graders(baseline.run, arm.run)
        notes += unlike_sandboxes(baseline.run, arm.run)
        notes += unlike_loads(baseline.run, arm.run)
    return notes


def _arm_notes(source: Source, sides: Sequence[Side], arms: Sequence[ArmSummary]) -> list[str]:
    return [
        f"{arm.label}: {note}" if len(arms) > 1 else note
        for side, arm in zip(sides, arms, strict=True)
        for note in (
            *arm_notes(side.run, arm, source.criteria.score),
            *label_notes(source, side, arm),
            *why_lower_bounds(source, side),
            *idle_roles(side.run, arm, source.calls(side)),
            *doubts_of_grader(source.connection, side, arm),
        )
    ]


def _by_reference(sides: Sequence[Side], arms: Sequence[ArmSummary]) -> dict[str, ArmSummary]:
    return {side.reference: arm for side, arm in zip(sides, arms, strict=True)}


def _conclude(
    summary: Summary,
    criteria: Criteria,
    figures: Mapping[str, ArmSummary],
    gated: Sequence[Side],
    matchups: Sequence[Matchup],
) -> None:
    """Add the gates, and what the verdicts rest on. `figures` has every side, by its reference."""
    run = gated[-1].run
    # A pairwise judge's baseline has one half by definition.
    gated = [side for side in gated if side.arm in side.run.rivals.get(criteria.score, [side.arm])]

    def gap(side: Side) -> str | None:
        if side.run.id == run.id:
            return gap_in(figures[side.reference], criteria, run.status)
        return gap_in_baseline(figures[side.reference], criteria, side.run)

    for result, matchup in zip(summary.comparisons, matchups, strict=False):
        for side in matchup[:2]:
            judge = figures[side.reference].estimate_of(criteria.score)
            has_errors = isinstance(judge, JudgeSummary) and judge.errors > 0
            summary.lacks_score |= (has_errors or criteria.corrected) and gap(side) is not None
        judges = (figures[side.reference].judges.get(criteria.score) for side in matchup[:2])
        abstained = [judge.abstained if judge else 0 for judge in judges]
        if any(abstained) and not criteria.corrected and criteria.score not in run.rivals:
            result.sentence += (
                " The judge abstained on {1:,} of its replies and {0:,} of the baseline's, and "
                "leaving those out may hide a difference."
            ).format(*abstained)
        if again := sum(figures[side.reference].scored_after_error for side in matchup[:2]):
            result.sentence += f" It counts {count(again, 'rollout')} that had a second chance."
    arms, gaps = [figures[side.reference] for side in gated], list(map(gap, gated))
    summary.gates += threshold_gates(arms, gaps, criteria, named=len(summary.arms) > 1)
    gaps = [gap(arm) or gap(baseline) for baseline, arm, _ in matchups]
    summary.gates += regression_gates(summary.comparisons, gaps, criteria)
    for gate in summary.gates if run.status == "running" else ():
        if gate.decided:
            gate.passed, gate.decided, gate.message = False, False, "The run has not ended."
