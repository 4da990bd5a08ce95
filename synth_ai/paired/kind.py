"""What `resume`, `rescore` and `show` do with a run of `paired run`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from synth_ai.kinds import Overview, RunKind
from synth_ai.paired.runner.output import write_records
from synth_ai.paired.runner.stored_run import Experiment, stored_report
from synth_ai.paired.terminal import report_lines, run_lines
from synth_ai.report.text.screen import Window
from synth_ai.store.database import Database
from synth_ai.store.record import Run

if TYPE_CHECKING:
    from synth_ai.job import Job

REPORT = "paired"


class PairedKind(RunKind):
    caution = (
        "These figures describe the run. The protocol's own verdict comes from "
        "`synth-ai paired report`."
    )

    def restore(self, run: Run, given: Mapping[str, Any]) -> "Job":
        from synth_ai.paired.runner.plan import restored_job

        return restored_job(run, given)

    async def overview(
        self, database: Database, run: Run, given: Mapping[str, Any], window: Window | None = None
    ) -> Overview:
        summary, document, lines = await super().overview(database, run, given, window)
        report = await stored_report(database, run)
        # The report has no place for judges or groups, so the usual summary then follows it.
        rest = lines if run.judges or given else run_lines(summary, Experiment.of(run).output)
        return Overview(summary, {**document, REPORT: report}, [*report_lines(report), "", *rest])

    async def write_files(self, database: Database, run: Run) -> None:
        await write_records(database, run)
