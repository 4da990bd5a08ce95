"""What `resume`, `rescore` and `show` do for a run of `bench`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from synth_ai.bench.files import write_files
from synth_ai.bench.overview import bench_overview
from synth_ai.cli.kinds import Kind
from synth_ai.report.overview import Overview
from synth_ai.store.database import Database
from synth_ai.store.runs import Run

if TYPE_CHECKING:
    from synth_ai.engine.job import Job


class _Bench(Kind):
    def restore(self, run: Run, given: Mapping[str, Any]) -> "Job":
        from synth_ai.bench.planning import check_layout
        from synth_ai.bench.settings import check_measurable

        job = super().restore(run, given)
        check_measurable(job.settings)
        check_layout(run, job)
        return job

    async def overview(self, database: Database, run: Run, given: Mapping[str, Any]) -> Overview:
        return await bench_overview(database, run, given)

    async def write_files(self, database: Database, run: Run) -> None:
        await write_files(database, run)


KIND = _Bench()
