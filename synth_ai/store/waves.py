"""Reading a run whose slots went in waves, each timed by itself."""

from collections.abc import Iterator
from typing import NamedTuple

from sqlalchemy import Connection, select

from synth_ai.store import run_tables as tables
from synth_ai.store.lookups import of_last_attempt
from synth_ai.store.slots import REPLY_PAGE

_slots, _attempts = tables.slots.c, tables.attempts.c


class WaveSlot(NamedTuple):
    """A slot with its last attempt, if it has had one."""

    wave: int
    seed: int
    status: str
    sitting: int | None
    started_at: float | None
    latency_s: float | None
    reply: str | None


def wave_slots(connection: Connection, run_id: str, arm: str) -> Iterator[WaveSlot]:
    """In the order of the plan, a few replies in memory at a time."""
    last = (_attempts.sitting, _attempts.started_at, _attempts.latency_s, tables.replies.c.body)
    query = select(_slots.wave, _slots.seed, _slots.status, *map(of_last_attempt, last))
    query = query.where(_slots.run_id == run_id, _slots.arm == arm).order_by(_slots.position)
    with connection.execute(query, execution_options={"yield_per": REPLY_PAGE}) as result:
        for rows in result.partitions():
            yield from map(WaveSlot._make, rows)
