"""What a pairwise judge says of each arm: its win rate, and how far to trust the judge."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from synth_ai.defaults import EVEN
from synth_ai.engine.matchups import Matchup
from synth_ai.report.comparison import compare
from synth_ai.report.model import ArmSummary, Comparison, Preference
from synth_ai.report.source import Source
from synth_ai.store.figures import detail_counts

_MOST_ORDER_CHANGES = 1 / 3


def add_preferences(
    source: Source, matchups: Sequence[Matchup], figures: Mapping[str, ArmSummary]
) -> Iterator[str]:
    """Gives the warnings. `figures` has every side, by its reference."""
    run = matchups[0].arm.run if matchups else None
    for name, rivals in run.rivals.items() if run else ():
        held = [each for each in matchups if rivals.get(each.arm.arm) == each.baseline.reference]
        # By the test that `--score` would choose, so that the two never disagree.
        criteria = replace(
            source.criteria, score=name, lower_is_better=False, group_by=None, corrected=False
        )
        results = compare(Source(source.keeper, criteria), held) if held else []
        for (_, side, _), result in zip(held, results, strict=True):
            if not result.pairs:
                continue
            details = detail_counts(source.connection, side.run.id, name, side.arm)
            found = figures[side.reference].judges[name].preference = _preference(result, details)
            if found.order_changed > _MOST_ORDER_CHANGES:
                yield (
                    f"Warning: `{name}` changed its answer with the order of the replies in "
                    f"{found.order_changed:.0%} of the pairs of {result.arm_label}. That pulls "
                    "the win rate toward one half, and says little of the replies. Try a stronger "
                    "model, or a clearer prompt."
                )


def _preference(result: Comparison, details: Sequence[tuple[dict[str, Any], int]]) -> Preference:
    wins = ties = losses = changed = unequal = longer_won = 0
    for each, times in details:
        first, second = each["orders"]
        lead = (first + second) / 2 - EVEN
        wins += times * (lead > 0)
        ties += times * (lead == 0)
        losses += times * (lead < 0)
        changed += times * (first != second)
        unequal += times * (lead * each["longer"] != 0)
        longer_won += times * (lead * each["longer"] > 0)
    return Preference(
        baseline=result.baseline_label,
        win_rate=EVEN + (result.delta or 0),
        ci=result.ci and (max(EVEN + result.ci[0], 0), min(EVEN + result.ci[1], 1)),
        p_value=result.p_value,
        verdict=result.verdict,
        wins=wins,
        ties=ties,
        losses=losses,
        order_changed=changed / (wins + ties + losses),
        longer_won=longer_won / unequal if unequal else None,
    )
