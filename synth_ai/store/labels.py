"""The labels that people gave to a run's replies, and the draws that chose which to read."""

import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from synth_ai.store import tables
from synth_ai.store.bulk import insert_rows

_labels, _draws, _slots = tables.labels.c, tables.draws.c, tables.slots.c


class Label(NamedTuple):
    position: int
    number: int  # From 1, among those of its rollout.
    value: float
    given_by: str
    given_at: float


class Given(NamedTuple):
    value: float
    by: str


class Saved(NamedTuple):
    new: int
    changed: int
    same: int


def label_history(connection: Connection, run_id: str) -> list[Label]:
    query = select(*(_labels[name] for name in Label._fields)).where(_labels.run_id == run_id)
    rows = connection.execute(query.order_by(_labels.position, _labels.number))
    return list(map(Label._make, rows))


def current_labels(connection: Connection, run_id: str) -> dict[int, Label]:
    """By position."""
    return {label.position: label for label in label_history(connection, run_id)}


def add_labels(connection: Connection, run_id: str, values: Mapping[int, Given]) -> Saved:
    """`values` are by position. One that says what its rollout's label says is left out."""
    current, now = current_labels(connection, run_id), time.time()
    rows = [
        (run_id, position, before.number + 1 if before else 1, value, by, now)
        for position, (value, by) in values.items()
        if (before := current.get(position)) is None or before.value != value
    ]
    insert_rows(connection, tables.labels, ("run_id", *Label._fields), rows)
    new = len(values.keys() - current.keys())
    return Saved(new, len(rows) - new, len(values) - len(rows))


def draws_of(connection: Connection, run_id: str) -> dict[int, int]:
    """The number of the draw that took each position."""
    query = select(_draws.position, _draws.draw).where(_draws.run_id == run_id)
    return {row.position: row.draw for row in connection.execute(query)}


def add_draw(connection: Connection, run_id: str, positions: Sequence[int]) -> None:
    last = connection.scalar(select(func.max(_draws.draw)).where(_draws.run_id == run_id)) or 0
    rows = [(run_id, position, last + 1) for position in positions]
    insert_rows(connection, tables.draws, ("run_id", "position", "draw"), rows)


def scored_positions(connection: Connection, run_id: str, arm: str) -> Sequence[int]:
    query = select(_slots.position).filter_by(run_id=run_id, arm=arm, status="scored")
    return connection.scalars(query).all()


def repeats_of(
    connection: Connection, run_id: str, arm: str, seed: int
) -> dict[int, tuple[int, str]]:
    """The position and the status of each."""
    query = select(_slots.repeat, _slots.position, _slots.status)
    rows = connection.execute(query.filter_by(run_id=run_id, arm=arm, seed=seed))
    return {repeat: (position, status) for repeat, position, status in rows}
