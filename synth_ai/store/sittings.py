"""What a run's latest sitting stored."""

from sqlalchemy import Connection, exists, select

from synth_ai.store import tables
from synth_ai.store.calls import MADE
from synth_ai.store.record import Run


def got_anywhere(connection: Connection, run: Run) -> bool:
    """Whether an attempt ended in it, or a new call was answered."""
    attempts, calls = tables.attempts.c, tables.calls.c
    ended = exists().where(attempts.run_id == run.id, attempts.sitting == run.sittings)
    called = exists().where(
        calls.run_id == run.id, calls.sitting == run.sittings, calls.status == MADE
    )
    return bool(connection.scalar(select(ended | called)))
