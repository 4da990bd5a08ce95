"""The trace tables and views, with the names, columns and stored forms that 0.2.17 gave them."""

from datetime import datetime
from typing import Any

from sqlalchemy import (
    Boolean,
    CheckConstraint,
    Column,
    Connection,
    DateTime,
    Dialect,
    Double,
    Float,
    ForeignKey,
    ForeignKeyConstraint,
    Index,
    Integer,
    LargeBinary,
    String,
    Table,
    Text,
    TypeDecorator,
    UniqueConstraint,
    event,
    func,
)
from sqlalchemy.types import UserDefinedType

from synth_ai.store.tables import AnyText, Int64, metadata


class _Declared(UserDefinedType[Any]):
    """A SQLite column type that is only a name: values pass through as they are."""

    cache_ok = True

    def __init__(self, name: str) -> None:
        self.name = name

    def get_col_spec(self, **_: Any) -> str:
        return self.name


class _Timestamp(TypeDecorator[str]):
    impl = DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> datetime | None:
        return None if value is None else datetime.fromisoformat(value)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> str | None:
        return None if value is None else value.isoformat()


# Dates go in and come out as ISO 8601 text.
_Date = _Timestamp().with_variant(_Declared("DATETIME"), "sqlite")
_Vector = LargeBinary().with_variant(_Declared("VECTOR"), "sqlite")
_Real = Double[float]().with_variant(Float(), "sqlite")
# SQLite keeps fractions in a column declared INTEGER.
_Reward = Double[float]().with_variant(Integer(), "sqlite")

MESSAGE_TYPES = ("user", "assistant", "system", "tool_use", "tool_result")


def _numbered(name: str, *parts: Any) -> Table:
    key = Column("id", Int64, primary_key=True)
    return Table(name, metadata, key, *parts, sqlite_autoincrement=True)


def _session_id() -> Column[str]:
    return Column("session_id", String, ForeignKey("session_traces.session_id"), nullable=False)


def _refers(column: str, target: str) -> ForeignKeyConstraint:
    # PostgreSQL would enforce it, by scanning the whole table for each row that is deleted.
    return ForeignKeyConstraint([column], [target]).ddl_if(dialect="sqlite")


def _stamped(name: str) -> Column[Any]:
    return Column(name, _Date, server_default=func.current_timestamp())


experiments = Table(
    "experiments",
    metadata,
    Column("experiment_id", String, primary_key=True),
    Column("name", String, nullable=False),
    Column("description", Text),
    _stamped("created_at"),
    _stamped("updated_at"),
    Column("configuration", Text),
    Column("metadata", Text),
)

systems = Table(
    "systems",
    metadata,
    Column("system_id", String, primary_key=True),
    Column("name", String, nullable=False),
    Column("system_type", String),
    Column("description", Text),
    _stamped("created_at"),
    Column("metadata", Text),
)

system_versions = Table(
    "system_versions",
    metadata,
    Column("version_id", String, primary_key=True),
    Column("system_id", String, ForeignKey("systems.system_id"), nullable=False),
    Column("version_number", String, nullable=False),
    Column("commit_hash", String),
    _stamped("created_at"),
    Column("configuration", Text),
    Column("metadata", Text),
    UniqueConstraint("system_id", "version_number"),
)

experimental_systems = _numbered(
    "experimental_systems",
    Column("experiment_id", String, ForeignKey("experiments.experiment_id"), nullable=False),
    Column("system_id", String, ForeignKey("systems.system_id"), nullable=False),
    Column("version_id", String, ForeignKey("system_versions.version_id"), nullable=False),
)

session_traces = Table(
    "session_traces",
    metadata,
    Column("session_id", String, primary_key=True),
    Column("created_at", _Date, nullable=False),
    Column("num_timesteps", Int64, nullable=False),
    Column("num_events", Int64, nullable=False),
    Column("num_messages", Int64, nullable=False),
    Column("metadata", Text),
    Column("experiment_id", String, ForeignKey("experiments.experiment_id")),
    Column("embedding", _Vector),
    Index("idx_session_created", "created_at"),
)

session_timesteps = _numbered(
    "session_timesteps",
    _session_id(),
    Column("step_id", String, nullable=False),
    Column("step_index", Int64, nullable=False),
    Column("turn_number", Int64),
    Column("started_at", _Date),
    Column("completed_at", _Date),
    Column("num_events", Int64),
    Column("num_messages", Int64),
    Column("step_metadata", Text),
    UniqueConstraint("session_id", "step_id"),
)

events = _numbered(
    "events",
    _session_id(),
    Column("timestep_id", Int64),
    Column("event_type", String, nullable=False),
    Column("system_instance_id", String),
    Column("event_time", _Real),
    Column("message_time", Int64),
    Column("created_at", _Date),
    Column("model_name", String),
    Column("provider", String),
    Column("input_tokens", Int64),
    Column("output_tokens", Int64),
    Column("total_tokens", Int64),
    Column("cost_usd", Int64),  # Whole cents.
    Column("latency_ms", Int64),
    Column("span_id", String),
    Column("trace_id", String),
    Column("call_records", Text),
    Column("reward", _Real),
    Column("terminated", Boolean),
    Column("truncated", Boolean),
    Column("system_state_before", Text),
    Column("system_state_after", Text),
    Column("metadata", Text),
    Column("event_metadata", Text),
    Column("embedding", _Vector),
    CheckConstraint("event_type IN ('cais', 'environment', 'runtime')"),
    _refers("timestep_id", "session_timesteps.id"),
    Index("idx_event_session_step", "session_id", "timestep_id"),
)

messages = _numbered(
    "messages",
    _session_id(),
    Column("timestep_id", Int64),
    Column("message_type", String, nullable=False),
    Column("content", AnyText, nullable=False),
    Column("timestamp", _Date),
    Column("event_time", _Real),
    Column("message_time", Int64),
    Column("metadata", Text),
    Column("embedding", _Vector),
    CheckConstraint(f"message_type IN {MESSAGE_TYPES}"),
    _refers("timestep_id", "session_timesteps.id"),
    Index("idx_message_session_step", "session_id", "timestep_id"),
)

outcome_rewards = _numbered(
    "outcome_rewards",
    _session_id(),
    Column("total_reward", _Reward, nullable=False),
    Column("achievements_count", Int64, nullable=False),
    Column("total_steps", Int64, nullable=False),
    Column("created_at", _Date, nullable=False),
    Column("reward_metadata", Text),
    Index("idx_outcome_rewards_session", "session_id"),
)

event_rewards = _numbered(
    "event_rewards",
    Column("event_id", Int64, nullable=False),
    _session_id(),
    Column("message_id", Int64),
    Column("turn_number", Int64),
    Column("reward_value", _Real, nullable=False),
    Column("reward_type", String),
    Column("key", String),
    Column("annotation", Text),
    Column("source", String),
    Column("created_at", _Date, nullable=False),
    _refers("event_id", "events.id"),
    _refers("message_id", "messages.id"),
    Index("idx_event_rewards_session", "session_id"),
)

_VIEWS = {
    "model_usage_stats": """
        SELECT model_name, provider, count(*) AS usage_count,
               sum(input_tokens) AS total_input_tokens, sum(output_tokens) AS total_output_tokens,
               sum(total_tokens) AS total_tokens, sum(cost_usd) / 100.0 AS total_cost_usd,
               avg(latency_ms) AS avg_latency_ms,
               min(created_at) AS first_used, max(created_at) AS last_used
        FROM events
        WHERE event_type = 'cais' AND model_name IS NOT NULL
        GROUP BY model_name, provider""",
    "session_summary": """
        SELECT t.session_id, t.created_at, t.num_timesteps, t.num_events, t.num_messages,
               x.experiment_id, x.name AS experiment_name,
               (SELECT count(DISTINCT model_name) FROM events WHERE session_id = t.session_id)
                   AS unique_models_used,
               (SELECT coalesce(sum(cost_usd), 0) / 100.0 FROM events
                WHERE session_id = t.session_id AND event_type = 'cais') AS total_cost_usd
        FROM session_traces t LEFT JOIN experiments x USING (experiment_id)""",
    "experiment_overview": """
        SELECT x.experiment_id, x.name, x.description, x.created_at,
               count(t.session_id) AS session_count, sum(t.num_events) AS total_events,
               sum(t.num_messages) AS total_messages,
               avg(t.num_timesteps) AS avg_timesteps_per_session
        FROM experiments x LEFT JOIN session_traces t USING (experiment_id)
        GROUP BY x.experiment_id""",
}


@event.listens_for(metadata, "after_create")
def _create_views(_metadata: Any, connection: Connection, **_: Any) -> None:
    on_sqlite = connection.dialect.name == "sqlite"
    create = "CREATE VIEW IF NOT EXISTS" if on_sqlite else "CREATE OR REPLACE VIEW"
    for name, query in _VIEWS.items():
        connection.exec_driver_sql(f"{create} {name} AS {query}")
