"""The SQL of an app's own tracer, which writes a trace piece by piece."""

from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, RowMapping, select, update

from synth_ai.jsontext import finite
from synth_ai.store.backends.postgres_locks import SESSIONS_LOCK, wait_for_turn
from synth_ai.store.bulk import insert_numbered, insert_rows
from synth_ai.store.traces import rows, tables
from synth_ai.store.traces.items import NewItems, insert_items
from synth_ai.store.traces.rows import Row

_sessions, _steps = tables.session_traces, tables.session_timesteps

_PROGRESS = rows.STEP_COLUMNS[rows.STEP_COLUMNS.index("completed_at") :]
_REWARD = rows.EVENT_COLUMNS[2:].index("reward")

# Items as JSON, by their position in the trace.
Items = dict[int, dict[str, Any]]


@dataclass(slots=True)
class LiveSession:
    """What has been written of one session."""

    session_id: str
    created_at: str
    exists: bool = False
    metadata: str | None = None  # As this tracer last wrote it.
    step_ids: dict[str | None, int] = field(default_factory=dict)
    event_ids: dict[int, int | None] = field(default_factory=dict)
    message_ids: dict[int, int] = field(default_factory=dict)

    def absorb(self, added: "LiveSession") -> None:
        self.exists, self.metadata = added.exists, added.metadata
        self.step_ids.update(added.step_ids)
        self.event_ids.update(added.event_ids)
        self.message_ids.update(added.message_ids)


def append(
    connection: Connection,
    session: LiveSession,
    metadata: Any,
    steps: Items,
    events: Items,
    messages: Items,
) -> LiveSession:
    """Add items to the session, and bring its metadata and the given steps up to date.

    Gives what `session` is to absorb once that is committed.
    """
    wait_for_turn(connection, SESSIONS_LOCK)
    name = session.session_id
    added = replace(session, step_ids={}, event_ids=dict.fromkeys(events), message_ids={})
    _write_session(connection, added, rows.json_text(metadata))
    new_steps = _update_steps(connection, session, added, steps)
    known = {place: row for place, event in events.items() if (row := rows.event_values(event))}
    new_events = [(_step_of(events[place]), row) for place, row in known.items()]
    said = [(_step_of(message), rows.message_values(message)) for message in messages.values()]
    owners = {
        step: found
        for step, _ in (*new_events, *said)
        if (found := added.step_ids.get(step) or session.step_ids.get(step))
    }
    ids = insert_items(connection, [NewItems(name, new_steps, new_events, said, owners)])
    added.step_ids.update(zip(new_steps, ids.steps, strict=True))
    added.event_ids.update(zip(known, ids.events, strict=True))
    added.message_ids.update(zip(messages, ids.messages, strict=True))
    for place, row in known.items():
        if row[0] == "environment":
            reward = {
                "event_id": added.event_ids[place],
                "turn_number": events[place].get("turn_number"),
                "reward_value": row[_REWARD],
                "reward_type": "sparse",
                "source": "environment",
            }
            add_event_reward(connection, session, reward)
    if new_steps or known or messages:
        connection.execute(
            update(_sessions)
            .where(_sessions.c.session_id == name)
            .values(
                num_timesteps=_sessions.c.num_timesteps + len(new_steps),
                num_events=_sessions.c.num_events + len(known),
                num_messages=_sessions.c.num_messages + len(messages),
            )
        )
    return added


def add_outcome_reward(
    connection: Connection, session: LiveSession, reward: dict[str, Any]
) -> int | None:
    total = finite(reward["total_reward"])
    if total is None:
        return None
    counts = (rows.integer(reward[key]) or 0 for key in ("achievements_count", "total_steps"))
    metadata = rows.json_text(reward["reward_metadata"])
    row = (session.session_id, total, *counts, rows.now(), metadata)
    return insert_numbered(connection, tables.outcome_rewards, rows.OUTCOME_COLUMNS, [row])[0]


def add_event_reward(
    connection: Connection, session: LiveSession, reward: dict[str, Any]
) -> int | None:
    row = {
        "session_id": session.session_id,
        "reward_value": finite(reward["reward_value"]),
        "annotation": rows.json_text(reward.get("annotation")),
        "created_at": rows.now(),
        **{key: rows.integer(reward.get(key)) for key in ("event_id", "message_id", "turn_number")},
        **{key: rows.label(reward.get(key)) for key in ("reward_type", "key", "source")},
    }
    if row["event_id"] is None or row["reward_value"] is None:
        return None
    return insert_numbered(connection, tables.event_rewards, list(row), [tuple(row.values())])[0]


def read_session(connection: Connection, session_id: str) -> dict[str, Any] | None:
    head = select(*_sessions.c[rows.SESSION_COLUMNS]).where(_sessions.c.session_id == session_id)
    found = connection.execute(head).mappings().first()
    if found is None:
        return None
    steps = connection.execute(
        select(*_steps.c[rows.STEP_COLUMNS[1:6]], _steps.c.step_metadata.label("metadata"))
        .where(_steps.c.session_id == session_id)
        .order_by(_steps.c.step_index)
    ).mappings()
    return {**_decoded(found), "timesteps": [_decoded(step) for step in steps]}


def _decoded(row: RowMapping) -> dict[str, Any]:
    dates = {
        key: datetime.fromisoformat(text)
        for key in ("created_at", "started_at", "completed_at")
        if (text := rows.timestamp(row.get(key)))
    }
    return {**row, **dates, "metadata": rows.json_object(row["metadata"])}


def _write_session(connection: Connection, session: LiveSession, metadata: str | None) -> None:
    this = _sessions.c.session_id == session.session_id
    if not session.exists:
        if connection.scalar(select(_sessions.c.session_id).where(this)) is None:
            values = (session.session_id, session.created_at, 0, 0, 0, metadata)
            insert_rows(connection, _sessions, rows.SESSION_COLUMNS, [values])
    elif metadata != session.metadata:
        # An eval may have laid its scores over the metadata since, and those must stay.
        untouched = _sessions.c.metadata == session.metadata
        connection.execute(update(_sessions).where(this, untouched).values(metadata=metadata))
    session.exists, session.metadata = True, metadata


def _update_steps(
    connection: Connection, session: LiveSession, added: LiveSession, steps: Items
) -> dict[str, Row]:
    """Bring the stored steps up to date, and give the others. Steps of one name share a row."""
    new: dict[str, Row] = {}
    for position, step in steps.items():
        values = rows.step_values(step, position, rows.now())
        name, progress = values[0], values[-len(_PROGRESS) :]
        this = (_steps.c.session_id == session.session_id, _steps.c.step_id == name)
        if known := session.step_ids.get(name) or connection.scalar(
            select(_steps.c.id).where(*this)
        ):
            changes = dict(zip(_PROGRESS, progress, strict=True))
            connection.execute(update(_steps).where(*this).values(changes))
            added.step_ids[name] = known
        else:
            new[name] = (*new.get(name, values)[: -len(_PROGRESS)], *progress)
    return new


def _step_of(item: dict[str, Any]) -> str | None:
    return rows.step_name(item.get("metadata"))
