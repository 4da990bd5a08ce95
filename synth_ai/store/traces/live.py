"""The SQL of an app's own tracer, which writes a trace piece by piece."""

from collections import ChainMap
from collections.abc import MutableMapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, RowMapping, Table, insert, select, update

from synth_ai.jsontext import finite
from synth_ai.store.backends.postgres_locks import wait_for_turn
from synth_ai.store.traces import rows, tables

_sessions, _steps = tables.session_traces, tables.session_timesteps

# Items as JSON, by their position in the trace.
Items = dict[int, dict[str, Any]]


@dataclass(slots=True)
class LiveSession:
    """What has been written of one session."""

    session_id: str
    created_at: str
    exists: bool = False
    metadata: str | None = None  # As this tracer last wrote it.
    step_ids: MutableMapping[str | None, int] = field(default_factory=dict)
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
    wait_for_turn(connection, tables.SESSIONS_LOCK)
    new_step_ids: dict[str | None, int] = {}
    step_ids = ChainMap(new_step_ids, session.step_ids)
    session = replace(session, step_ids=step_ids, event_ids={}, message_ids={})
    _write_session(connection, session, rows.json_text(metadata))
    new_steps = sum(_write_step(connection, session, *numbered) for numbered in steps.items())
    for position, event in events.items():
        session.event_ids[position] = _write_event(connection, session, event)
    for position, message in messages.items():
        values = (*_owners(session, message), *rows.message_values(message))
        row = dict(zip(rows.MESSAGE_COLUMNS, values, strict=True))
        session.message_ids[position] = _insert(connection, tables.messages, row)
    if new_steps or events or messages:
        new_events = sum(session.event_ids[position] is not None for position in events)
        connection.execute(
            update(_sessions)
            .where(_sessions.c.session_id == session.session_id)
            .values(
                num_timesteps=_sessions.c.num_timesteps + new_steps,
                num_events=_sessions.c.num_events + new_events,
                num_messages=_sessions.c.num_messages + len(messages),
            )
        )
    return replace(session, step_ids=new_step_ids)


def add_outcome_reward(
    connection: Connection, session: LiveSession, reward: dict[str, Any]
) -> int | None:
    total = finite(reward["total_reward"])
    if total is None:
        return None
    row = {
        "session_id": session.session_id,
        "total_reward": total,
        "achievements_count": rows.integer(reward["achievements_count"]) or 0,
        "total_steps": rows.integer(reward["total_steps"]) or 0,
        "created_at": rows.now(),
        "reward_metadata": rows.json_text(reward["reward_metadata"]),
    }
    return _insert(connection, tables.outcome_rewards, row)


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
    return _insert(connection, tables.event_rewards, row)


def read_session(connection: Connection, session_id: str) -> dict[str, Any] | None:
    head = select(*_sessions.c[rows.SESSION_COLUMNS]).where(_sessions.c.session_id == session_id)
    found = connection.execute(head).mappings().first()
    if found is None:
        return None
    steps = connection.execute(
        select(*_steps.c[rows.STEP_COLUMNS[2:7]], _steps.c.step_metadata.label("metadata"))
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
            connection.execute(
                insert(_sessions), dict(zip(rows.SESSION_COLUMNS, values, strict=True))
            )
    elif metadata != session.metadata:
        # An eval may have laid its scores over the metadata since, and those must stay.
        untouched = _sessions.c.metadata == session.metadata
        connection.execute(update(_sessions).where(this, untouched).values(metadata=metadata))
    session.exists, session.metadata = True, metadata


def _write_step(
    connection: Connection, session: LiveSession, position: int, step: dict[str, Any]
) -> bool:
    """Whether the step is new. Steps of one name share a row."""
    values = (session.session_id, *rows.step_values(step, position, rows.now()))
    row = dict(zip(rows.STEP_COLUMNS[1:], values, strict=True))
    name = row["step_id"]
    this = (_steps.c.session_id == session.session_id, _steps.c.step_id == name)
    known = session.step_ids.get(name) or connection.scalar(select(_steps.c.id).where(*this))
    if known:
        progress = {key: row[key] for key in rows.STEP_COLUMNS[6:]}
        connection.execute(update(_steps).where(*this).values(progress))
    session.step_ids[name] = known or _insert(connection, _steps, row)
    return not known


def _write_event(connection: Connection, session: LiveSession, event: dict[str, Any]) -> int | None:
    values = rows.event_values(event)
    if values is None:
        return None
    row = dict(zip(rows.EVENT_COLUMNS, (*_owners(session, event), *values), strict=True))
    event_id = _insert(connection, tables.events, row)
    if row["event_type"] == "environment":
        reward = {
            "event_id": event_id,
            "turn_number": event.get("turn_number"),
            "reward_value": row["reward"],
            "reward_type": "sparse",
            "source": "environment",
        }
        add_event_reward(connection, session, reward)
    return event_id


def _owners(session: LiveSession, item: dict[str, Any]) -> tuple[str, int | None]:
    return session.session_id, session.step_ids.get(rows.step_name(item.get("metadata")))


def _insert(connection: Connection, table: Table, row: dict[str, Any]) -> int:
    key = connection.execute(insert(table), row).inserted_primary_key
    assert key is not None
    return int(key[0])
