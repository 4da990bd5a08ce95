"""What an arm and its judges spent: from their calls, and from what came without any."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from synth_ai.engine.earlier_runs import sees_every_call
from synth_ai.engine.matchups import Side
from synth_ai.inference.calls import EMBEDDINGS, ERRANDS, POLICY, WARM_UP, role_of_errand
from synth_ai.report.model import ArmUsage, CallCounts, Cost, Totals
from synth_ai.report.plain import count
from synth_ai.report.source import Source
from synth_ai.store.calls import FAILED, MADE, REPLAYED, STATED, CallTotal
from synth_ai.store.figures import ScoreCounts, Spent
from synth_ai.store.lookups import ScoreName


class ArmCosts(NamedTuple):
    usage: ArmUsage
    reported: Totals
    calls: CallCounts
    cost: Cost


def arm_costs(source: Source, side: Side) -> ArmCosts:
    counts, every = source.counts(side), source.calls(side)
    own = [total for total in every if total.judge is None]
    reported = _paid(own, source.spent_without_calls(side))
    # Where its other rollouts reported their calls, one that reported none made none.
    idle = 0 if counts.is_silent else counts.maybe_no_calls
    whole = _if_known(reported, own, counts.without_tokens > idle, counts.without_cost > idle)
    roles = {
        role: _if_known(_paid(parts), parts)
        for role in dict.fromkeys(total.role for total in own if total.role != POLICY)
        for parts in [[total for total in own if total.role == role]]
    }
    made, replayed, failed = (
        sum(total.calls for total in every if total.status == status)
        for status in (MADE, REPLAYED, FAILED)
    )
    saved = [total._replace(status=MADE) for total in every if total.status == REPLAYED]
    has_calls = any(total.status != STATED for total in every)
    is_unseen = not has_calls and bool(counts.scored) and whole.input_tokens != 0
    calls = CallCounts(
        None if is_unseen else made,
        replayed,
        failed,
        _if_known(_paid(saved, Spent(0, 0, 0.0)), saved),
        sum(total.calls for total in every if total.status == MADE and total.judge),
    )
    is_estimate = any(total.list_priced for total in every)
    usage = ArmUsage(**vars(whole), roles=roles, cost_is_estimate=is_estimate)
    return ArmCosts(usage, reported, calls, _with_judges(source, side, usage, reported))


def _with_judges(source: Source, side: Side, usage: ArmUsage, reported: Totals) -> Cost:
    calls = [total for total in source.calls(side) if total.judge is not None]
    stated = [source.score_counts(side, ScoreName(name)) for name in side.run.judges]
    judges = _sum_of_known([_paid(calls).cost_usd, *(each.spent.cost_usd for each in stated)])
    lacks_cost = any(each.without_cost for each in stated) or any(
        total.without_cost for total in calls if total.status not in (FAILED, REPLAYED)
    )
    is_whole = usage.cost_usd is not None and not (lacks_cost or why_lower_bounds(source, side))
    known = _sum_of_known([reported.cost_usd, judges])
    return Cost(known, judges, is_whole, usage.cost_is_estimate)


def why_lower_bounds(source: Source, side: Side) -> list[str]:
    """Notes on calls that may have been billed, and whose tokens we never learnt."""
    totals, causes = source.calls(side), []
    if calls := sum(total.uncounted for total in totals):
        causes.append(f"{count(calls, 'call')} ended before the server had counted the tokens")
    if side.run.was_killed and any(total.status != REPLAYED for total in totals):
        causes.append("A kill or a crash may have lost calls that were in flight")
    if attempts := _unreported(source, side):
        causes.append(f"{count(attempts, 'attempt')} reported no usage")
    if _is_model_unseen(source, side):
        causes.append(
            "No call to the model under test was seen, and the app may have its own client"
        )
    budget = " The budget counts no more than those." * side.run.terms.limits_spending
    return [f"{cause}, so the totals are lower bounds.{budget}" for cause in causes]


def _unreported(source: Source, side: Side) -> int:
    """How many failed attempts took with them what only the app could have told."""
    run, counts = side.run, source.counts(side)
    if counts.attempts == counts.scored:
        return 0
    statuses = {total.status for total in source.calls(side) if total.judge is None}
    has_own_client = STATED in statuses or bool(source.spent_without_calls(side).input_tokens)
    if has_own_client or (statuses and run.kind == "eval" and not sees_every_call(run)):
        return source.unreported(side, has_own_client)
    return 0


def _is_model_unseen(source: Source, side: Side) -> bool:
    """An agent may take its embeddings or a role through the gateway, and chat by its own way."""
    model, counts = side.run.models[side.arm], source.counts(side)
    roles = {total.role for total in source.calls(side) if total.judge is None} - {WARM_UP}
    if not (model and roles and counts.scored) or POLICY in roles:
        return False
    return model not in source.models_of(side, role_of_errand(POLICY, ERRANDS[EMBEDDINGS]))


def judge_costs(source: Source, side: Side, counts: ScoreCounts) -> Totals:
    is_judge = not counts.score.is_metric
    own = [total for total in source.calls(side) if is_judge and total.judge == counts.score.name]
    return _if_known(_paid(own, counts.spent), own, lacks_cost=bool(counts.without_cost))


def _paid(totals: Sequence[CallTotal], others: Spent | None = None) -> Totals:
    """The sums of whatever is known. A replayed call costs nothing."""
    parts = [
        Spent(0, 0, 0.0) if total.status == REPLAYED else Spent(*total[5:8]) for total in totals
    ]
    return Totals(*map(_sum_of_known, zip(others or Spent(), *parts, strict=True)))


def _if_known(
    sums: Totals, totals: Sequence[CallTotal], lacks_tokens: bool = False, lacks_cost: bool = False
) -> Totals:
    """A call that failed with no usage is taken to have been free."""
    paid = [total for total in totals if total.status not in (FAILED, REPLAYED)]
    lacks_tokens = lacks_tokens or any(total.without_tokens for total in paid)
    lacks_cost = lacks_cost or any(total.without_cost for total in paid)
    tokens = (None, None) if lacks_tokens else (sums.input_tokens, sums.output_tokens)
    return Totals(*tokens, None if lacks_cost else sums.cost_usd)


def _sum_of_known(values: Iterable[Any]) -> Any:
    known = [value for value in values if value is not None]
    return sum(known) if known else None
