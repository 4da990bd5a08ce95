"""Filling the trace tables from the replies of a run."""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, bindparam, delete, exists, select, update

from synth_ai import jsontext
from synth_ai.jsontext import finite, mapping, sequence
from synth_ai.store.backends.postgres_locks import SESSIONS_LOCK, wait_for_turn
from synth_ai.store.bulk import chunks, insert_rows
from synth_ai.store.traces import rows, tables
from synth_ai.store.traces.items import NewItems, insert_items
from synth_ai.store.traces.rows import Row

# Every session that an eval wrote has this key in its metadata, also under 0.2.17.
_EVAL_MARK = "eval_seed"
# A compact trace has counts in place of its items, under either name.
_COUNT_KEYS = (
    ("num_timesteps",),
    ("num_events", "events_count"),
    ("num_messages", "messages_count"),
)

_sessions = tables.session_traces


@dataclass(slots=True)
class DerivedTrace:
    trace: Any  # The reply's `trace`, in any shape.
    fallback_id: str  # Unique. Used when the trace has no id, or one that an eval has taken.
    metadata: dict[str, Any]  # Laid over the trace's own.
    messages: list[dict[str, Any]]  # In OpenAI's form. Used when the trace has no messages.
    score: float | None
    steps: int


@dataclass(slots=True)
class _Stored:
    metadata: dict[str, Any]
    counts: Sequence[int]
    has_outcome: bool


class _Session:
    """One trace, read into rows that lack only their ids."""

    def __init__(self, derived: DerivedTrace, now: str) -> None:
        outer = mapping(derived.trace)
        trace = mapping(outer.get("session_trace")) or outer
        own_metadata = mapping(trace.get("metadata"))
        own_id: Any = trace.get("session_id") or own_metadata.get("session_id")
        self.id: str = own_id if _is_usable_id(own_id) else derived.fallback_id
        self.created_at = rows.timestamp(trace.get("created_at")) or now
        self.metadata = {**own_metadata, **derived.metadata}
        self.metadata.setdefault(_EVAL_MARK, None)
        self._eval_metadata = derived.metadata

        steps = _objects(trace.get("session_time_steps"))
        self.steps: dict[str, Row] = {}
        for position, step in enumerate(steps):
            values = rows.step_values(step, position, now)
            self.steps.setdefault(values[0], values)

        self.events = [
            (rows.step_name(event.get("metadata")), known)
            for event in _history(trace, "event_history", steps, "events")
            if (known := rows.event_values(event))
        ]
        said = _history(trace, "markov_blanket_message_history", steps, "markov_blanket_messages")
        self.messages = [
            (rows.step_name(message.get("metadata")), rows.message_values(message))
            for message in said or rows.chat_messages(derived.messages)
        ]
        lengths = (len(self.steps), len(self.events), len(said))
        self.counts = [
            length or next((n for key in keys if (n := rows.integer(trace.get(key)))), 0)
            for length, keys in zip(lengths, _COUNT_KEYS, strict=True)
        ]

    def metadata_text(self, beneath: dict[str, Any]) -> str | None:
        return rows.json_text({**beneath, **self.metadata}) or rows.json_text(
            {_EVAL_MARK: None, **self._eval_metadata}
        )


def write_traces(connection: Connection, traces: Sequence[DerivedTrace]) -> list[str]:
    """Store the traces, however malformed, and give the session id of each."""
    now = rows.now()
    sessions = [_Session(derived, now) for derived in traces]
    wait_for_turn(connection, SESSIONS_LOCK)
    candidates = {session.id for session in sessions} | {derived.fallback_id for derived in traces}
    stored = _find_stored(connection, list(candidates))
    taken = {name for name, found in stored.items() if _EVAL_MARK in found.metadata}

    fresh, outcomes = [], []
    for session, derived in zip(sessions, traces, strict=True):
        if session.id in taken:
            session.id = derived.fallback_id
        if session.id in taken:
            session.id = str(uuid.uuid4())
        taken.add(session.id)
        found = stored.get(session.id)
        if found is None:
            fresh.append(session)
        score = finite(derived.score)
        if score is not None and not (found and found.has_outcome):
            steps = rows.integer(derived.steps) or 0
            outcomes.append((session.id, score, 0, steps, now, '{"source":"eval"}'))

    _insert_sessions(connection, fresh)
    _overlay_sessions(connection, [(s, stored[s.id]) for s in sessions if s.id in stored])
    insert_rows(connection, tables.outcome_rewards, rows.OUTCOME_COLUMNS, outcomes)
    return [session.id for session in sessions]


def set_judge_scores(connection: Connection, scores: Mapping[str, dict[str, float | None]]) -> None:
    """Replace `judge_scores` in the metadata of each session."""
    if not scores:
        return
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql(
            "UPDATE session_traces SET metadata = json_set(metadata, '$.judge_scores', "
            "json(judged.value)) FROM json_each(?) AS judged "
            "WHERE session_id = judged.key AND json_valid(metadata)",
            (jsontext.dumps(dict(scores)),),
        )
        return
    # PostgreSQL's own JSON functions refuse text that holds NUL or a lone surrogate.
    changes = [
        {
            "target": name,
            "metadata": jsontext.dumps(found.metadata | {"judge_scores": scores[name]}),
        }
        for name, found in _find_stored(connection, list(scores)).items()
    ]
    _update_sessions(connection, changes)


def delete_sessions(connection: Connection, session_ids: Sequence[str]) -> None:
    for batch in chunks(session_ids):
        for table in (
            tables.event_rewards,
            tables.outcome_rewards,
            tables.events,
            tables.messages,
            tables.session_timesteps,
            _sessions,
        ):
            connection.execute(delete(table).where(table.c.session_id.in_(batch)))


_LOOKUP = select(
    *_sessions.c["session_id", "metadata", "num_timesteps", "num_events", "num_messages"],
    exists().where(tables.outcome_rewards.c.session_id == _sessions.c.session_id),
).where(_sessions.c.session_id.in_(bindparam("ids", expanding=True)))


def _find_stored(connection: Connection, session_ids: Sequence[str]) -> dict[str, _Stored]:
    return {
        name: _Stored(rows.json_object(metadata), counts, has_outcome)
        for batch in chunks(session_ids)
        for name, metadata, *counts, has_outcome in connection.execute(_LOOKUP, {"ids": batch})
    }


def _insert_sessions(connection: Connection, sessions: list[_Session]) -> None:
    heads: list[Row] = []
    for session in sessions:
        counts = (*session.counts[:2], len(session.messages) or session.counts[2])
        heads.append((session.id, session.created_at, *counts, session.metadata_text({})))
    insert_rows(connection, _sessions, rows.SESSION_COLUMNS, heads)
    insert_items(connection, [NewItems(s.id, s.steps, s.events, s.messages, {}) for s in sessions])


def _overlay_sessions(connection: Connection, pairs: list[tuple[_Session, _Stored]]) -> None:
    """The app's own tracer has stored these sessions' items already."""
    changes = [
        {
            "target": session.id,
            "metadata": session.metadata_text(found.metadata),
            **{
                keys[0]: stated or stored
                for keys, stated, stored in zip(
                    _COUNT_KEYS, session.counts, found.counts, strict=True
                )
            },
        }
        for session, found in pairs
    ]
    _update_sessions(connection, changes)


def _update_sessions(connection: Connection, changes: list[dict[str, Any]]) -> None:
    if changes:
        by_id = update(_sessions).where(_sessions.c.session_id == bindparam("target"))
        connection.execute(by_id, changes)


def _is_usable_id(value: Any) -> bool:
    return isinstance(value, str) and 0 < len(value) <= rows.MAX_ID_LENGTH and value.isprintable()


def _objects(value: Any) -> list[dict[str, Any]]:
    return [item for item in sequence(value) if isinstance(item, dict)]


def _history(
    trace: dict[str, Any], key: str, steps: list[dict[str, Any]], key_in_step: str
) -> list[dict[str, Any]]:
    """The trace's history, or the items of its steps where that is empty."""
    return _objects(trace.get(key)) or [
        {**item, "metadata": {"step_id": step.get("step_id"), **mapping(item.get("metadata"))}}
        for step in steps
        for item in _objects(step.get(key_in_step))
    ]
