"""Three or more arms in order, and which of them can be told from the best."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from synth_ai.engine.matchups import Matchup, Side
from synth_ai.report.comparison import could_be_overturned, verdict_of
from synth_ai.report.model import ArmSummary, Comparison, Ranked
from synth_ai.report.source import Source
from synth_ai.stats.paired import against_the_best

LEAST_ARMS = 3
_SAME_COST = 1 - 1e-9  # Sums in another order differ by rounding.

Compare = Callable[[Source, Sequence[Matchup]], list[Comparison]]


def rank(
    source: Source, sides: Sequence[Side], arms: Sequence[ArmSummary], compare: Compare
) -> list[Ranked]:
    """Nothing for a race, whose arms stop at different seeds."""
    criteria, run = source.criteria, sides[0].run
    if len(sides) < LEAST_ARMS or run.terms.stop_when_decided or run.kind != "eval":
        return []
    rows = [unranked(arm, criteria.score, criteria.corrected) for arm in arms]
    means = {row.arm: row.mean * criteria.sense for row in rows if row.mean is not None}
    if not means:
        return []
    best, *others = (Side(run, name) for name in sorted(means, key=lambda name: -means[name]))
    if criteria.group_by:
        source = Source(source.keeper, replace(criteria, group_by=None))
    results = compare(source, [Matchup(best, side) for side in others]) if others else []
    tests = {result.arm: result for result in results}
    correct = partial(against_the_best, arms=len(means))
    costs = {
        row.arm: row.cost_usd
        for row, arm in zip(rows, arms, strict=True)
        # Means over different seeds say nothing of each other.
        if row.arm in means and row.cost_usd is not None and _is_whole(arm, criteria.score)
    }
    for row in (row for row in rows if row.arm in means):
        row.rank = 1 + sum(mean > means[row.arm] for mean in means.values())
        row.standing = "best" if row.rank == 1 else "level"
        if test := tests.get(row.arm):
            row.delta, row.p_value = test.delta, correct(test.p_value_raw)
            if (verdict := verdict_of(row.delta, row.p_value, criteria)) == "worse":
                row.standing = "worse"
            row.lost_pairs = test.lost_pairs
            row.lost_could_overturn = test.lost_could_overturn or could_be_overturned(
                test, verdict, correct, criteria
            )
        if row.arm in costs:
            as_good = (name for name in costs if means[name] >= means[row.arm])
            cheapest = min(as_good, key=costs.__getitem__)
            row.beaten_by = cheapest if costs[cheapest] < costs[row.arm] * _SAME_COST else None
    return sorted(rows, key=lambda row: row.rank or len(rows) + 1)


def _is_whole(arm: ArmSummary, score: str) -> bool:
    found = arm.estimate_of(score)
    return found is not None and found.rollouts == arm.planned


def unranked(arm: ArmSummary, score: str, is_corrected: bool) -> Ranked:
    found = arm.figure_of(score, is_corrected)
    cost = arm.usage.cost_usd
    return Ranked(
        arm=arm.name,
        mean=found.mean if found else None,
        ci=found.ci if found else None,
        # For each rollout, since a run that was cut short may have done more of one arm.
        cost_usd=cost / arm.scored if cost is not None and arm.scored else None,
    )
