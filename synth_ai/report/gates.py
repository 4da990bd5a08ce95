"""The gates that a CI job is judged by."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from synth_ai.defaults import FINISHED, OFFICIAL
from synth_ai.errors import StoreError
from synth_ai.report.criteria import Criteria
from synth_ai.report.model import ArmSummary, Comparison, Corrected, Gate, JudgeSummary
from synth_ai.store.database import Database
from synth_ai.store.record import EndGates, Run
from synth_ai.store.runs import save_end_gates

REGRESSION = "fail_on_regression"


def stored_gates(run: Run) -> list[Gate] | None:
    """None unless the run's last sitting ended with all of them decided."""
    if run.end_gates is None or run.end_gates.sitting != run.sittings:
        return None
    return [Gate(**gate) for gate in run.end_gates.gates]


async def store_gates(database: Database, run: Run, gates: Sequence[Gate]) -> None:
    """So that what later becomes of its baseline does not change what the run was told.

    Gates that go by labels stay open, since those come when the run has ended.
    """
    if gates and all(gate.decided for gate in gates) and not run.terms.corrected:
        ended = EndGates(run.sittings, list(map(vars, gates)))
        with suppress(StoreError):  # The result is still to be shown if the disk has filled up.
            await database.write(save_end_gates, run.id, ended)


def gap_in(arm: ArmSummary, criteria: Criteria, status: str) -> str | None:
    """Why too little of the score is there to gate on. `status` is that of the arm's run."""
    errors, unjudged = _missing_scores(arm, criteria)
    # A run that stops when decided leaves rollouts out on purpose.
    pending = 0 if status in FINISHED else arm.pending
    failed = arm.failed
    out_of = arm.scored + failed if status == "decided" else arm.planned
    if pending or unjudged:
        return f"{pending + unjudged:,} of {out_of:,} rollouts are still to be run or judged"
    if errors + failed > 0 and (errors + failed) / out_of > criteria.max_error_rate:
        return (
            f"{errors + failed:,} of {out_of:,} rollouts have no {criteria.score} score, and "
            f"--max-error-rate is {criteria.max_error_rate:g}"
        )
    found = arm.official if criteria.score == OFFICIAL else arm.judges.get(criteria.score)
    if arm.scored and found and not found.rollouts:
        return f"no reply has a {criteria.score} score"
    return _lack_of_labels(arm, criteria)


def gap_in_baseline(arm: ArmSummary, criteria: Criteria, run: Run) -> str | None:
    """An earlier run may have had failures, but it and its judge must have done their work."""
    allowed = max(criteria.max_error_rate, run.terms.max_error_rate)
    if not run.is_finished and arm.pending / arm.planned > allowed:
        return (
            f"{arm.pending:,} of the baseline's {arm.planned:,} rollouts are still to be run, "
            f"which `synth-ai resume {run.id}` does"
        )
    missing = sum(_missing_scores(arm, criteria))
    if missing and missing / arm.scored > allowed:
        return (
            f"{missing:,} of the baseline's {arm.scored:,} replies have no {criteria.score} "
            "score, which `synth-ai rescore` can give them"
        )
    return _lack_of_labels(arm, criteria)


def threshold_gates(
    arms: Sequence[ArmSummary], gaps: Sequence[str | None], criteria: Criteria, *, named: bool
) -> Iterator[Gate]:
    if criteria.fail_under is None:
        return
    for arm, gap in zip(arms, gaps, strict=True):
        what = f"The {'corrected ' * criteria.corrected}{criteria.score} mean"
        what += f" of {arm.label}" if named else ""
        estimate = arm.figure_of(criteria.score, criteria.corrected)
        mean = estimate.mean if estimate else None
        if gap:
            so_far = "" if mean is None else f" is {mean:.6g} so far, but"
            yield Gate("fail_under", False, f"{what}{so_far or ' is unknown:'} {gap}.", False)
        elif mean is None:
            yield Gate("fail_under", False, f"{what} is unknown.")
        else:
            # The allowance keeps 0.7 from failing against a sum that came to 0.6999999999999999.
            passed = mean >= criteria.fail_under - 1e-12
            relation = "is at least" if passed else "is under"
            yield Gate(
                "fail_under", passed, f"{what}, {mean:.6g}, {relation} {criteria.fail_under:g}."
            )


def regression_gates(
    comparisons: Sequence[Comparison], gaps: Sequence[str | None], criteria: Criteria
) -> Iterator[Gate]:
    """One fails only on the verdict `worse`, with the whole interval beyond any margin."""
    if not criteria.fail_on_regression:
        return
    if not comparisons:
        yield Gate(REGRESSION, False, "No comparison could be made.")
    for result, gap in zip(comparisons, gaps, strict=False):
        arm, baseline, margin = result.arm_label, result.baseline_label, criteria.margin
        best_case = max(criteria.sense * end for end in result.ci) if result.ci else 0
        passed, message = False, f"{arm} is worse than {baseline}"
        if gap:
            message = f"{arm} cannot be held against {baseline}: {gap}"
        elif not result.pairs:
            message = f"{arm} and {baseline} have no pair to be compared on"
        elif result.verdict != "worse":
            passed, message = True, f"{arm} is not shown to be worse than {baseline}"
        elif margin and best_case >= -margin:
            passed, message = True, f"{message}, but not shown to be by more than {margin:g}"
        elif margin:
            message += f" by more than {margin:g}"
        on = f"On {result.score}, " * (result.score != OFFICIAL)
        yield Gate(REGRESSION, passed, f"{on}{message}.", decided=not gap)


def _lack_of_labels(arm: ArmSummary, criteria: Criteria) -> str | None:
    if not criteria.corrected or isinstance(arm.figure_of(criteria.score, True), Corrected):
        return None
    return f"{arm.label} has too few labels drawn at random, which `synth-ai labels sample` draws"


def _missing_scores(arm: ArmSummary, criteria: Criteria) -> tuple[int, int]:
    """The errors, and the replies still to be judged. An app may leave a metric out."""
    if (score := criteria.score) == OFFICIAL:
        return arm.scored - arm.official.rollouts if arm.official.rollouts else 0, 0
    judge = arm.estimate_of(score)
    if not isinstance(judge, JudgeSummary):
        return 0, 0
    return judge.errors, judge.unjudged if score in arm.judges else 0
