"""What sets a kind of run apart: `eval`, `bench`, `paired` or an imported one."""

from collections.abc import Mapping
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple

from synth_ai.defaults import IMPORTED
from synth_ai.report.model import Summary
from synth_ai.report.summary import summarise
from synth_ai.report.text.screen import Window, screen_lines
from synth_ai.report.text.terminal import SEED_ROWS, summary_lines
from synth_ai.store.database import Database
from synth_ai.store.record import Run
from synth_ai.store.slots import positions_by_seed, slim_slots

if TYPE_CHECKING:
    from synth_ai.engine.stopwatch import Stopwatch
    from synth_ai.job import Job


class Overview(NamedTuple):
    summary: Summary
    document: dict[str, Any]  # What `--json` prints.
    lines: list[str]


class RunKind:
    """A run of `eval`. Another kind overrides what it does differently, and is listed in KINDS."""

    caution: str | None = None  # Shown above the usual summary on its page.

    def restore(self, run: Run, given: Mapping[str, Any]) -> "Job":
        """The job that goes on with the run."""
        from synth_ai.engine.stored_job import restore_job

        return restore_job(run, given)

    def stopwatch(self, run: Run) -> "Stopwatch":
        from synth_ai.engine.stopwatch import UNTIMED

        return UNTIMED

    async def overview(
        self, database: Database, run: Run, given: Mapping[str, Any], window: Window | None = None
    ) -> Overview:
        """What the commands print: to a terminal if there is a `window`, and else for scripts."""
        summary = await summarise(database, run, given)
        if window:
            lines = await screen_lines(database, run, summary, given, window)
            return Overview(summary, summary.to_dict(), lines)
        positions = await database.read(positions_by_seed, run.id, SEED_ROWS)
        lines = summary_lines(summary, await database.read(slim_slots, run.id, positions))
        return Overview(summary, summary.to_dict(), lines)

    async def figures(self, database: Database, run: Run) -> Any:
        """What pages and exports show beyond the summary, if anything."""

    async def write_files(self, database: Database, run: Run) -> None:
        """Called after every sitting, whatever the run's status."""


# Imported when a run of that kind is met.
KINDS = {
    "eval": f"{__name__}:RunKind",
    "bench": "synth_ai.bench.kind:BenchKind",
    "paired": "synth_ai.paired.kind:PairedKind",
    IMPORTED: "synth_ai.adapters.imported:ImportedKind",
}


def kind_of(run: Run) -> RunKind:
    kind: RunKind = resolve_name(KINDS[run.kind])()
    return kind
