"""Writing a run's results as they arrive."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, delete, update

from synth_ai.store import tables
from synth_ai.store.bulk import chunks, insert_rows, update_rows
from synth_ai.store.calls import CallRow, save_calls
from synth_ai.store.images import Album
from synth_ai.store.runs import Task, save_tasks
from synth_ai.store.traces.derived import DerivedTrace, set_judge_scores, write_traces

_slots, _scores = tables.slots.c, tables.scores.c


class Attempt(NamedTuple):
    """One try at a slot, and the state that it leaves the slot in."""

    position: int
    number: int
    arm: str
    sitting: int
    started_at: float
    latency_s: float | None
    input_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    error_kind: str | None
    error: str | None
    detail: str | None
    status: str  # `pending` if it will be tried again.
    score: float | None
    outcome: float | None
    task_id: str | None
    reply: str | None
    cached_tokens: int | None = None
    remarks: dict[str, int] | None = None
    log: int | None = None


class Score(NamedTuple):
    position: int
    name: str
    is_metric: bool  # Reported by the app itself, not by a judge.
    value: float | None
    reason: str | None = None
    error: str | None = None
    duration_s: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    details: dict[str, Any] | None = None

    @classmethod
    def of_metric(cls, position: int, name: str, value: float | None) -> "Score":
        return cls(
            position, name, True, value, error=None if value is not None else "not a finite number"
        )


@dataclass
class Batch:
    """What one commit holds."""

    calls: list[CallRow] = field(default_factory=list)
    attempts: list[Attempt] = field(default_factory=list)
    scores: list[Score] = field(default_factory=list)
    replaced_scores: list[Score] = field(default_factory=list)
    traces: dict[int, DerivedTrace] = field(default_factory=dict)  # By position.
    rejudged: dict[str, dict[str, float | None]] = field(default_factory=dict)  # By session id.
    elapsed_s: float | None = None


_ATTEMPT_COLUMNS = (*Attempt._fields[: Attempt._fields.index("status")], "cached_tokens", "log")
_SLOT_RESULT = (
    *("score", "outcome", "latency_s", "input_tokens", "output_tokens", "cost_usd"),
    *("task_id", "error_kind", "error", "cached_tokens", "remarks"),
)
_DELETE_SCORE = delete(tables.scores).where(
    _scores.run_id == bindparam("run"),
    _scores.name == bindparam("judge"),
    _scores.is_metric.is_(False),
    _scores.position == bindparam("place"),
)


def save_batch(connection: Connection, run_id: str, batch: Batch) -> None:
    album = Album()
    save_calls(connection, run_id, batch.calls, album)
    _save_attempts(connection, run_id, batch.attempts, album)
    album.save(connection, run_id)
    if batch.replaced_scores:
        connection.execute(
            _DELETE_SCORE,
            [{"run": run_id, "judge": s.name, "place": s.position} for s in batch.replaced_scores],
        )
    scores = [(run_id, *score) for score in (*batch.scores, *batch.replaced_scores)]
    insert_rows(connection, tables.scores, ("run_id", *Score._fields), scores)
    if batch.traces:
        sessions = write_traces(connection, list(batch.traces.values()))
        links = [(run_id, *link) for link in zip(batch.traces, sessions, strict=True)]
        update_rows(connection, tables.slots, ("session_id",), links)
    if batch.rejudged:
        set_judge_scores(connection, batch.rejudged)
    if batch.elapsed_s is not None:
        run = update(tables.runs).where(tables.runs.c.id == run_id)
        connection.execute(run.values(elapsed_s=batch.elapsed_s))


def reopen_failed(connection: Connection, run_id: str, after_position: int) -> None:
    """Make failed slots pending again. They keep their cause until a new attempt replaces it."""
    failed = (_slots.run_id == run_id, _slots.status == "failed", _slots.position > after_position)
    connection.execute(update(tables.slots).where(*failed).values(status="pending"))


def close_unreached(connection: Connection, run_id: str) -> None:
    """Undo `reopen_failed` for the slots that were not tried after all."""
    unreached = (_slots.run_id == run_id, _slots.status == "pending", _slots.error.is_not(None))
    connection.execute(update(tables.slots).where(*unreached).values(status="failed"))


def rename_judge(connection: Connection, run_id: str, name: str, new_name: str) -> None:
    judged = (_scores.run_id == run_id, _scores.name == name, _scores.is_metric.is_(False))
    connection.execute(update(tables.scores).where(*judged).values(name=new_name))
    calls = update(tables.calls).filter_by(run_id=run_id, judge=name)
    connection.execute(calls.values(judge=new_name))


def replace_tasks(connection: Connection, run_id: str, changed: Sequence[Task]) -> None:
    tasks = tables.tasks.c
    for seeds in chunks([task.seed for task in changed]):
        connection.execute(
            delete(tables.tasks).where(tasks.run_id == run_id, tasks.seed.in_(seeds))
        )
    save_tasks(connection, run_id, changed)


def _save_attempts(
    connection: Connection, run_id: str, attempts: Sequence[Attempt], album: Album
) -> None:
    if not attempts:
        return
    rows = [(run_id, *values) for values in map(attrgetter(*_ATTEMPT_COLUMNS), attempts)]
    insert_rows(connection, tables.attempts, ("run_id", *_ATTEMPT_COLUMNS), rows)
    replies = [
        (run_id, a.position, a.number, album.take_from(a.reply))
        for a in attempts
        if a.reply is not None
    ]
    insert_rows(connection, tables.replies, ("run_id", "position", "number", "body"), replies)
    result_of, no_result = attrgetter(*_SLOT_RESULT), (None,) * len(_SLOT_RESULT)
    states = [
        (run_id, a.position, a.number, a.status)
        + (no_result if a.status == "pending" else result_of(a))
        for a in attempts
    ]
    update_rows(connection, tables.slots, ("attempts", "status", *_SLOT_RESULT), states)
