"""What a reader must know before trusting a run's figures, and what to type next."""

import math
from collections.abc import Iterator, Mapping, Sequence

from synth_ai.defaults import IMPORTED
from synth_ai.engine.commands import command_on
from synth_ai.engine.earlier_runs import sees_every_call
from synth_ai.inference.errors import NOT_REPLAYED
from synth_ai.report.model import ArmSummary, Summary
from synth_ai.report.plain import count, dollars, number, one_line
from synth_ai.store import remarks
from synth_ai.store.calls import CallTotal
from synth_ai.store.database import Database
from synth_ai.store.record import Run

_ENDINGS = {
    remarks.CUT: "cut short by a token limit, with the finish reason `length`",
    remarks.FILTERED: "blocked by the provider, by a refusal or the finish reason `content_filter`",
    remarks.UNFINISHED: "sent without a finish reason, and so perhaps incomplete",
}
_MOST_WARNINGS = 5


def run_notes(run: Run) -> list[str]:
    notes = [
        f"Run {run.id} went on after {' and '.join(change.changed)} had changed."
        for change in run.changes
    ]
    if run.is_synthetic:
        notes.append(f"Run {run.id} is declared synthetic, so its results are no evidence.")
    if run.status == "decided":
        notes.append(
            f"Run {run.id} stopped once it was decided. Only its own verdict, which is "
            "anytime-valid, allows for that; read the other figures as descriptive."
        )
    return notes


def arm_notes(run: Run, arm: ArmSummary, score: str) -> Iterator[str]:
    if arm.scored_after_error:
        first_try = arm.official.mean_first_try
        yield (
            f"{count(arm.scored_after_error, 'rollout')} scored only after an error of the app, "
            "which may have given the model another chance."
            + (first_try is not None)
            * f" With every such error as zero, the official mean is {number(first_try)}."
        )
    if (calls := arm.calls).replayed:
        tokens = (calls.saved.input_tokens or 0) + (calls.saved.output_tokens or 0)
        saved = [count(tokens, "token")] * bool(tokens)
        saved += [dollars(calls.saved.cost_usd)] * bool(calls.saved.cost_usd)
        which = f", which saved {' and '.join(saved)}" if saved else ""
        failed = f"{calls.failed:,} failed, " * bool(calls.failed)
        yield f"Calls: {calls.made:,} made, {failed}{calls.replayed:,} replayed{which}."
    if run.terms.replay and calls.replayed and 0 < calls.made_by_judges == calls.made:
        yield f"Only judges' calls were not replayed from run {run.terms.replay}."
    elif run.terms.replay and calls.made != 0 and arm.scored:
        some = "Some calls were not" if calls.replayed else "No call was"
        why = " With --replay-only, a rollout shows where its request differs."
        yield f"{some} replayed from run {run.terms.replay}.{why * sees_every_call(run)}"
    if arm.usage.cost_is_estimate:
        yield "The cost is an estimate, from the vendor's list prices. Give yours in [eval.prices]."
    yield from remark_notes({**vars(arm.replies), remarks.MASKED: arm.maskings})
    for text, rollouts in list(arm.warnings.items())[:_MOST_WARNINGS]:
        yield f"{one_line(text, 400)} ({count(rollouts, 'rollout')})"
    if 0 < arm.official.rollouts < arm.scored:
        yield (
            f"The app gave no score of its own to {arm.scored - arm.official.rollouts:,} of "
            f"{arm.scored:,} rollouts, and the official mean leaves those out."
        )
    found = arm.estimate_of(score)
    most = max(map(int, found.pass_at_k or ()), default=0) if found else 0
    if 0 < most < run.terms.repeats and not arm.pending:
        yield (
            f"pass@k stops at k = {most}, since a seed has a score in only {most} of its "
            f"{run.terms.repeats} repeats."
        )
    current = {name for name, version in run.judges.items() if version is not None}
    for name, judge in (*arm.judges.items(), *arm.metrics.items()):
        is_judge = judge is arm.judges.get(name)
        if judge.unjudged and is_judge and name in current:
            yield f"{judge.unjudged:,} of {arm.scored:,} replies are not judged by `{name}` yet."
        elif judge.unjudged and name == score:
            yield f"{judge.unjudged:,} of {arm.scored:,} rollouts have no `{name}`."
        if judge.abstained and name == score:
            yield f"`{name}` abstained on {judge.abstained:,} of {arm.scored:,} replies."
        if judge.errors and name == score:
            yield f"`{name}` failed on {judge.errors:,} of {arm.scored:,} replies."
    if run.terms.limits_spending and arm.scored and arm.usage_reported.input_tokens is None:
        yield "No tokens were reported, so the budget has counted none."


def idle_roles(run: Run, arm: ArmSummary, totals: Sequence[CallTotal]) -> Iterator[str]:
    """A misspelt role may leave its part to the model under test."""
    own = run.settings.get("arms", {}).get(arm.name, {})
    called = {total.role for total in totals if not total.judge}
    for role in run.settings.get("roles", {}) | own.get("roles", {}):
        if called and role not in called and arm.scored and not arm.pending:
            yield f"The role `{role}` was never called. Is that the name that the app uses?"


def remark_notes(said: Mapping[str, int]) -> Iterator[str]:
    """Of one rollout's remarks, or of their totals."""
    for name, how in _ENDINGS.items():
        if replies := said.get(name):
            yield f"{replies:,} {'reply' if replies == 1 else 'replies'} of the model: {how}."
    if maskings := said.get(remarks.MASKED):
        yield (
            f"A key, or part of one, was masked in {count(maskings, 'place')} of the stored "
            "replies. Judges see the mask."
        )
    for name in said:
        if name.startswith(remarks.WARNING):
            yield name.removeprefix(remarks.WARNING)


def command_to_go_on(database: Database, run: Run, summary: Summary) -> str | None:
    """None if the run has ended, or nothing more can be done for it."""
    arms = summary.arms
    has_work = run.retry_failed or run.judges or any(arm.pending for arm in arms)
    if summary.status not in ("incomplete", "interrupted") or not has_work or database.is_throwaway:
        return None
    if run.kind == IMPORTED:
        return None
    is_rolled_out = not any(arm.pending or arm.failed for arm in arms)
    has_errors = any(judge.errors for arm in arms for judge in arm.judges.values())
    if any(cause.kind == NOT_REPLAYED for arm in arms for cause in arm.failures):
        return command_on(database, "resume", run.id, "--set", "replay_only=false")
    if is_rolled_out and has_errors and run.settings.get("replay_only"):
        return command_on(database, "rescore", run.id, "--set", "replay_only=false")
    if raised := list(_raised_budgets(run, arms)):
        return command_on(database, "resume", run.id, *raised)
    # `resume` would refuse a judge that has been mended.
    return command_on(database, "rescore" if is_rolled_out and has_errors else "resume", run.id)


def _raised_budgets(run: Run, arms: Sequence[ArmSummary]) -> Iterator[str]:
    """The flag that stopped it, with twice as much, or what the rest takes at the rate so far."""
    terms, planned = run.terms, sum(arm.planned for arm in arms)
    usages = [
        u for arm in arms for u in (arm.usage_reported, *(j.usage for j in arm.judges.values()))
    ]
    tokens = sum((usage.input_tokens or 0) + (usage.output_tokens or 0) for usage in usages)
    done = planned - sum(arm.pending for arm in arms)
    for flag, budget, spent in (
        ("--budget-tokens", terms.budget_tokens, tokens),
        ("--budget-usd", terms.budget_usd, sum(arm.cost.usd or 0 for arm in arms)),
        ("--budget-seconds", terms.budget_seconds, run.elapsed_s),
    ):
        if budget and f"({flag})" in (run.stop_reason or ""):
            yield from budget_flag(flag, max(2 * budget, 1.2 * spent * planned / (done or planned)))


def budget_flag(flag: str, amount: float) -> tuple[str, str]:
    """With the amount in two figures."""
    decimals = 1 - math.floor(math.log10(amount))
    decimals = min(decimals, 0) if flag == "--budget-tokens" else decimals
    return flag, f"{round(amount, decimals):.{max(decimals, 0)}f}"
