"""What `resume`, `rescore` and `show` do differently for each kind of run."""

from collections.abc import Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any

from synth_ai.report.overview import Overview, overview
from synth_ai.store.database import Database
from synth_ai.store.runs import Run

if TYPE_CHECKING:
    from synth_ai.engine.job import Job


class Kind:
    """A run of `eval`. The module `<kind>_kind` holds the `KIND` of any other."""

    def restore(self, run: Run, given: Mapping[str, Any]) -> "Job":
        from synth_ai.engine.restoring import restore_job

        return restore_job(run, given)

    async def overview(self, database: Database, run: Run, given: Mapping[str, Any]) -> Overview:
        return await overview(database, run, given)

    async def write_files(self, database: Database, run: Run) -> None:
        """Called after every sitting, whatever the run's status."""


def kind_of(run: Run) -> Kind:
    kind: Kind = (
        Kind() if run.kind == "eval" else import_module(f"synth_ai.cli.{run.kind}_kind").KIND
    )
    return kind
