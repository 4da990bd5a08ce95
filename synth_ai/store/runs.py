"""Creating, finding, changing and deleting runs."""

import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple

from sqlalchemy import Connection, Table, delete, func, insert, select, update

from synth_ai.errors import StoreError
from synth_ai.store import tables
from synth_ai.store.bulk import insert_rows
from synth_ai.store.database import Database
from synth_ai.store.images import Album, forget_images
from synth_ai.store.record import EndGates, Run
from synth_ai.store.traces.derived import delete_sessions

LATEST = "latest"
_ROWS_AT_ONCE = 1024

_runs = tables.runs


class Task(NamedTuple):
    """What a seed stands for."""

    seed: int
    key: str | None  # The app's own name for the task. Runs pair on it in place of the seed.
    hash: str | None
    metadata: dict[str, Any] | None
    taskset_row: dict[str, Any] | None

    @property
    def columns(self) -> dict[str, Any]:
        """What filters and groups see."""
        return {**(self.metadata or {}), **(self.taskset_row or {}), "seed": self.seed}


class PlannedSlot(NamedTuple):
    arm: str
    seed: int
    repeat: int
    wave: int = 0  # A wave starts only when the one before it has ended.


def create_run(
    connection: Connection, run: Run, tasks: Iterable[Task], slots: Iterable[PlannedSlot]
) -> None:
    connection.execute(insert(_runs).values(run.as_row()))
    extend_run(connection, run.id, tasks, slots)


def extend_run(
    connection: Connection, run_id: str, tasks: Iterable[Task], slots: Iterable[PlannedSlot]
) -> None:
    last = select(func.max(tables.slots.c.position)).where(tables.slots.c.run_id == run_id)
    first = connection.scalar(select(func.coalesce(last.scalar_subquery(), -1) + 1)) or 0
    save_tasks(connection, run_id, tasks)
    _insert(
        connection,
        tables.slots,
        ("run_id", "position", "status", "attempts", *PlannedSlot._fields),
        ((run_id, place, "pending", 0, *slot) for place, slot in enumerate(slots, first)),
    )
    if connection.dialect.name == "postgresql":
        # Or they are planned for the size that they had before, at which any index would do.
        connection.exec_driver_sql(
            f"ANALYZE (SKIP_LOCKED) {tables.tasks.name} (seed), {tables.slots.name} (position)"
        )


def save_tasks(connection: Connection, run_id: str, tasks: Iterable[Task]) -> None:
    def row(task: Task) -> tuple[Any, ...]:
        metadata = (album := Album()).take_from_fields(task.metadata)
        album.save(connection, run_id)
        return (run_id, task.seed, task.key, task.hash, metadata, task.taskset_row)

    _insert(connection, tables.tasks, ("run_id", *Task._fields), map(row, tasks))


def save_run(connection: Connection, run: Run) -> None:
    connection.execute(update(_runs).where(_runs.c.id == run.id).values(run.as_row()))
    _forget_figures(connection, run.id)


def save_end_gates(connection: Connection, run_id: str, gates: EndGates) -> None:
    """Unless another sitting has begun. It changes no figure, so those that are kept stay."""
    is_same = (_runs.c.id == run_id, _runs.c.sittings == gates.sitting)
    for run in _newest(connection, 1, *is_same):
        run.end_gates = gates
        connection.execute(update(_runs).where(*is_same).values(extra=run.as_row()["extra"]))


async def find_run(database: Database, reference: str) -> Run:
    """The run with this id, the newest of this name, the only one with this prefix, or `latest`."""
    found = await database.read(_matching, reference) if database.version else []
    if len(found) > 1:
        ids = ", ".join(run.id for run in found)
        raise StoreError(f"`{reference}` fits several runs ({ids}). Give more of the id.")
    if not found and reference == LATEST:
        raise StoreError(f"{database.name} holds no runs yet. `synth-ai eval` makes one.")
    if not found:
        raise StoreError(f"No run `{reference}` in {database.name}. `synth-ai runs` lists them.")
    return await _with_true_status(database, found[0])


async def list_runs(database: Database, limit: int | None = None) -> list[Run]:
    """The newest first."""
    found = await database.read(_newest, limit) if database.version else []
    return [await _with_true_status(database, run) for run in found]


def delete_run(connection: Connection, run_id: str) -> None:
    slots = tables.slots.c
    sessions = select(slots.session_id).where(slots.run_id == run_id, slots.session_id.is_not(None))
    delete_sessions(connection, connection.scalars(sessions).all())
    for table in (
        tables.labels,
        tables.draws,
        tables.calls,
        tables.scores,
        tables.replies,
        tables.attempts,
        tables.slots,
        tables.tasks,
    ):
        connection.execute(delete(table).where(table.c.run_id == run_id))
    forget_images(connection, run_id)
    _forget_figures(connection, run_id)
    connection.execute(delete(_runs).where(_runs.c.id == run_id))


def _forget_figures(connection: Connection, run_id: str) -> None:
    connection.execute(delete(tables.kept_figures).where(tables.kept_figures.c.run_id == run_id))


async def _with_true_status(database: Database, run: Run) -> Run:
    if run.status == "running" and not await database.is_held(run.lock_name):
        # Read again, since it may have ended properly a moment ago.
        run = next(iter(await database.read(_matching, run.id)), run)
        run.mark_if_killed()
    return run


def _matching(connection: Connection, reference: str) -> list[Run]:
    if reference == LATEST:
        return _newest(connection, 1)
    named = _runs.c.name == reference
    if not (reference.isascii() and reference.isalnum()):
        return _newest(connection, 1, named)
    return _newest(connection, 1, named | (_runs.c.id == reference)) or _newest(
        connection, 5, _runs.c.id.startswith(reference)
    )


def _newest(connection: Connection, limit: int | None, *conditions: Any) -> list[Run]:
    query = select(_runs).where(*conditions).order_by(_runs.c.created_at.desc())
    query = query.limit(limit and min(limit, 2**31 - 1))
    return [Run.from_row(row) for row in connection.execute(query).mappings()]


def _insert(
    connection: Connection, table: Table, columns: tuple[str, ...], rows: Iterable[tuple[Any, ...]]
) -> None:
    remaining = iter(rows)
    while chunk := list(itertools.islice(remaining, _ROWS_AT_ONCE)):
        insert_rows(connection, table, columns, chunk)
