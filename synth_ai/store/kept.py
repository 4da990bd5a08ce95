"""Figures that were worked out from a run and kept beside it. All can be worked out again."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, delete, func, select

from synth_ai.store import tables
from synth_ai.store.bulk import insert_rows

_kept = tables.kept_figures.c


class Kept(NamedTuple):
    stamp: str  # A hash of all that the figures depend on.
    body: str


def slot_count(connection: Connection, run_id: str) -> int:
    """Without counting them."""
    slots = tables.slots.c
    return (
        connection.scalar(select(func.max(slots.position) + 1).where(slots.run_id == run_id)) or 0
    )


def kept_body(connection: Connection, run_id: str, stamp: str) -> str | None:
    query = select(_kept.body).where(_kept.run_id == run_id, _kept.stamp == stamp)
    body: str | None = connection.scalar(query)
    return body


def keep(connection: Connection, run_id: str, figures: Sequence[Kept]) -> None:
    """Unless the run has been deleted meanwhile."""
    if slot_count(connection, run_id):
        stamps = _kept.stamp.in_([each.stamp for each in figures])
        connection.execute(delete(tables.kept_figures).where(_kept.run_id == run_id, stamps))
        rows = [(run_id, *each) for each in figures]
        insert_rows(connection, tables.kept_figures, ("run_id", *Kept._fields), rows)
