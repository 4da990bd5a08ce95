"""Adding steps, events and messages to sessions, for an eval and for an app's own tracer alike."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import Connection

from synth_ai.store.bulk import insert_numbered
from synth_ai.store.traces import rows, tables
from synth_ai.store.traces.rows import Row


class NewItems(NamedTuple):
    """What one session gains. An event or a message comes with the name of its step."""

    session_id: str
    steps: Mapping[str, Row]
    events: Sequence[tuple[str | None, Row]]
    messages: Sequence[tuple[str | None, Row]]
    stored_steps: Mapping[str | None, int]


class NewIds(NamedTuple):
    """In the order of the items, over all sessions."""

    steps: Sequence[int]
    events: Sequence[int]
    messages: Sequence[int]


def insert_items(connection: Connection, sessions: Sequence[NewItems]) -> NewIds:
    steps = [(each.session_id, *values) for each in sessions for values in each.steps.values()]
    step_ids = insert_numbered(connection, tables.session_timesteps, rows.STEP_COLUMNS, steps)
    unclaimed = iter(step_ids)
    events: list[Row] = []
    messages: list[Row] = []
    for each in sessions:
        name = each.session_id
        ids: dict[str | None, int] = {step: next(unclaimed) for step in each.steps}
        ids.update(each.stored_steps)
        events += [(name, ids.get(step), *values) for step, values in each.events]
        messages += [(name, ids.get(step), *values) for step, values in each.messages]
    return NewIds(
        step_ids,
        insert_numbered(connection, tables.events, rows.EVENT_COLUMNS, events),
        insert_numbered(connection, tables.messages, rows.MESSAGE_COLUMNS, messages),
    )
