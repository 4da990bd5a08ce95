"""A suite's table and its gate, from its runs as they are now."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import zip_longest
from statistics import fmean
from typing import NamedTuple

from synth_ai.defaults import DEFAULT_ARM
from synth_ai.engine.commands import command_on
from synth_ai.engine.matchups import own_matchups, score_range
from synth_ai.errors import StoreError
from synth_ai.report.comparison import could_be_overturned, verdict_of
from synth_ai.report.criteria import Criteria
from synth_ai.report.gates import REGRESSION
from synth_ai.report.model import ArmSummary, Comparison, Gate, Summary
from synth_ai.report.plain import count, interval
from synth_ai.report.summary import iso_time, summarise
from synth_ai.report.verdicts import losses, p_clause
from synth_ai.stats.paired import holm, holm_among
from synth_ai.store.database import Database
from synth_ai.store.record import Run
from synth_ai.store.runs import find_run
from synth_ai.store.suites import Part, Suite
from synth_ai.suites.model import Average, Cell, Change, EvalRow, SuiteSummary


class Contest(NamedTuple):
    """A cell's comparison, as its run alone has it."""

    cell: Cell
    result: Comparison
    criteria: Criteria
    gate: Gate | None = None


async def runs_of(database: Database, suite: Suite) -> dict[str, Run]:
    """By the eval's name, of those that have one."""
    runs = {}
    for part in suite.parts:
        with contextlib.suppress(StoreError):
            runs[part.name] = await find_run(database, part.run_id)
    return runs


async def summarise_suite(
    database: Database, suite: Suite, *, is_ours: bool = False
) -> SuiteSummary:
    """`is_ours` says that whoever holds its lock has done."""
    runs, rows = await runs_of(database, suite), []
    contests: list[Contest] = []
    evals: list[str] = []  # Of each contest.
    notes: dict[str, list[str]] = {}  # Each with its evals.
    for part in suite.parts:
        if (run := runs.get(part.name)) is None:
            status = "not started" if suite.has_regressed is None else "deleted"
            rows.append(EvalRow(part.name, None, status, part.problem))
            continue
        is_gated = part.fail_on_regression and not run.lacks_baseline
        summary = await summarise(database, run, {REGRESSION: is_gated})
        rows.append(row := _row(part, run, summary))
        own, remarks = await _contests(database, run, summary, row, is_gated, part.is_rolling)
        contests += own
        evals += [part.name] * len(own)
        for note in (*summary.notes, *remarks):
            notes.setdefault(note, []).append(part.name)
    decide(contests)
    for name, contest in zip(evals, contests, strict=True):
        if _is_in_doubt(contest, contests):
            cost = f"`{contest.cell.column}` {losses(contest.result)}"
            notes.setdefault(f"Failures cost {cost}, which could hide a change.", []).append(name)
    columns = list(dict.fromkeys(cell.column for row in rows for cell in row.cells))
    costs = [cell.cost_usd for row in rows for cell in row.cells]
    status = "complete" if all(row.status == "complete" for row in rows) else "incomplete"
    if not is_ours and await database.is_held(suite.lock_name):
        status = "running"
    has_regressed = suite.has_regressed or any(
        gate.name == REGRESSION and gate.decided and not gate.passed
        for each in contests
        for gate in each.cell.gates
    )
    said = [
        note if len(names) == len(rows) else f"{', '.join(names)}: {note}"
        for note, names in notes.items()
    ]
    averages = {}
    if len({(row.score_range, row.lower_is_better) for row in rows if row.cells}) > 1:
        said.append("There is no average, as the evals' scores differ in range or direction.")
    elif len(rows) > 1:
        averages = {name: found for name in columns if (found := _average(rows, name))}
    if has_regressed and not suite.is_accepted and any(part.is_rolling for part in suite.parts):
        accept = command_on(database, "accept", suite.id)
        said.append(f"This suite becomes the baseline `last` only by `{accept}`.")
    return SuiteSummary(
        suite_id=suite.id,
        name=suite.name,
        status=status,
        created_at=iso_time(suite.created_at),
        baseline=suite.baseline,
        columns=columns,
        evals=rows,
        averages=averages,
        cost_usd=None if None in costs or not costs else sum(filter(None, costs)),
        least_cost_usd=sum(cell.least_cost_usd or 0 for row in rows for cell in row.cells) or None,
        has_regressed=has_regressed,
        is_accepted=suite.is_accepted,
        notes=said,
    )


def decide(contests: Sequence[Contest]) -> None:
    """Give each cell its change and its gate, with Holm's correction over them all."""
    p_values = holm([each.result.p_value_raw for each in contests])
    for (cell, result, criteria, gate), p_value in zip(contests, p_values, strict=True):
        verdict = verdict_of(result.delta, p_value, criteria)
        if result.delta is not None:
            cell.change = Change(result.delta, result.ci, p_value, verdict)
        if gate and gate.decided and result.delta is not None:
            passed = gate.passed or verdict != "worse"
            how = "not shown to be worse" if passed else "worse"
            by = f" by more than {criteria.margin:g}" * bool(criteria.margin)
            evidence = (
                f"{result.delta:+.3g} {interval(result.ci)}, {p_clause(p_value)} over all cells"
            )
            than = "its baseline" if result.arm != cell.arm else result.baseline_label
            gate = Gate(gate.name, passed, f"{cell.column} is {how} than {than}{by} ({evidence}).")
        cell.gates += [gate] if gate else []


def _is_in_doubt(contest: Contest, every: Sequence[Contest]) -> bool:
    """Whether failures could overturn its run's own verdict, or the suite's."""
    _, result, criteria, _ = contest
    correct = partial(
        holm_among, [each.result.p_value_raw for each in every if each is not contest]
    )
    verdict = verdict_of(result.delta, correct(result.p_value_raw), criteria)
    return result.lost_could_overturn or could_be_overturned(result, verdict, correct, criteria)


def cell_of(arm: ArmSummary, criteria: Criteria) -> Cell:
    estimate = arm.estimate_of(criteria.score)
    shown = arm.figure_of(criteria.score, criteria.corrected)
    return Cell(
        arm=arm.name,
        column=arm.model or arm.name if arm.name == DEFAULT_ARM else arm.name,
        mean=shown.mean if shown else None,
        ci=shown.ci if shown else None,
        planned=arm.planned,
        scored=estimate.rollouts if estimate else 0,
        failed=arm.failed,
        cost_usd=arm.cost.usd if arm.cost.is_whole else None,
        least_cost_usd=arm.cost.usd,
    )


def _row(part: Part, run: Run, summary: Summary) -> EvalRow:
    criteria = Criteria.of(run)
    cells = [cell_of(arm, criteria) for arm in summary.arms]
    # A pairwise judge's own baseline, the first arm, has none.
    thresholds = [gate for gate in summary.gates if gate.name != REGRESSION]
    for cell, gate in zip(reversed(cells), reversed(thresholds), strict=False):
        cell.gates.append(gate)
    return EvalRow(
        name=part.name,
        run_id=run.id,
        status=run.status,
        problem=None if run.status == "complete" else part.problem or run.stop_reason,
        score=summary.score,
        score_range=score_range(run, summary.score),
        lower_is_better=criteria.lower_is_better,
        baseline=run.terms.baseline,
        cells=cells,
    )


async def _contests(
    database: Database, run: Run, summary: Summary, row: EvalRow, is_gated: bool, is_rolling: bool
) -> tuple[list[Contest], list[str]]:
    """Against the baseline, or among the arms if that is what is gated. Also gives notes."""
    if not (run.terms.baseline or is_gated):
        return [], []
    try:
        matchups = await own_matchups(database, run)
    except StoreError:
        matchups = []
    if not matchups or len(matchups) != len(summary.comparisons):
        lost = Gate(REGRESSION, False, "No comparison could be made.", decided=False)
        row.cells[0].gates += [lost] * is_gated
        return [], []
    gates = [gate for gate in summary.gates if gate.name == REGRESSION]
    cells, contests, notes = {cell.arm: cell for cell in row.cells}, [], []
    for matchup, result, gate in zip_longest(matchups, summary.comparisons, gates):
        if matchup.note and is_rolling:
            summary.notes.remove(matchup.note)
            notes.append(f"`{matchup.arm.arm}` is new, and has nothing to be compared with yet.")
            continue
        contests.append(Contest(cell := cells[matchup.arm.arm], result, Criteria.of(run), gate))
        if (result.pairs + result.lost_pairs) * run.terms.repeats < cell.planned:
            paired = count(result.pairs, "seed")
            notes.append(f"`{cell.column}` shares only {paired} with its baseline.")
    return contests, notes


def _average(rows: Sequence[EvalRow], column: str) -> Average | None:
    """The evals are independent, so the distances to their limits add in squares."""
    cells = list(_cells_in_range(rows, column))
    if len(cells) < len(rows):
        return None
    mean, ci = fmean(mean for mean, _ in cells), None
    if len(known := [(mean, cell.ci) for mean, cell in cells if cell.ci]) == len(cells):
        below, above = (math.hypot(*(ends[at] - own for own, ends in known)) for at in (0, 1))
        ci = (mean - below / len(cells), mean + above / len(cells))
    return Average(mean, ci, any(cell.is_partial for _, cell in cells))


def _cells_in_range(rows: Sequence[EvalRow], column: str) -> Iterator[tuple[float, Cell]]:
    for row in rows:
        cell, bounds = row.cell(column), row.score_range
        if cell and bounds and cell.mean is not None and bounds[0] <= cell.mean <= bounds[1]:
            yield cell.mean, cell
