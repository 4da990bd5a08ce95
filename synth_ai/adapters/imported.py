"""Runs that another harness made. Reading one needs no package of that harness."""

import hashlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from sqlalchemy import Connection

from synth_ai.errors import ConfigError
from synth_ai.kinds import RunKind
from synth_ai.store.batches import Batch, save_batch
from synth_ai.store.database import Database
from synth_ai.store.record import Run
from synth_ai.store.runs import PlannedSlot, Task, create_run, list_runs

if TYPE_CHECKING:
    from synth_ai.job import Job

RESULTS = "results"  # In the run's `extra`: a hash of its outcomes, to tell a log that has changed.


class ImportedKind(RunKind):
    def restore(self, run: Run, given: Mapping[str, Any]) -> "Job":
        raise ConfigError(
            f"Run {run.id} was imported from a log, and cannot be resumed. To run its task here, "
            "use `synth-ai eval inspect:...`."
        )


class Imported(NamedTuple):
    """A whole run, not yet stored."""

    run: Run
    tasks: list[Task]
    slots: list[PlannedSlot]
    results: Batch


def run_id_for(foreign_id: str) -> str:
    """The same each time, so that no log makes two runs."""
    return hashlib.sha256(foreign_id.encode()).hexdigest()[:12]


async def store(database: Database, imported: Imported) -> Run | None:
    """All of it or nothing. Gives the run that is there already, if there is one."""
    async with database.exclusive(imported.run.lock_name):
        for run in await list_runs(database):
            if run.id == imported.run.id:
                return run
        await database.write(_store, imported)
    return None


def _store(connection: Connection, imported: Imported) -> None:
    create_run(connection, imported.run, imported.tasks, imported.slots)
    save_batch(connection, imported.run.id, imported.results)
