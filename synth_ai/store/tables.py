"""The tables of runs, from which every reported figure comes, and the types of their columns."""

import json
import re
from typing import Any

from sqlalchemy import (
    DDL,
    BigInteger,
    Boolean,
    Column,
    Dialect,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    event,
)

from synth_ai import jsontext

metadata = MetaData()

# SQLite numbers rows by itself only in a column declared INTEGER, which has 64 bits there.
Int64 = BigInteger().with_variant(Integer(), "sqlite")

_ESCAPED = "\ufdd0"  # A Unicode noncharacter, set aside for a program's own use.
_ESCAPED_START = _ESCAPED + '"'
_UNSTORABLE = re.compile(f"[\0\ud800-\udfff]|^{_ESCAPED}")


# A row for each process that writes.
writers = Table(
    "synth_ai_writers",
    metadata,
    Column("id", Text, primary_key=True),
    Column("last_write", Int64, nullable=False),
)

# Who took each lock last. A holder that ends properly removes its row.
holders = Table(
    "synth_ai_locks",
    metadata,
    Column("key", Int64, primary_key=True, autoincrement=False),
    Column("writer", Text, nullable=False),
)


class AnyText(TypeDecorator[str]):
    """Text that may hold NUL or a lone surrogate. Such a value is stored escaped, behind a mark."""

    # Sorted by code point, as in SQLite, whatever the server's language.
    impl = Text().with_variant(Text(collation="C"), "postgresql")
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        if value is None or (value.isascii() and "\0" not in value):
            return value
        return _ESCAPED + json.dumps(value) if _UNSTORABLE.search(value) else value

    def process_result_value(self, value: str | None, dialect: Dialect) -> str | None:
        return restored(value)


def restored(stored: str | None) -> str | None:
    """An AnyText value, from what the database holds."""
    if isinstance(stored, str) and stored.startswith(_ESCAPED_START):
        return str(json.loads(stored[1:]))
    return stored


class JsonText(TypeDecorator[Any]):
    """A value stored as strict JSON in a text column. None is NULL."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Dialect) -> str | None:
        return None if value is None else jsontext.dumps(value)

    def process_result_value(self, value: str | None, dialect: Dialect) -> Any:
        return None if value is None else jsontext.loads(value)


def _slot_key() -> list[Column[Any]]:
    return [
        Column("run_id", Text, primary_key=True),
        Column("position", Integer, primary_key=True),
    ]


def _usage() -> list[Column[Any]]:
    return [
        Column("input_tokens", Int64),
        Column("output_tokens", Int64),
        Column("cost_usd", Double),
    ]


runs = Table(
    "runs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("name", AnyText),
    Column("kind", Text, nullable=False),
    Column("app_id", AnyText),
    Column("status", Text, nullable=False),
    Column("stop_reason", AnyText),
    Column("created_at", Double, nullable=False),
    Column("elapsed_s", Double, nullable=False),
    Column("sittings", Integer, nullable=False),
    Column("retry_failed", Boolean, nullable=False),
    Column("arms", JsonText, nullable=False),
    Column("judges", JsonText, nullable=False),
    Column("settings", JsonText, nullable=False),
    Column("origin", JsonText, nullable=False),
    Column("app_info", JsonText, nullable=False),
    Column("changes", JsonText, nullable=False),
    Column("extra", JsonText, nullable=False),
)

suites = Table(
    "run_suites",
    metadata,
    Column("id", Text, primary_key=True),
    Column("name", AnyText, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("body", JsonText, nullable=False),
)

tasks = Table(
    "run_tasks",
    metadata,
    Column("run_id", Text, primary_key=True),
    Column("seed", Int64, primary_key=True),
    Column("key", AnyText),
    Column("hash", AnyText),
    Column("metadata", JsonText),
    Column("taskset_row", JsonText),
)

slots = Table(
    "run_slots",
    metadata,
    *_slot_key(),
    Column("arm", AnyText, nullable=False),
    Column("seed", Int64, nullable=False),
    Column("repeat", Integer, nullable=False),
    Column("wave", Integer, nullable=False),
    Column("status", Text, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("score", Double),
    Column("outcome", Double),
    Column("latency_s", Double),
    *_usage(),
    Column("task_id", AnyText),
    Column("error_kind", AnyText),
    Column("error", AnyText),
    Column("session_id", AnyText),
    Column("cached_tokens", Int64),
    Column("remarks", JsonText),
    Index("run_slots_by_seed", "run_id", "arm", "seed", "repeat", unique=True),
)
# As text, since an Index with `postgresql_where` would load that dialect in every command.
_FAILED = "ON run_slots (run_id, arm, status, seed) WHERE status = 'failed'"
event.listen(slots, "after_create", DDL(f"CREATE INDEX run_slots_failed {_FAILED}"))  # type: ignore[no-untyped-call]

attempts = Table(
    "run_attempts",
    metadata,
    *_slot_key(),
    Column("number", Integer, primary_key=True),
    Column("arm", AnyText, nullable=False),
    Column("sitting", Integer, nullable=False),
    Column("started_at", Double, nullable=False),
    Column("latency_s", Double),
    *_usage(),
    Column("error_kind", AnyText),
    Column("error", AnyText),
    Column("detail", AnyText),
    Column("cached_tokens", Int64),
    Column("log", Integer),  # That of its calls, if it has any. Totals are then taken from those.
)

replies = Table(
    "run_replies",
    metadata,
    *_slot_key(),
    Column("number", Integer, primary_key=True),
    Column("body", AnyText, nullable=False),
)

scores = Table(
    "run_scores",
    metadata,
    Column("run_id", Text, primary_key=True),
    Column("name", AnyText, primary_key=True),
    Column("is_metric", Boolean, primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("value", Double),
    Column("reason", AnyText),
    Column("error", AnyText),
    Column("duration_s", Double),
    *_usage(),
    Column("details", JsonText),  # A pairwise judge's, of each order.
    Index("run_scores_by_slot", "run_id", "position"),
)

calls = Table(
    "run_calls",
    metadata,
    *_slot_key(),
    Column("sitting", Integer, primary_key=True),
    Column("log", Integer, primary_key=True),  # The calls of one attempt or judgement share it.
    Column("number", Integer, primary_key=True),  # From 0, in the order in which they ended.
    Column("arm", AnyText, nullable=False),
    Column("attempt", Integer),
    Column("judge", AnyText),
    Column("role", AnyText, nullable=False),
    Column("model", AnyText),
    Column("status", Text, nullable=False),
    Column("key", Text, nullable=False),
    Column("occurrence", Integer, nullable=False),
    Column("started_at", Double, nullable=False),
    Column("duration_s", Double, nullable=False),
    *_usage(),
    Column("cached_tokens", Int64),
    Column("request", Text, nullable=False),
    Column("answer", Text),
    Column("error", AnyText),
    Column("error_status", Integer),
    Column("is_list_priced", Boolean, nullable=False, default=False),
)

images = Table(
    "run_images",
    metadata,
    Column("digest", Text, primary_key=True),  # The SHA-256 of the data.
    Column("data", LargeBinary, nullable=False),
)

image_uses = Table(
    "run_image_uses",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("run_id", Text, primary_key=True),
)

# The rollouts that were drawn at random to be labelled.
draws = Table(
    "run_draws",
    metadata,
    *_slot_key(),
    Column("draw", Integer, nullable=False),  # From 1.
)

# Only scored slots have labels, and their replies never change. The last label counts.
labels = Table(
    "run_labels",
    metadata,
    *_slot_key(),
    Column("number", Integer, primary_key=True),
    Column("value", Double, nullable=False),
    Column("given_by", AnyText, nullable=False),
    Column("given_at", Double, nullable=False),
)

kept_figures = Table(
    "run_kept_figures",
    metadata,
    Column("run_id", Text, primary_key=True),
    Column("stamp", Text, primary_key=True),
    Column("body", Text, nullable=False),
)
