"""Reading the trace tables, whoever filled them, one page of sessions at a time."""

from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection, inspect, select

from synth_ai.jsontext import finite
from synth_ai.store.images import whole
from synth_ai.store.traces.rows import json_object
from synth_ai.store.traces.tables import messages, outcome_rewards, session_traces

_PAGE = 100


@dataclass(slots=True)
class StoredSession:
    session_id: str
    created_at: Any
    metadata: dict[str, Any]
    # The first outcome reward, else the score that an eval left in the metadata.
    score: float | None
    achievements_count: int | None = None
    messages: list[tuple[str, str]] = field(default_factory=list)  # Type and content.


def has_sessions(connection: Connection) -> bool:
    return inspect(connection).has_table(session_traces.name) and bool(
        connection.execute(select(session_traces.c.session_id).limit(1)).first()
    )


def read_sessions(
    connection: Connection, wanted: Callable[[StoredSession], bool]
) -> Generator[StoredSession, None, None]:
    """The wanted sessions, oldest first. `wanted` sees each before its messages are read."""
    query = select(*session_traces.c["session_id", "created_at", "metadata"]).order_by(
        session_traces.c.created_at, session_traces.c.session_id
    )
    with connection.execute(query.execution_options(yield_per=_PAGE)) as result:
        for page in result.partitions():
            sessions = {row.session_id: _session(connection, *row) for row in page}
            _add_outcomes(connection, sessions)
            sessions = {name: session for name, session in sessions.items() if wanted(session)}
            _add_messages(connection, sessions)
            yield from sessions.values()


def _session(
    connection: Connection, session_id: str, created_at: Any, metadata_text: str | None
) -> StoredSession:
    metadata = json_object(whole(connection, metadata_text))
    return StoredSession(session_id, created_at, metadata, finite(metadata.get("official_score")))


def _add_outcomes(connection: Connection, sessions: dict[str, StoredSession]) -> None:
    latest_first = (
        select(*outcome_rewards.c["session_id", "total_reward", "achievements_count"])
        .where(outcome_rewards.c.session_id.in_(sessions))
        .order_by(outcome_rewards.c.id.desc())
    )
    for name, reward, achievements in connection.execute(latest_first):
        sessions[name].score, sessions[name].achievements_count = finite(reward), achievements


def _add_messages(connection: Connection, sessions: dict[str, StoredSession]) -> None:
    in_order = (
        select(*messages.c["session_id", "message_type", "content"])
        .where(messages.c.session_id.in_(sessions))
        .order_by(messages.c.timestamp.nulls_first(), messages.c.id)
    )
    for name, kind, content in connection.execute(in_order).all():
        sessions[name].messages.append((kind, whole(connection, content)))
