"""Which seeds of two runs stand for the same task, and what a comparison is made on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import Connection

from synth_ai.defaults import DEFAULT_ARM, OFFICIAL
from synth_ai.errors import DataError, StoreError
from synth_ai.store import figures
from synth_ai.store.database import Database
from synth_ai.store.lookups import ScoreName
from synth_ai.store.record import Run
from synth_ai.store.runs import find_run
from synth_ai.tomlfiles import nearest

DEFAULT_SCORE_RANGE = (0.0, 1.0)


class Incomparable(DataError):
    """Two runs are not of the same tasks."""


@dataclass(frozen=True)
class Side:
    """One arm of one run."""

    run: Run
    arm: str

    @property
    def reference(self) -> str:
        return f"{self.run.id}:{self.arm}"


class Matchup(NamedTuple):
    baseline: Side
    arm: Side
    note: str | None = None  # Why this baseline, where that is not plain.


def own_sides(run: Run) -> list[Side]:
    return [Side(run, arm.name) for arm in run.arms]


def match_up(baselines: Sequence[Side], arms: Sequence[Side]) -> list[Matchup]:
    """Across runs an arm meets its namesake, or else the first. Within one, all meet the first."""
    first, by_name = baselines[0], {side.arm: side for side in baselines}
    by_identity = {_identity(side): side for side in baselines}
    matchups = []
    for arm in arms:
        namesake = by_name.get(arm.arm) or by_identity.get(_identity(arm))
        if arm.run.id == first.run.id:
            matchups += [Matchup(first, arm)] * (arm != first)
        elif namesake or (len(baselines) == 1 and (len(first.run.arms) > 1 or len(arms) == 1)):
            matchups.append(Matchup(namesake or first, arm))
        else:
            note = (
                f"Run {first.run.id} has no arm `{arm.arm}`, so that is compared with its first, "
                f"`{first.arm}`. RUN:ARM names another."
            )
            matchups.append(Matchup(first, arm, note))
    return matchups


def _identity(side: Side) -> tuple[str, str | None]:
    """An arm's name holds its model, as in `terse/large`, only where the run has several."""
    model = side.run.models[side.arm]
    return "" if side.arm in (model, DEFAULT_ARM) else side.arm.removesuffix(f"/{model}"), model


async def own_matchups(database: Database, run: Run) -> list[Matchup]:
    """With the run's `baseline`, or else among its arms."""
    reference, sides = run.terms.baseline, own_sides(run)
    try:
        return match_up(await find_sides(database, reference) if reference else sides, sides)
    except StoreError:
        raise StoreError(
            f"Run {run.id} needs its baseline {reference}, which is no longer in {database.name}. "
            f"`synth-ai rescore {run.id} --baseline RUN` gives it another."
        ) from None


async def find_sides(database: Database, reference: str) -> list[Side]:
    """Every arm of `RUN`, or the one that `RUN:ARM` names."""
    try:
        run, arm = await find_run(database, reference), None
    except StoreError:
        if ":" not in reference:
            raise
        reference, _, arm = reference.partition(":")
        run = await find_run(database, reference)
    names = list(run.models)
    if arm is not None and arm not in names:
        raise StoreError(f"Run {run.id} has no arm `{arm}`. It has: {', '.join(names)}.")
    return [Side(run, name) for name in names if arm in (None, name)]


def score_named(run: Run, name: str) -> ScoreName:
    return ScoreName(name, is_metric=name != OFFICIAL and name not in run.judges)


def no_such_score(score: str, known: list[str]) -> str:
    return f"There is no score `{score}`.{nearest(score, known)} There are: {', '.join(known)}."


def score_range(run: Run, score: str) -> tuple[float, float]:
    """The settings' range is that of the score compared on, and else the app's or judge's own."""
    stated = run.terms.score_range if score == run.terms.score else None
    if not stated and score == OFFICIAL:
        stated = run.app_info.score_range
    for judge in run.settings.get("judges", ()) if not stated else ():
        if (judge["name"], judge.get("builtin")) == (score, "llm"):
            stated = judge["options"].get("scale")
    return (stated[0], stated[1]) if stated else DEFAULT_SCORE_RANGE


def match_seeds(connection: Connection, baseline: Run, run: Run) -> dict[int, int]:
    """For each seed of `run`, in rising order, the baseline's seed for the same task."""
    refusal = f"Runs {baseline.id} and {run.id} cannot be compared"
    # Hashes of whole tasks prove them equal. Lacking those, everything around them must be.
    is_exact = baseline.app_info.hashes_tasks and run.app_info.hashes_tasks
    if not is_exact:
        for what, one, other in (
            ("apps", baseline.app_id, run.app_id),
            ("splits", baseline.app_info.split, run.app_info.split),
        ):
            if one != other and None not in (one, other):
                raise Incomparable(f"{refusal}: they are of different {what}, {one} and {other}.")
        if baseline.app_info.data != run.app_info.data:
            raise Incomparable(f"{refusal}: the app described a different task set in each.")
    theirs = {
        seed if key is None else key: (seed, digest)
        for seed, key, digest in figures.task_identities(connection, baseline.id)
    }
    matches, different = {}, []
    for seed, key, digest in figures.task_identities(connection, run.id):
        their_seed, their_digest = theirs.get(seed if key is None else key, (None, None))
        if their_seed is not None:
            matches[seed] = their_seed
            if digest != their_digest and None not in (digest, their_digest):
                different.append(f"seed {seed}" if key is None else f"`{key}`")
    if different:
        raise Incomparable(f"{refusal}: {different[0]} is a different task in each.")
    if not matches:
        raise Incomparable(f"{refusal}: they have no task in common.")
    return matches


def check_task_ids(
    connection: Connection, baseline: Side, arm: Side, matches: Mapping[int, int]
) -> None:
    """Where an app does not hash its tasks, the ids in its replies are a last check."""
    ids = dict(map(tuple, figures.task_ids(connection, baseline.run.id, baseline.arm)))
    different = [
        f"seed {seed} is `{theirs}` in one and `{own}` in the other"
        for seed, own in figures.task_ids(connection, arm.run.id, arm.arm)
        if (theirs := ids.get(matches.get(seed), own)) != own
    ]
    if different:
        raise Incomparable(
            f"Runs {baseline.run.id} and {arm.run.id} cannot be compared: {different[0]}."
        )
