"""The seeds on which a run did worst."""

from typing import NamedTuple

from sqlalchemy import Connection

from synth_ai.engine.matchups import score_named
from synth_ai.report.criteria import Criteria
from synth_ai.report.rollouts import last_answer, reply_of
from synth_ai.store.figures import seeds_by_mean
from synth_ai.store.record import Run
from synth_ai.store.search import repeats_of
from synth_ai.store.slots import slots_at


class WorstSeed(NamedTuple):
    arm: str
    seed: int
    mean: float
    answer: str  # Of its worst repeat.


def worst_seeds(
    connection: Connection, run: Run, criteria: Criteria, arms: list[str], most: int
) -> list[WorstSeed]:
    """None of them is as good as the best."""
    score, is_falling = score_named(run, criteria.score), criteria.lower_is_better
    best = seeds_by_mean(connection, run.id, arms, score, not is_falling, 1)
    found = []
    for arm, seed, mean in seeds_by_mean(connection, run.id, arms, score, is_falling, most):
        if mean != best[0].mean:
            repeats = repeats_of(connection, run.id, arm, [seed], score)[seed]
            _, position = min((criteria.sense * v, at) for at, v in repeats if v is not None)
            [slot] = slots_at(connection, run.id, [position])
            found.append(WorstSeed(arm, seed, mean, last_answer(reply_of(slot))))
    return found
