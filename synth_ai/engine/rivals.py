"""The baseline's reply that a pairwise judge holds a reply against."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection

from synth_ai.defaults import EVEN
from synth_ai.engine.matchups import Matchup, match_seeds
from synth_ai.judges.runner import Case, Judgement
from synth_ai.store.record import Run
from synth_ai.store.slots import positions_of_seed, slots_at


class Rival(NamedTuple):
    found: Case | Judgement  # The judgement, where there is nothing to ask.
    awaited: int | None = None  # Its position, if this very run is still to roll it out.


class Rivals:
    def __init__(self, connection: Connection, run: Run, matchups: Sequence[Matchup]) -> None:
        self._baselines = {each.arm.arm: each.baseline for each in matchups}
        earlier = matchups[0].baseline.run
        self._seeds = None if earlier.id == run.id else match_seeds(connection, earlier, run)

    def of(self, connection: Connection, arm: str, seed: int, repeat: int) -> Rival:
        """That of the same repeat. A baseline with fewer has its own used in turn."""
        if (side := self._baselines.get(arm)) is None:
            return Rival(Judgement(EVEN, "This is the baseline's own reply."))
        theirs = seed if self._seeds is None else self._seeds.get(seed)
        if theirs is None:
            return Rival(Judgement(None, "The baseline does not have this task."))
        positions = positions_of_seed(connection, side.run.id, side.arm, theirs)
        (slot,) = slots_at(connection, side.run.id, [positions[repeat % len(positions)]])
        if slot.status == "pending":
            awaited = slot.position if self._seeds is None else None
            return Rival(Judgement(None, "The baseline has not rolled this seed out."), awaited)
        if slot.status == "failed" or slot.reply is None:
            return Rival(Judgement(None, error="the baseline's rollout of this seed failed"))
        return Rival(Case(slot.seed, slot.reply, slot.task))
