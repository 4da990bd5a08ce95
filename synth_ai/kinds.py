"""What sets a kind of run apart: `eval`, `bench` or `paired`."""

from collections.abc import Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

from synth_ai.report.model import Summary
from synth_ai.report.summary import summarise
from synth_ai.report.text.terminal import SEED_ROWS, summary_lines
from synth_ai.store.database import Database
from synth_ai.store.runs import Run
from synth_ai.store.slots import positions_by_seed, slots_at

if TYPE_CHECKING:
    from synth_ai.job import Job


class Overview(NamedTuple):
    summary: Summary
    document: dict[str, Any]  # What `--json` prints.
    lines: list[str]


async def overview(database: Database, run: Run, given: Mapping[str, Any]) -> Overview:
    summary = await summarise(database, run, given)
    positions = await database.read(positions_by_seed, run.id, SEED_ROWS)
    lines = summary_lines(summary, await database.read(slots_at, run.id, positions))
    return Overview(summary, summary.to_dict(), lines)


class RunKind:
    """A run of `eval`. The module `<kind>/kind.py` holds the `KIND` of any other."""

    def restore(self, run: Run, given: Mapping[str, Any]) -> "Job":
        from synth_ai.engine.stored_job import restore_job

        return restore_job(run, given)

    async def overview(self, database: Database, run: Run, given: Mapping[str, Any]) -> Overview:
        return await overview(database, run, given)

    async def write_files(self, database: Database, run: Run) -> None:
        """Called after every sitting, whatever the run's status."""


def kind_of(run: Run) -> RunKind:
    kind: RunKind = (
        RunKind() if run.kind == "eval" else import_module(f"synth_ai.{run.kind}.kind").KIND
    )
    return kind
