"""Finding rollouts: filtered, sorted and cut into pages."""

import operator
from collections.abc import Callable, Collection, Container
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Connection,
    Double,
    Select,
    and_,
    func,
    literal,
    select,
    true,
)

from synth_ai.defaults import OFFICIAL
from synth_ai.store import tables
from synth_ai.store.figures import pages, plain_rows
from synth_ai.store.lookups import ScoreName, has_error, value_of
from synth_ai.store.tables import Int64

_slots, _scores = tables.slots.c, tables.scores.c
_tasks = tables.tasks.c

MEASURES: dict[str, ColumnElement[Any]] = {
    OFFICIAL: _slots.score,
    "seed": _slots.seed,
    "repeat": _slots.repeat,
    "attempts": _slots.attempts,
    "latency": _slots.latency_s,
    "tokens": _slots.input_tokens + _slots.output_tokens,
    "cost": _slots.cost_usd,
}
OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "<=": operator.le,
    ">=": operator.ge,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
    "=": operator.eq,
}

Measure = str | ScoreName  # A key of MEASURES, or a judge's or a metric's score.


class Condition(NamedTuple):
    measure: Measure
    operator: str
    value: float


@dataclass(frozen=True)
class Selection:
    arm: str | None = None
    status: str | None = None
    cause: str | None = None
    erring_judge: str | None = None
    conditions: tuple[Condition, ...] = ()
    seeds: Container[int] | None = None
    positions: Container[int] | None = None
    sort: Measure = "seed"
    descending: bool = False
    every_arm: tuple[str, ...] = ()  # If they are named, an index has the seeds of each in order.

    def has(self, position: int, seed: int) -> bool:
        """Whether a rollout is among the `seeds` and the `positions`."""
        is_of_seed = self.seeds is None or seed in self.seeds
        return is_of_seed and (self.positions is None or position in self.positions)


class Found(NamedTuple):
    total: int
    positions: list[int]


class Place(NamedTuple):
    """Of a rollout in a list, with the positions of its neighbours."""

    number: int  # From 1.
    total: int
    before: int | None
    after: int | None


class Repeat(NamedTuple):
    position: int
    value: float | None


def find_rollouts(
    connection: Connection, run_id: str, selection: Selection, offset: int, limit: int
) -> Found:
    """Rollouts that lack the measure come last, whichever way it is sorted."""
    tests = _tests(selection)
    query = _ordered(run_id, selection).where(*tests)
    if selection.seeds is None and selection.positions is None:
        counted = select(func.count()).where(_slots.run_id == run_id, *tests)
        total = connection.scalar(counted) or 0
        return Found(total, list(connection.scalars(query.offset(offset).limit(limit))))
    positions = [
        place for place, seed in plain_rows(connection, query) if selection.has(place, seed)
    ]
    return Found(len(positions), positions[offset : offset + limit])


def place_of(connection: Connection, run_id: str, selection: Selection, position: int) -> Place:
    """In the list as it is now. A rollout that has left it stands where it would be sorted."""
    is_listed = and_(true(), *_tests(selection)) | (_slots.position == position)
    rows = plain_rows(connection, _ordered(run_id, selection).where(is_listed))
    listed = [place for place, seed in rows if place == position or selection.has(place, seed)]
    at = listed.index(position)
    return Place(at + 1, len(listed), *[None, *listed, None][at : at + 3 : 2])


def _ordered(run_id: str, selection: Selection) -> Select[Any]:
    key = _column(selection.sort)
    query = select(_slots.position, _slots.seed).where(_slots.run_id == run_id)
    order = key.desc() if selection.descending else key.asc()
    if selection.sort == "seed":
        if selection.every_arm and selection.arm is None:
            query = query.where(_slots.arm.in_(selection.every_arm))
        # The plan rotates the arms from seed to seed, which would make a list hard to read.
        return query.order_by(order, _slots.repeat, _slots.arm)
    return query.order_by(order.nulls_last(), _slots.position)


def repeats_of(
    connection: Connection, run_id: str, arm: str, seeds: Collection[int], score: ScoreName
) -> dict[int, list[Repeat]]:
    """Each seed's slots, in the order of their repeats."""
    query = select(_slots.seed, _slots.position, _column(measure_of(score))).where(
        _slots.run_id == run_id, _slots.arm == arm, _slots.seed.in_(seeds)
    )
    found: dict[int, list[Repeat]] = {seed: [] for seed in seeds}
    for seed, position, value in connection.execute(query.order_by(_slots.seed, _slots.repeat)):
        found[seed].append(Repeat(position, value))
    return found


def measure_of(score: ScoreName) -> Measure:
    return OFFICIAL if score == ScoreName() else score


def metric_names(connection: Connection, run_id: str, limit: int) -> list[str]:
    """It skips from name to name in the index, where DISTINCT would read every score."""
    first = select(func.min(_scores.name).label("name")).where(_scores.run_id == run_id)
    names = first.cte(recursive=True)
    following = first.where(_scores.name > names.c.name).scalar_subquery()
    names = names.union_all(select(following).where(names.c.name.is_not(None)))
    metric = select(_scores.position).filter_by(run_id=run_id, name=names.c.name, is_metric=True)
    query = select(names.c.name).where(metric.limit(1).scalar_subquery().is_not(None))
    return list(connection.scalars(query.order_by(names.c.name).limit(limit)))


def metadata_keys(connection: Connection, run_id: str, limit: int) -> list[str]:
    """In the order in which the run's tasks first have them."""
    query = select(_tasks.metadata).where(_tasks.run_id == run_id).order_by(_tasks.seed)
    keys: dict[str, None] = {}
    for page in pages(connection, query):
        if len(keys) < limit:
            keys |= {key: None for (metadata,) in page for key in metadata or ()}
    return list(keys)[:limit]


def _tests(selection: Selection) -> list[ColumnElement[bool]]:
    equal = (
        (_slots.arm, selection.arm),
        (_slots.status, selection.status),
        (_slots.error_kind, selection.cause),
    )
    tests = [column == value for column, value in equal if value is not None]
    for measure, sign, value in selection.conditions:
        number = literal(value, Int64 if isinstance(value, int) else Double())
        tests.append(OPERATORS[sign](_column(measure), number))
    if selection.erring_judge is not None:
        tests.append(has_error(ScoreName(selection.erring_judge)))
    return tests


def _column(measure: Measure) -> ColumnElement[Any]:
    return MEASURES[measure] if isinstance(measure, str) else value_of(measure)
