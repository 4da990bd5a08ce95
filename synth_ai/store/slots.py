"""Reading a run's slots one by one, a page at a time."""

import random
from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Iterator, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, Select, exists, func, select

from synth_ai.store import tables
from synth_ai.store.batches import Score
from synth_ai.store.database import Database
from synth_ai.store.images import has_reference, whole, whole_fields
from synth_ai.store.kept import slot_count
from synth_ai.store.lookups import of_last_attempt, of_task
from synth_ai.store.runs import Task

PAGE = 1000
# Replies are read a few at a time, since each may be large.
REPLY_PAGE = 32

_slots, _tasks, _scores = tables.slots.c, tables.tasks.c, tables.scores.c
_replies, _attempts = tables.replies.c, tables.attempts.c


class OpenSlot(NamedTuple):
    position: int
    arm: str
    seed: int
    repeat: int
    wave: int
    attempts: int
    error_kind: str | None  # Of the last attempt.
    task: dict[str, Any] | None
    task_hash: str | None
    has_calls: bool


class StoredSlot(NamedTuple):
    position: int
    arm: str
    seed: int
    repeat: int
    wave: int
    status: str
    attempts: int
    score: float | None
    outcome: float | None
    latency_s: float | None
    input_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    task_id: str | None
    error_kind: str | None
    error: str | None
    session_id: str | None
    remarks: dict[str, int] | None
    task_key: str | None
    task: dict[str, Any] | None
    reply: str | None  # Of the last attempt.
    scores: list[Score]


def open_slots(connection: Connection, run_id: str, after: int) -> list[OpenSlot]:
    calls = tables.calls.c
    has_calls = exists().where(calls.run_id == _slots.run_id, calls.position == _slots.position)
    columns = (_slots[name] for name in OpenSlot._fields[:-3])
    query = (
        select(*columns, of_task(_tasks.metadata), of_task(_tasks.hash), has_calls)
        .where(_slots.run_id == run_id, _slots.position > after, _slots.status == "pending")
        .order_by(_slots.position)
        .limit(PAGE)
    )
    return [
        OpenSlot._make((*row, whole_fields(connection, task), digest, has_any))
        for *row, task, digest, has_any in connection.execute(query).all()
    ]


def unfinished_positions(
    connection: Connection,
    run_id: str,
    judges: Collection[str],
    after: int,
    pairwise: Collection[str] = (),
) -> Sequence[int]:
    """Scored slots that lack their trace rows, or one of the judges' last word.

    A `pairwise` one abstains for want of the baseline's reply, which may have come since.
    """
    judged = select(func.count()).where(
        _scores.value.is_not(None) | (_scores.error.is_(None) & _scores.name.not_in(pairwise)),
        _scores.run_id == _slots.run_id,
        _scores.position == _slots.position,
        _scores.name.in_(judges),
        _scores.is_metric.is_(False),
    )
    lacking = _slots.session_id.is_(None) | (judged.scalar_subquery() < len(judges))
    query = select(_slots.position).where(
        _slots.run_id == run_id, _slots.position > after, _slots.status == "scored", lacking
    )
    return connection.scalars(query.order_by(_slots.position).limit(PAGE)).all()


def slots_at(connection: Connection, run_id: str, positions: Sequence[int]) -> list[StoredSlot]:
    """The slots with their replies and scores, in the order asked for."""
    return [_with_images(connection, slot) for slot in slim_slots(connection, run_id, positions)]


def slim_slots(connection: Connection, run_id: str, positions: Sequence[int]) -> list[StoredSlot]:
    """The same, with a reference in place of each large image."""
    scores = defaultdict(list)
    query = select(*(_scores[name] for name in Score._fields))
    for row in connection.execute(
        query.where(_scores.run_id == run_id, _scores.position.in_(positions))
    ):
        scores[row.position].append(Score._make(row))
    columns = [_slots[name] for name in StoredSlot._fields[:-4]]
    others = (of_task(_tasks.key), of_task(_tasks.metadata), of_last_attempt(_replies.body))
    rows = connection.execute(
        select(*columns, *others).where(_slots.run_id == run_id, _slots.position.in_(positions))
    )
    found = {row.position: StoredSlot._make((*row, scores[row.position])) for row in rows}
    return [found[position] for position in positions if position in found]


async def with_images(database: Database, slim: StoredSlot) -> StoredSlot:
    texts = (slim.reply, *(slim.task or {}).values())
    return await database.read(_with_images, slim) if any(map(has_reference, texts)) else slim


def _with_images(connection: Connection, slim: StoredSlot) -> StoredSlot:
    task, reply = whole_fields(connection, slim.task), whole(connection, slim.reply)
    return slim._replace(task=task, reply=reply)


async def each_slot(database: Database, run_id: str) -> AsyncIterator[StoredSlot]:
    """Every slot in the order of the plan, in constant memory."""
    start = 0
    while page := await database.read(slim_slots, run_id, range(start, start + REPLY_PAGE)):
        for slot in page:
            yield await with_images(database, slot)
        start += REPLY_PAGE


def positions_by_seed(
    connection: Connection, run_id: str, limit: int, seed: int | None = None
) -> Sequence[int]:
    query = select(_slots.position).where(_slots.run_id == run_id)
    if seed is not None:
        query = query.where(_slots.seed == seed)
    query = query.order_by(_slots.seed, _slots.repeat, _slots.position)
    return connection.scalars(query.limit(limit)).all()


def positions_of_seed(connection: Connection, run_id: str, arm: str, seed: int) -> Sequence[int]:
    query = select(_slots.position).filter_by(run_id=run_id, arm=arm, seed=seed)
    return connection.scalars(query.order_by(_slots.repeat)).all()


def finished_seeds(connection: Connection, run_id: str, limit: int) -> Sequence[int]:
    """The lowest of those that have a slot which is not pending."""
    query = select(_slots.seed).where(_slots.run_id == run_id, _slots.status != "pending")
    return connection.scalars(query.distinct().order_by(_slots.seed).limit(limit)).all()


def finished_at_seeds(
    connection: Connection, run_id: str, arms: Sequence[str], seeds: Sequence[int]
) -> Sequence[Any]:
    """The seed and position of each such slot, by repeat and arm."""
    query = select(_slots.seed, _slots.position).where(_slots.status != "pending")
    query = query.where(_slots.run_id == run_id, _slots.arm.in_(arms), _slots.seed.in_(seeds))
    return connection.execute(query.order_by(_slots.repeat, _slots.arm)).all()


def settled_among(connection: Connection, run_id: str, positions: Sequence[int]) -> Sequence[int]:
    query = select(_slots.position).where(_slots.run_id == run_id, _slots.status != "pending")
    return connection.scalars(query.where(_slots.position.in_(positions))).all()


def attempts_of(connection: Connection, run_id: str, position: int) -> list[dict[str, Any]]:
    return attempts_at(connection, run_id, [position])[position]


def attempts_at(
    connection: Connection, run_id: str, positions: Sequence[int]
) -> dict[int, list[dict[str, Any]]]:
    query = select(*(column for column in _attempts if column.name not in ("run_id", "arm")))
    query = query.where(_attempts.run_id == run_id, _attempts.position.in_(positions))
    found: dict[int, list[dict[str, Any]]] = {position: [] for position in positions}
    for row in connection.execute(query.order_by(_attempts.number)).mappings():
        attempt = dict(row)
        found[attempt.pop("position")].append(attempt)
    return found


def tasks_after(connection: Connection, run_id: str, after: int | None, limit: int) -> list[Task]:
    """In the order of their seeds."""
    query = select(*(_tasks[name] for name in Task._fields)).where(_tasks.run_id == run_id)
    if after is not None:
        query = query.where(_tasks.seed > after)
    return _read_tasks(connection, query.order_by(_tasks.seed).limit(limit))


def sample_of_tasks(connection: Connection, run_id: str, most: int) -> list[Task]:
    """All of them, or else the same draw each time from all over the plan, with both its ends."""
    query = select(*(_tasks[name] for name in Task._fields)).where(_tasks.run_id == run_id)
    if connection.scalar(query.with_only_columns(_tasks.seed).offset(most).limit(1)) is not None:
        last = slot_count(connection, run_id) - 1
        drawn = _slots.position.in_([0, last, *random.Random(0).sample(range(last), most)])
        seeds = connection.scalars(select(_slots.seed).where(_slots.run_id == run_id, drawn))
        query = query.where(_tasks.seed.in_(seeds.all()))
    return _read_tasks(connection, query.order_by(_tasks.seed))


def _read_tasks(connection: Connection, query: Select[*tuple[Any, ...]]) -> list[Task]:
    tasks = map(Task._make, connection.execute(query).all())
    return [task._replace(metadata=whole_fields(connection, task.metadata)) for task in tasks]


def repeats_by_seed(connection: Connection, run_id: str, arm: str) -> dict[int, int]:
    query = select(_slots.seed, func.count()).where(_slots.run_id == run_id, _slots.arm == arm)
    return {row[0]: row[1] for row in connection.execute(query.group_by(_slots.seed))}


class WaveSlot(NamedTuple):
    """A slot with its last attempt, if it has had one. The reply may lack its large images."""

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
